//go:build vm && linux

package vm

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/limabean/limabean/learn/api"
)

// interruptedUp presses Ctrl-C as soon as the VM runs.
const interruptedUp = `limabean up scout --learn & up=$!
	for i in $(seq 300); do limactl list --format '{{.Status}}' 2>&1 | grep -qx Running && break; sleep 1; done
	kill -INT $up; wait $up`

// makeBox makes the Docker image and the network that containers uses.
const makeBox = `mkdir -p ~/box/bin && cd ~/box && cp /bin/busybox bin && for p in sh wget; do ln -s busybox bin/$p; done &&
	tar -c . | docker import - box && docker network create own`

// The job's parts: what the user runs, and a container, which needs root under the lock.
const (
	userJob = `cd ~/app && make deps test && cat </dev/tcp/db.corp-one.com/5432 && cat </dev/tcp/cache.vendor-one.net/11211`
	boxJob  = `docker run --rm box wget -qO- http://example.org`
)

// serveJob adds a database with a private address, and a public server on a port of its own.
func (c *computer) serveJob() {
	for name, text := range map[string]string{"db.corp-one.com": "10.99.0.5:5432", "cache.vendor-one.net": "198.51.100.40:11211"} {
		at := netip.MustParseAddrPort(text)
		c.Site(name, at.Addr())
		c.TCP(at, func(conn net.Conn) { fmt.Fprintln(conn, "hello from", name) })
	}
	c.Zone.Set("wiki.corp-one.com", netip.MustParseAddr("10.99.0.5"))
}

func (g guest) runsJob(t *testing.T) {
	t.Helper()
	g.user(t, userJob).exits(0).
		says("hello from pypi.org", "hello from files.pythonhosted.org", "hello from www.npmjs.com", "hello from db.corp-one.com", "hello from cache.vendor-one.net")
	g.root(t, boxJob).says("hello from example.org")
}

// TestLearning takes a VM from learning to an allowlist, and then locks it while it runs.
func TestLearning(t *testing.T) {
	c := newComputer(t)
	c.shareBase(t)
	c.serveJob()
	c.try(t, interruptedUp).exits(130)
	c.run(t, "limactl list scout --format '{{.Status}}'").prints("Stopped")
	c.try(t, "limabean ssh scout true").exits(5).says("limabean up scout")

	c.run(t, "limabean up scout --learn")
	g := c.guest(t, "scout")
	g.user(t, "git clone -q https://github.com/app.git ~/app").exits(0)
	g.user(t, makeBox).exits(0)

	c.run(t, "limabean network allow scout cache.vendor-one.net:6379")
	g.runsJob(t)
	// The first boot's downloads came before learning began.
	c.run(t, "limabean network log scout").
		says("github.com", "pypi.org", "files.pythonhosted.org", "www.npmjs.com", "container").omits("apt.example.net")
	learned := []string{"db.corp-one.com", "example.org", "github.com", "npmjs.com", "pypi.org", "pythonhosted.org"}
	// The port that the waiting rule leaves out is named, and not added.
	c.run(t, "limabean network learn scout --done").says(learned...).says("unless you add: allow cache.vendor-one.net:11211")
	c.run(t, "limabean network allow scout cache.vendor-one.net:11211")
	learned = append(learned, "cache.vendor-one.net:6379", "cache.vendor-one.net:11211")

	t.Run("allowlist", func(t *testing.T) {
		g.hasPolicy(t, api.LockOff, learned...)
		g.cannotReach(t, "unlisted.example.net")
		g.isUnlocked(t)
		if !g.agentDials(t) {
			t.Error("without the lock, Lima's guest agent should dial for the user; if not, the tests of the lock prove nothing")
		}
	})
	t.Run("containers", func(t *testing.T) { g.containers(t, g.user) })

	// A shell from before the lock, in the docker group as a new login would be.
	g.user(t, `mkfifo ~/go; (sg docker -c 'read _ <~/go; id -nG; sudo -n id; docker ps; echo finished' >~/old-shell 2>&1 &)`).exits(0)
	c.run(t, "limabean network lock scout").says("restart")

	t.Run("locked", func(t *testing.T) {
		g.hasPolicy(t, api.LockHeld, learned...)
		g.isLocked(t)
		g.user(t, "timeout 60 tee ~/go </dev/null; for i in $(seq 60); do grep -q finished ~/old-shell && break; sleep 1; done; cat ~/old-shell").
			says("docker tester", "is not allowed to execute", "permission denied", "finished").omits("uid=0", "CONTAINER ID")
		if g.agentDials(t) {
			t.Error("Lima's guest agent connected the user to a socket of root's")
		}
		g.runsJob(t)
		g.user(t, "getent hosts wiki.corp-one.com").exits(2)
		g.cannotReach(t, "unlisted.example.net")
		g.servesHost(t, 3000)
	})
	t.Run("locked containers", func(t *testing.T) {
		g.containers(t, g.root)
		cdn := g.sites["pypi.org"]
		before := cdn.Bytes()
		g.root(t, fmt.Sprintf("docker run --rm --add-host tenant.example.net:%s box wget -qO- http://tenant.example.net", cdn.addr)).fails("403")
		if n := cdn.Bytes() - before; n > 0 {
			t.Errorf("the server got %d bytes meant for its other site", n)
		}
	})
}

// containers runs Docker on its default bridge, where DNS goes straight to a
// server's address, and on a user-defined network, where it goes through Docker.
func (g guest) containers(t *testing.T, as func(*testing.T, string) result) {
	defer g.unheard(t, "unlisted.example.net")()
	for _, network := range []string{"bridge", "own"} {
		as(t, fmt.Sprintf("docker run --rm --network %s box sh -c 'for site in pypi.org unlisted.example.net %s; do wget -qO- http://$site; done'",
			network, g.sites["unlisted.example.net"].addr)).
			says("hello from pypi.org", "bad address 'unlisted.example.net'", "Connection refused")
	}
}
