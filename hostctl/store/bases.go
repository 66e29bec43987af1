package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

const (
	// baseRecord is the file that makes a folder a base. It is written last and removed first.
	baseRecord = "base.json"
	// baseVersion is raised when the format changes. A base of another format is built again.
	baseVersion = 1
	lockSuffix  = ".lock"
)

// A Base is a provisioned disk that new VMs are copies of.
type Base struct {
	Version int `json:"version"`
	// ID is a hash of all that went into it.
	ID string `json:"-"`
	// Contents says in a few words what was asked for. A new base replaces any with the same.
	Contents string    `json:"contents"`
	Built    time.Time `json:"built"`
}

// Bases is the folder of the bases. It has a folder and a lock file for each ID.
type Bases string

// Builders returns the store of the VMs that build bases.
func (s *Store) Builders() *Store {
	return &Store{root: filepath.Join(s.root, "builders")}
}

// Dir returns the folder of a base's files.
func (b Bases) Dir(id string) string { return filepath.Join(string(b), id) }

// IDs lists every base that was ever asked for, whether or not it is there.
func (b Bases) IDs() (ids []string) {
	entries, _ := os.ReadDir(string(b)) // no folder, no bases
	for _, e := range entries {
		ids = append(ids, strings.TrimSuffix(e.Name(), lockSuffix))
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Load returns a base, or nil unless all of it is there.
func (b Bases) Load(id string) *Base {
	base := Base{ID: id}
	found, _ := loadJSON(filepath.Join(b.Dir(id), baseRecord), &base, &base.Version, baseVersion)
	_, diskErr := os.Stat(filepath.Join(b.Dir(id), "disk"))
	if !found || diskErr != nil || base.Version != baseVersion {
		return nil
	}
	return &base
}

// Size returns the space that a base's files take. A disk is mostly holes.
func (b Bases) Size(id string) (bytes int64) {
	entries, _ := os.ReadDir(b.Dir(id)) // no folder, no space
	for _, e := range entries {
		var stat syscall.Stat_t
		if syscall.Stat(filepath.Join(b.Dir(id), e.Name()), &stat) == nil {
			bytes += stat.Blocks * 512
		}
	}
	return bytes
}

// Lock claims the right to build, copy or delete a base. If another process has
// that, it calls waiting and waits; with a nil waiting it returns ErrBusy.
func (b Bases) Lock(ctx context.Context, id string, waiting func()) (unlock func(), err error) {
	if err := os.MkdirAll(string(b), 0o700); err != nil {
		return nil, err
	}
	l := flock.New(b.Dir(id) + lockSuffix)
	ok, err := l.TryLock()
	if !ok && err == nil {
		if waiting == nil {
			return nil, ErrBusy
		}
		waiting()
		_, err = l.TryLockContext(ctx, 50*time.Millisecond)
	}
	if err != nil {
		return nil, err
	}
	return func() { l.Close() }, nil
}

// Save replaces a base with the files that fill puts in a folder. If fill fails,
// the old base stays. The caller holds the base's lock.
func (b Bases) Save(base Base, fill func(dir string) error) error {
	base.Version = baseVersion
	next := filepath.Join(b.Dir(base.ID), "next")
	defer os.RemoveAll(next)
	if err := errors.Join(os.RemoveAll(next), os.MkdirAll(next, 0o700)); err != nil {
		return err
	}
	record := privateJSON(filepath.Join(b.Dir(base.ID), baseRecord), base)
	if err := fill(next); err != nil {
		return err
	}
	files, err := os.ReadDir(next)
	if err := errors.Join(err, os.RemoveAll(record.Path)); err != nil {
		return err
	}
	for _, f := range files {
		if err := os.Rename(filepath.Join(next, f.Name()), filepath.Join(b.Dir(base.ID), f.Name())); err != nil {
			return err
		}
	}
	return renameio.WriteFile(record.Path, record.Data, record.Mode, renameio.WithTempDir(next))
}

// Delete removes a base, or what is left of one. The caller holds its lock.
func (b Bases) Delete(id string) error {
	if err := os.RemoveAll(filepath.Join(b.Dir(id), baseRecord)); err != nil {
		return err
	}
	return os.RemoveAll(b.Dir(id))
}
