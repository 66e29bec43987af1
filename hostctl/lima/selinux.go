package lima

import (
	"os"
	"regexp"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/ui"
)

// SELinuxFile holds "1" while SELinux is enforcing. Tests point it elsewhere.
var SELinuxFile = "/sys/fs/selinux/enforce"

// LabelCommands returns the commands that let QEMU use dirs while SELinux is
// enforcing, and otherwise "".
func LabelCommands(dirs []string) string {
	if state, _ := os.ReadFile(SELinuxFile); strings.TrimSpace(string(state)) != "1" {
		return ""
	}
	var lines []string
	for _, dir := range dirs {
		dir, _ = hostpath.Resolve(dir)
		// semanage takes a regular expression, and refuses a space in it.
		pattern := strings.ReplaceAll(selinuxSpecial.ReplaceAllString(dir, `\$0`), " ", `\x20`)
		lines = append(lines,
			"  sudo semanage fcontext -a -t svirt_home_t "+ui.Quote(pattern+"(/.*)?"),
			"  sudo restorecon -Rv "+ui.Quote(dir))
	}
	return strings.Join(lines, "\n")
}

// selinuxSpecial leaves a dot as it is: it matches itself, and the path stays readable.
var selinuxSpecial = regexp.MustCompile(`[\\+*?()|\[\]{}^$]`)

// Locations returns the host's folders that are mounted.
func Locations(c *Config) []string {
	var dirs []string
	for _, m := range c.Mounts {
		dirs = append(dirs, m.Location)
	}
	return dirs
}
