//go:build vm && linux

package vm

import (
	_ "embed"
	"fmt"
	"testing"

	"github.com/limabean/limabean/learn/api"
)

//go:embed testdata/dnsmasq.yaml
var dnsmasqTemplate string

const (
	oldPolicyFile = ".config/limabean/network/old/network.conf"
	oldPolicy     = "# written by the old limabean\nlocked\nallow github.com\n"
)

// knocker tries an address twice a second, for at most ten minutes, from now
// and again from the next boot.
const knocker = `cat >~/knock <<'SCRIPT'
#!/bin/bash
for i in {1..1200}; do : 2>/dev/null >/dev/tcp/%s/80; echo knock >>~/knocks; sleep 0.5; done
SCRIPT
chmod +x ~/knock && echo '@reboot rm ~/knocks; ~/knock' | crontab - && (~/knock >/dev/null 2>&1 &)`

// TestAdoption upgrades a locked VM that runs dnsmasq.
func TestAdoption(t *testing.T) {
	c := newComputer(t)
	c.write(t, oldPolicyFile, oldPolicy)
	c.write(t, "old.yaml", dnsmasqTemplate)
	c.run(t, "limactl start --tty=false --timeout=15m old.yaml")
	g := c.guest(t, "old")

	// It works as the old limabean did.
	closedThroughout := c.unheard(t, "unlisted.example.net")
	inOld := func(command string) result { return c.try(t, `limactl shell --workdir / old bash -c "$1"`, command) }
	inOld("pgrep -l dnsmasq; curl -sS https://github.com; curl -sS https://unlisted.example.net; sudo -n true").
		says("dnsmasq", "hello from github.com", "Could not resolve host", "password is required")
	inOld(fmt.Sprintf(knocker, c.sites["unlisted.example.net"].addr)).exits(0)

	c.run(t, "limabean ls").says("old", "legacy")
	c.try(t, "limabean network allow old example.org").exits(5).says("rebuild old --keep-disk")
	c.try(t, "limabean rebuild old --yes").exits(5).says("rebuild old --keep-disk")

	nothingInstalled := c.unheard(t, "apt.example.net")
	c.run(t, "limabean rebuild old --keep-disk")
	g.user(t, "pkill -u tester -x knock && grep -c knock ~/knocks").exits(0) // so the disk was kept, too
	closedThroughout()
	nothingInstalled()

	c.run(t, "cat "+oldPolicyFile+"; echo").prints(oldPolicy)
	c.run(t, "cat .lima/old/lima.yaml").omits("dnsmasq")
	g.root(t, "pgrep -l dnsmasq; nft list table inet limabean").exits(0).omits("dnsmasq")
	g.root(t, "ls /usr/local/sbin /etc/dnsmasq.d /etc/sudoers.d").exits(0).omits("limabean")
	g.bootedCleanly(t)
	g.hasPolicy(t, api.LockHeld, "github.com")
	g.isLocked(t)
	g.reaches(t, "github.com")
	g.cannotReach(t, "example.org")
	c.run(t, "limabean doctor old")

	c.run(t, "limabean network allow old example.org")
	g.reaches(t, "example.org")
	c.run(t, "limabean network unlock old")
	g.isUnlocked(t)
}
