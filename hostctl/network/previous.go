package network

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/limabean/limabean/hostctl/vm"
)

// keepCopy copies the named VM's policy file, if it has one, before a change that
// drops its rules. The copy is named for its content, so that no later one
// replaces it, and goes with the VM. The caller holds the policy's lock.
func keepCopy(m *vm.Manager, name string) (path string, err error) {
	data, err := os.ReadFile(m.Store.PolicyFile(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	sum := sha256.Sum256(data)
	file := fmt.Sprintf("previous-%x.conf", sum[:4])
	return filepath.Join(m.Store.SharedDir(name), file), m.Store.Share(name, file, data, 0o600)
}
