package learn

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/limabean/limabean/policy/regular"
)

var errDamaged = errors.New("damaged")

// isDamage reports whether err means that a file's contents are lost for good.
func isDamage(err error) bool {
	return errors.Is(err, errDamaged) || errors.Is(err, regular.ErrNotRegular)
}

func syncDir(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
