package service

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/learn/api"
)

// test/e2e has the tests with a full state folder.

func TestADamagedSavedPolicyMeansOffline(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(path string) error{
		"empty":  func(path string) error { return os.WriteFile(path, nil, 0o644) },
		"FIFO":   func(path string) error { return unix.Mkfifo(path, 0o644) },
		"device": func(path string) error { return os.Symlink("/dev/zero", path) },
		"huge": func(path string) error {
			_ = os.WriteFile(path, []byte(savedV1), 0o644) // If this fails, so does Truncate.
			return os.Truncate(path, 400<<20)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.must(os.MkdirAll(f.cfg.StateDir, 0o755))
			f.must(damage(filepath.Join(f.cfg.StateDir, savedName)))
			f.restart()
			f.want("a.test", false)
			if s := f.status(); !s.Offline || len(s.Faults) != 1 || s.Faults[0].Part != api.PartFile {
				t.Errorf("status is %+v", s)
			}
			f.write("allow a.test\n")
			if s := f.reload(); s.Error != "" {
				t.Errorf("status is %+v", s)
			}
			f.must(os.Remove(f.cfg.PolicyFile))
			f.restart()
			f.want("a.test", true)
		})
	}
}
