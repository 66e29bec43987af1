package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// ErrBusy means that another process is changing the VM.
var ErrBusy = errors.New("busy")

// lockWait bounds the wait for other writers of a file.
const lockWait = time.Minute

// Lock files live outside the mounted folder, where no guest can hold them.
func (s *Store) lockFile(name, kind string) (*flock.Flock, error) {
	dir := filepath.Join(s.root, "locks")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	return flock.New(filepath.Join(dir, name+"."+kind)), nil
}

// LockVM claims the right to start, stop, rebuild or delete the VM, or returns
// ErrBusy at once. The claim ends with unlock or with the process.
func (s *Store) LockVM(name string) (unlock func(), err error) {
	l, err := s.lockFile(name, "vm")
	if err != nil {
		return nil, err
	}
	ok, err := l.TryLock()
	if err != nil {
		return nil, err
	}
	if !ok {
		return nil, ErrBusy
	}
	return func() { l.Close() }, nil
}

// LockPolicy waits for the right to read, edit and write the VM's policy, and
// to Commit. It first finishes a Commit that was interrupted.
func (s *Store) LockPolicy(ctx context.Context, name string) (unlock func(), err error) {
	if unlock, err = s.await(ctx, name, "policy", "the policy of "+name); err != nil {
		return nil, err
	}
	if err := s.finishCommit(name); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// LockNetworks waits for the right to change Lima's list of networks.
func (s *Store) LockNetworks(ctx context.Context) (unlock func(), err error) {
	return s.await(ctx, "lima", "networks", "Lima's networks")
}

func (s *Store) await(ctx context.Context, name, kind, what string) (unlock func(), err error) {
	l, err := s.lockFile(name, kind)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	if _, err := l.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, fmt.Errorf("waiting for another limabean to finish with %s: %w", what, err)
	}
	return func() { l.Close() }, nil
}
