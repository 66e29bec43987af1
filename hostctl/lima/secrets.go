package lima

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/limabean/limabean/firewall/gateway/control"
)

var (
	// commandPath matches a path in a shell command that starts at the root or at home, quoted or not.
	commandPath = regexp.MustCompile(`(?:^|[\s=<(])(?:"((?:/|\$HOME/)[^"]*)"|'(/[^']*)'|((?:/|~/|\$HOME/)[^\s"';|&)]*))`)
	// commandName matches the first word of each simple command, if the shell would look for it on PATH.
	commandName = regexp.MustCompile("(?:^|[;|&(`])\\s*([\\w.+-]+)(?:\\s|$)")
)

// reliesOn lists the VM's own files on this computer that no guest may reach.
func (s Sandbox) reliesOn() []guarded {
	all := secretSources(s.Secrets, " for "+s.Name)
	if s.Gateway {
		all = append(all, guarded{what: "the key of the certificate authority of " + s.Name, path: s.Store.GatewayDir(s.Name), secret: true})
	}
	if s.Clone != "" {
		all = append(all, repositoryPaths("the repository that "+s.Name+" has a clone of", s.Clone)...)
	}
	return all
}

// secretSources lists the files that hold secrets, and those that their commands use.
func secretSources(secrets []control.Secret, owner string) (all []guarded) {
	for _, s := range secrets {
		switch kind, arg, _ := strings.Cut(s.Source, ":"); kind {
		case "file":
			all = append(all, guarded{what: "the source of secret " + s.Name + owner, path: arg, secret: true})
		case "cmd":
			for _, path := range pathsIn(arg) {
				all = append(all, guarded{what: "a file that the command of secret " + s.Name + " uses" + owner, path: path})
			}
		}
	}
	return all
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
	for _, match := range commandName.FindAllStringSubmatch(command, -1) {
		// The shell takes the first that it finds, even a link into a mount.
		if path, err := (guestFolders{}).lookPath(writableByGuests().clean(os.Environ()), match[1]); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}
