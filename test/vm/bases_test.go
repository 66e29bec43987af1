//go:build vm && linux

package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

// onlyBuilders is a limactl that starts no VM but a builder.
const onlyBuilders = `#!/bin/sh
case "$*" in start*limabean-base-*) ;; start*) echo "no boot" >&2; exit 1 ;; esac
PATH=${PATH#*:} exec limactl "$@"
`

// sharedBase is a folder with the base of the default VM, once a test has built it.
var sharedBase struct {
	sync.Mutex
	dir string
}

// shareBase gives the computer the base of the default VM. The first test to ask
// builds it. A base is only ever read, so the computers have links to one disk.
func (c *computer) shareBase(t *testing.T) {
	t.Helper()
	link := func(from, to string) {
		if out, err := exec.Command("sh", "-c", `cp -al "$0"/*/ "$1"`, from, to).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	sharedBase.Lock()
	defer sharedBase.Unlock()
	if sharedBase.dir != "" {
		c.run(t, "mkdir -p .lima/_bases")
		link(sharedBase.dir, c.path(".lima/_bases"))
		return
	}
	c.write(t, "builders/limactl", onlyBuilders)
	c.try(t, "chmod +x builders/limactl; PATH=$HOME/builders:$PATH limabean up first").
		fails("no boot").says("gh is the distribution's older one", "docker compose; docker buildx", "Built the base disk")
	c.run(t, "limabean rm first --yes")
	dir, err := os.MkdirTemp(filepath.Dir(c.homes), "")
	must(t, err)
	link(c.path(".lima/_bases"), dir)
	sharedBase.dir = dir
}

// identity returns what tells the VM from every other.
func (g guest) identity(t *testing.T) []string {
	t.Helper()
	ids := strings.Split(strings.TrimSpace(g.root(t, "cat /etc/machine-id; cut -d' ' -f2 /etc/ssh/ssh_host_ed25519_key.pub; docker info --format '{{.ID}}'").exits(0).Stdout), "\n")
	if len(ids) != 3 {
		t.Fatalf("want a machine ID, a host key and Docker's ID, got %q", ids)
	}
	return ids
}

// wantDistinct expects no two of the identities to have a part in common.
func wantDistinct(t lab.T, identities ...[]string) {
	t.Helper()
	seen := map[string]bool{"": true}
	for _, ids := range identities {
		for _, id := range ids {
			if seen[id] {
				t.Errorf("%q is empty or shared, in %q", id, identities)
			}
			seen[id] = true
		}
	}
}
