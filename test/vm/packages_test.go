//go:build vm && linux

package vm

import (
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/policy/setup"
)

// useDebianArchive serves the image's repository under the name of Debian's, and points apt there.
func (g guest) useDebianArchive(t *testing.T) {
	g.Zone.Set("deb.debian.org", g.sites["apt.example.net"].addr)
	g.sites["deb.debian.org"] = g.sites["apt.example.net"]
	g.root(t, "sed -i s/apt.example.net/deb.debian.org/ /etc/apt/sources.list").exits(0)
}

// packages adds a package to a locked VM, while a job of the user's keeps trying sudo and an unlisted site.
func (g guest) packages(t *testing.T) {
	g.useDebianArchive(t)
	before := g.run(t, "limabean network ls "+g.name).Stdout
	heardNothing := g.unheard(t, "unlisted.example.net")
	g.user(t, `touch ~/trying; while [ -e ~/trying ]; do
		sudo -n touch /run/by-sudo; curl -s https://unlisted.example.net; sleep 2
	done </dev/null >/dev/null 2>&1 &`).exits(0)

	began := time.Now().Truncate(time.Second)
	t.Log(g.run(t, "limabean set "+g.name+" --package tree").Stderr)
	var audit struct{ Time time.Time }
	g.root(t, "cat "+setup.RootDir+"/audit.json").decode(&audit)
	if audit.Time.Before(began) {
		t.Errorf("the lock was last audited at %v", audit.Time)
	}
	g.user(t, "tree --version").says("tree v")
	// As a regular expression, this would be hello.
	t.Log(g.try(t, "limabean set "+g.name+" --package hel.o").fails("Unable to locate package").Stderr)
	g.user(t, "rm ~/trying; command -v hello").exits(1)

	heardNothing()
	g.isLocked(t)
	g.cannotReach(t, "deb.debian.org")
	g.run(t, "limabean network ls "+g.name).prints(strings.TrimSuffix(before, "\n"))
	g.run(t, "limabean doctor "+g.name)
}
