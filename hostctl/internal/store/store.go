// Package store keeps limabean's files on the host:
//
//	network/NAME/   the folder that the VM mounts read-only: its policy and the guest binary
//	vms/NAME.json   the definition that the VM is made from
//	gateways/NAME/  the state of the VM's gateway, if it has one
//	history/NAME    the host's copy of the VM's log
//	projects/NAME/  the project file and template that were approved for the VM
//	runs/           the rules that were approved for `limabean run`, by folder
//	locks/          lock files, which are never removed
//
// Every file is replaced atomically. Callers validate names with ValidateName.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/policy/setup"
)

// Store is limabean's configuration folder.
type Store struct {
	root string
}

// Open finds the folder, without creating it: $XDG_CONFIG_HOME/limabean, or
// ~/.config/limabean, on macOS too.
func Open() (*Store, error) {
	// The XDG specification has a relative path ignored.
	base := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, fmt.Errorf("finding the configuration folder: %w", err)
		}
		base = filepath.Join(home, ".config")
	}
	return &Store{root: filepath.Join(base, "limabean")}, nil
}

// Root returns the folder's path.
func (s *Store) Root() string { return s.root }

// SharedDir returns the folder that the VM mounts.
func (s *Store) SharedDir(name string) string { return filepath.Join(s.root, "network", name) }

// PolicyFile returns the path of the VM's policy.
func (s *Store) PolicyFile(name string) string {
	return filepath.Join(s.SharedDir(name), setup.PolicyName)
}

// GatewayDir returns the state folder of the VM's gateway.
func (s *Store) GatewayDir(name string) string { return filepath.Join(s.root, "gateways", name) }

func (s *Store) definitionFile(name string) string {
	return filepath.Join(s.root, "vms", name+".json")
}

// maxName is the longest host name label that leaves room for Lima's "lima-".
const maxName = 58

var namePattern = regexp.MustCompile(`^[A-Za-z0-9]+([._-][A-Za-z0-9]+)*$`)

// ValidateName accepts the names that Lima does and that can be a host name.
// A valid name is one path element and is safe in a command line.
func ValidateName(name string) error {
	lower := strings.ToLower(name)
	switch {
	case len(name) > maxName:
		return fmt.Errorf("a VM name has at most %d characters, and this one has %d", maxName, len(name))
	case strings.HasSuffix(lower, ".yaml"), strings.HasSuffix(lower, ".yml"):
		return fmt.Errorf("%q names a file, not a VM", name)
	case !namePattern.MatchString(name):
		return fmt.Errorf("%q is not a VM name: use letters and digits, with single '-', '_' or '.' between them", name)
	}
	return nil
}

// Names lists, in order, the VMs that have a policy folder or a definition.
// The spelling is the stored one, even where file names ignore case.
func (s *Store) Names() []string {
	var names []string
	for dir, suffix := range map[string]string{"network": "", "vms": ".json"} {
		entries, _ := os.ReadDir(filepath.Join(s.root, dir)) // no folder, no names
		for _, e := range entries {
			if name, ok := strings.CutSuffix(e.Name(), suffix); ok && ValidateName(name) == nil {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Share puts a file in the VM's mounted folder. The folder is 0755 and the
// file has perm whatever the umask, since the guest reads them as another user.
func (s *Store) Share(name, file string, data []byte, perm fs.FileMode) error {
	dir := s.SharedDir(name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return err
	}
	return replace(filepath.Join(dir, file), data, perm)
}

// WritePolicy replaces the VM's policy. The caller holds LockPolicy.
func (s *Store) WritePolicy(name string, data []byte) error {
	return s.Share(name, setup.PolicyName, data, 0o644)
}

// MakePolicyReadable undoes the umask of an editor that saved the policy.
func (s *Store) MakePolicyReadable(name string) error { return os.Chmod(s.PolicyFile(name), 0o644) }

// replace writes through a temporary file in the same folder, from which the
// new file inherits its SELinux label.
func replace(path string, data []byte, perm fs.FileMode) error {
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(perm))
	if err != nil {
		return err
	}
	defer f.Cleanup() //nolint:errcheck // only removes the temporary file after a failure
	if _, err := f.Write(data); err != nil {
		return err
	}
	return f.CloseAtomicallyReplace()
}

// Remove deletes the VM's policy folder, definition, history and approvals.
func (s *Store) Remove(name string) error {
	return errors.Join(os.RemoveAll(s.SharedDir(name)), os.RemoveAll(s.definitionFile(name)), os.RemoveAll(s.historyFile(name)), s.RemoveProject(name))
}
