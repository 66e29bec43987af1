//go:build vm && linux

package vm

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

// A guest is one of a computer's VMs.
type guest struct {
	*computer
	name string
}

// guest returns a running VM, which from now on trusts the lab's certificates.
func (c *computer) guest(t *testing.T, name string) guest {
	t.Helper()
	g := guest{c, name}
	ca, err := os.ReadFile(lab.CAFile(t))
	must(t, err)
	g.root(t, "cat >>/etc/ssl/certs/ca-certificates.crt <<EOF\n"+string(ca)+"EOF").exits(0)
	return g
}

// bootedCleanly expects no unit to have failed. Lima reports READY even if one
// of its own boot scripts has.
func (g guest) bootedCleanly(t *testing.T) {
	t.Helper()
	g.root(t, "systemctl is-system-running --wait || { systemctl --failed; grep -B8 'WARNING: Failed' /var/log/cloud-init-output.log; }").prints("running")
	if foreign() {
		g.root(t, "cat /sys/module/apparmor/parameters/enabled; systemctl is-active apparmor").prints("Y\nactive")
	}
}

// user runs a command as the VM's user, through limabean.
func (g guest) user(t *testing.T, command string) result {
	t.Helper()
	return g.try(t, `limabean ssh "$1" "$2"`, g.name, command)
}

// root runs a command as root, from outside the lock.
func (g guest) root(t *testing.T, command string) result {
	t.Helper()
	return g.try(t, `vm-root "$1" "$2"`, g.name, command)
}

// reaches expects the user's curl to get each site's page over HTTPS.
func (g guest) reaches(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		g.user(t, "curl -fsS https://"+name).prints("hello from " + name)
	}
}

// cannotReach expects a site to be refused by name and by address, and neither
// the upstream nor the site to hear of it.
func (g guest) cannotReach(t *testing.T, name string) {
	t.Helper()
	defer g.unheard(t, name)()
	g.user(t, fmt.Sprintf("curl -sS https://%s; curl -sSk https://%s", name, g.sites[name].addr)).
		says("curl: (6) Could not resolve", "curl: (7) Failed to connect")
}

// unheard returns a check that, since this call, the upstream has had no query
// for the name and its site no connection.
func (c *computer) unheard(t *testing.T, name string) (check func()) {
	queries, connections := c.upstream.Asked(name), c.sites[name].Connections()
	return func() {
		t.Helper()
		if n := c.upstream.Asked(name) - queries; n > 0 {
			t.Errorf("the upstream got %d queries for %s", n, name)
		}
		if n := c.sites[name].Connections() - connections; n > 0 {
			t.Errorf("%s got %d connections", name, n)
		}
	}
}

// loggedBlock expects a blocked lookup or connection in the VM's log.
func (g guest) loggedBlock(t *testing.T, kind api.Kind, name string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("a blocked %s for %s in the log", kind, name), func() bool {
		var entries []api.Entry
		g.run(t, "limabean network log "+g.name+" --blocked --json").decode(&entries)
		return slices.ContainsFunc(entries, func(e api.Entry) bool { return e.Kind == kind && e.Name == name && e.Blocked > 0 })
	})
}

// countsOneBlock expects one curl, with all its lookups, to read as one block.
func (g guest) countsOneBlock(t *testing.T) {
	t.Helper()
	g.user(t, "curl -sS https://counted.example.net").fails("curl: (6)")
	g.run(t, "limabean network log "+g.name+" --blocked 2>/dev/null | grep ^counted | tr -s ' ' | cut -d' ' -f1-4").prints("counted.example.net lookup 1 1")
}

// hasPolicy expects the VM to be running with exactly these rules in force.
func (g guest) hasPolicy(t *testing.T, lock api.Lock, allowed ...string) {
	t.Helper()
	var got struct {
		Lock    api.Lock
		InForce bool `json:"in_force"`
		Rules   []struct{ Action, Target string }
	}
	r := g.run(t, "limabean network ls "+g.name+" --json")
	r.decode(&got)
	var targets []string
	for _, rule := range got.Rules {
		if rule.Action == "allow" {
			targets = append(targets, rule.Target)
		}
	}
	slices.Sort(targets)
	if !got.InForce || got.Lock != lock || !slices.Equal(targets, slices.Sorted(slices.Values(allowed))) {
		t.Errorf("want %v in force and the lock %s, got %s", allowed, lock, r.Stdout)
	}
}

// isLocked expects the user to have neither sudo, nor Docker, nor their groups.
func (g guest) isLocked(t *testing.T) {
	t.Helper()
	g.user(t, "sudo -n touch /run/by-sudo; curl -sS --unix-socket /run/docker.sock http://docker/_ping").
		says("is not allowed to execute", "curl: (7)")
	g.root(t, "test ! -e /run/by-sudo && test -S /run/docker.sock && id -nG tester").prints("tester")
}

// isUnlocked expects the user to have sudo and Docker.
func (g guest) isUnlocked(t *testing.T) {
	t.Helper()
	g.user(t, "sudo -n id -u && curl -sS --unix-socket /run/docker.sock http://docker/_ping").prints("0\nOK")
}

// rootOnlyServer listens on a socket that only root may use, and leaves a file
// if anyone connects within two minutes.
const rootOnlyServer = `rm -f /run/root-only.*; python3 -Sc '
import os, socket
os.umask(0o077)
s = socket.socket(socket.AF_UNIX)
s.bind("/run/root-only.sock"); s.listen(); s.settimeout(120)
if os.fork() == 0:
    c, _ = s.accept()
    open("/run/root-only.reached", "w").close()
' >/dev/null 2>&1`

// agentDials reports whether Lima's guest agent, which is root, connects to a
// socket of root's when the user asks it to.
func (g guest) agentDials(t *testing.T) bool {
	t.Helper()
	g.root(t, rootOnlyServer).exits(0)
	// One gRPC frame with a TunnelMessage: field 2 is the network, field 4 the address.
	field := func(number int, text string) string {
		return string([]byte{byte(number<<3 | 2), byte(len(text))}) + text
	}
	message := field(2, "unix") + field(4, "/run/root-only.sock")
	var frame string
	for _, b := range append([]byte{0, 0, 0, 0, byte(len(message))}, message...) {
		frame += fmt.Sprintf(`\%03o`, b)
	}
	g.user(t, `printf '`+frame+`' | curl -sSi -m 60 --http2-prior-knowledge --unix-socket /run/lima-guestagent.sock \
		-H 'content-type: application/grpc' --data-binary @- http://agent/GuestService/Tunnel`).says("grpc-status")
	return g.root(t, "sleep 1; ls /run/root-only.*").says("root-only.sock").has("root-only.reached")
}

// servesHost expects a server on the guest's loopback to appear on the host's.
func (g guest) servesHost(t *testing.T, port int) {
	t.Helper()
	g.user(t, fmt.Sprintf("mkdir -p ~/site && echo dev server >~/site/index.html && busybox httpd -p 127.0.0.1:%d -h ~/site", port)).exits(0)
	g.run(t, fmt.Sprintf("curl -fsS --retry 90 --retry-delay 1 --retry-all-errors http://127.0.0.1:%d/", port)).prints("dev server")
}
