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

// policyLockWait bounds the wait for other writers of a policy.
const policyLockWait = time.Minute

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

// LockPolicy waits for the right to read, edit and write the VM's policy.
func (s *Store) LockPolicy(ctx context.Context, name string) (unlock func(), err error) {
	l, err := s.lockFile(name, "policy")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, policyLockWait)
	defer cancel()
	if _, err := l.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, fmt.Errorf("waiting for another limabean to finish with the policy of %s: %w", name, err)
	}
	return func() { l.Close() }, nil
}
