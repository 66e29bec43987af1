// Package store keeps limabean's files on the host:
//
//	network/NAME/     the folder that the VM mounts read-only: its policy and the guest binary
//	vms/NAME.json     the definition that the VM is made from
//	vms/NAME.backup   a second copy of that
//	vms/NAME.journal  a change to the VM's files, while it is being written
//	gateways/NAME/    the state of the VM's gateway, if it has one
//	history/NAME      the host's copy of the VM's log
//	projects/NAME/    the project file and template that were approved for the VM
//	runs/             the rules that were approved for `limabean run`, by folder
//	builders/         the same folders, for a VM that is building a base
//	locks/            lock files, which are never removed
//
// Every file is replaced atomically. Callers validate names with ValidateName.
package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/policy/setup"
)

// Store is limabean's configuration folder.
type Store struct {
	root string
	// BeforeWrite, if not nil, is called before each file is written, so that tests can fail there.
	BeforeWrite func(path string) error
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
	return s.write(File{Path: filepath.Join(dir, file), Data: data, Mode: perm})
}

// SharePolicy lets the guest read its policy, whatever the umask of an editor that saved it.
func (s *Store) SharePolicy(name string) error { return os.Chmod(s.PolicyFile(name), 0o644) }

// Remove deletes the VM's policy folder, definition, history and approvals.
func (s *Store) Remove(ctx context.Context, name string) error {
	unlock, err := s.await(ctx, name, "policy", "the policy of "+name)
	if err != nil {
		return err
	}
	defer unlock()
	var errs []error
	// The two by which Names knows a VM go last, so that an interrupted removal can be repeated.
	for _, path := range []string{s.journalFile(name), s.historyFile(name), s.projectDir(name), s.backupFile(name), s.definitionFile(name), s.SharedDir(name)} {
		errs = append(errs, os.RemoveAll(path))
	}
	return errors.Join(errs...)
}
