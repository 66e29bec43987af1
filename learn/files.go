package learn

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

var errDamaged = errors.New("damaged")

// openRegular is os.OpenFile for a file that must be a regular one. Anything
// else, such as a FIFO that would block a read, is removed and reported, so
// that the next attempt starts afresh.
func openRegular(path string, flag int, perm fs.FileMode) (*os.File, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s is not a regular file, so it counts as %w", path, errDamaged), os.Remove(path))
	}
	return os.OpenFile(path, flag, perm)
}

func syncDir(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
