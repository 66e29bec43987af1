package store

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
)

// historyLockWait bounds the wait for other readers of a VM's log.
const historyLockWait = 10 * time.Second

// historyFile is outside the mounted folder, so that the guest can't read it.
func (s *Store) historyFile(name string) string { return filepath.Join(s.root, "history", name) }

// AddHistory merges rows into the host's copy of the VM's history, as
// [learn.AddHistory] does, and returns the whole copy.
func (s *Store) AddHistory(ctx context.Context, name string, rows []api.Entry) ([]api.Entry, error) {
	l, err := s.lockFile(name, "history")
	if err != nil {
		return rows, err
	}
	defer l.Close()
	ctx, cancel := context.WithTimeout(ctx, historyLockWait)
	defer cancel()
	if _, err := l.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return rows, fmt.Errorf("waiting for another limabean to finish with the log of %s: %w", name, err)
	}
	return learn.AddHistory(s.historyFile(name), rows, time.Now())
}
