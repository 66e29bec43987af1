package lima

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/ui"
)

// commandPath matches a path in a shell command that starts at the root or at home, quoted or not.
var commandPath = regexp.MustCompile(`(?:^|[\s=<(])(?:"((?:/|\$HOME/)[^"]*)"|'(/[^']*)'|((?:/|~/|\$HOME/)[^\s"';|&)]*))`)

// checkSecrets refuses a mount through which the guest could read a secret's
// file or the authority's key, or change what the gateway runs on the host.
func checkSecrets(all []control.Secret, stateDir string, c *Config) error {
	for _, m := range c.Mounts {
		for _, s := range all {
			kind, arg, _ := strings.Cut(s.Source, ":")
			hidden := []guarded{{"the key of the secrets' certificate authority", stateDir}}
			if kind == "file" {
				hidden = append(hidden, guarded{"the source of secret " + s.Name, arg})
			} else if kind == "cmd" && m.Writable {
				for _, path := range pathsIn(arg) {
					hidden = append(hidden, guarded{"a file that the command of secret " + s.Name + " uses", path})
				}
			}
			for _, g := range hidden {
				if g.exposedBy(m.Location) {
					return ui.Usage("the mount %s holds %s: %s", m.Location, g.what, g.path).
						Hint("the guest could get at the secret through it; move the file, or mount a narrower folder")
				}
			}
		}
	}
	return nil
}

func pathsIn(command string) (paths []string) {
	home, _ := os.UserHomeDir() // Without one, the shell can't expand these either.
	for _, match := range commandPath.FindAllStringSubmatch(command, -1) {
		path := match[1] + match[2] + match[3]
		if !filepath.IsAbs(path) {
			_, inHome, _ := strings.Cut(path, "/")
			path = filepath.Join(home, inHome)
		}
		paths = append(paths, path)
	}
	return paths
}
