package settings

import (
	"os"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/report"
)

// SELinuxFile holds "1" while SELinux is enforcing. Tests point it elsewhere.
var SELinuxFile = "/sys/fs/selinux/enforce"

// ToLabel returns the folders that QEMU can use only once they have a label:
// all of dirs while SELinux is enforcing, and otherwise none.
func ToLabel(dirs []string) (found Labels) {
	if state, _ := os.ReadFile(SELinuxFile); strings.TrimSpace(string(state)) != "1" {
		return nil
	}
	for _, dir := range dirs {
		dir, _ = hostpath.Resolve(dir)
		found = append(found, dir)
	}
	return found
}

// AdviseSELinux notes the mounted folders that need a label.
func AdviseSELinux(r report.Reporter, c *lima.Config) {
	if dirs := ToLabel(Locations(c)); dirs != nil {
		r.Note([]report.Message{SELinuxEnforcing, dirs})
	}
}

// Locations returns the host's folders that are mounted.
func Locations(c *lima.Config) []string {
	var dirs []string
	for _, m := range c.Mounts {
		dirs = append(dirs, m.Location)
	}
	return dirs
}
