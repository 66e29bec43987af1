package vm

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// ErrPolicyChanged means that the policy is no longer the one whose difference a person saw.
var ErrPolicyChanged error = ui.Conflict("the policy was changed meanwhile; run the command again")

// Policy reads the named VM's policy file, as [spec.Spec.Under] gives it.
func (m *Manager) Policy(name string) (*policy.File, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	path := m.Store.PolicyFile(name)
	f, err := readPolicy(path)
	if err != nil {
		return nil, ui.Failure("%w", err).
			Hint("correct %s; until then the VM keeps its last good policy\nor replace it with: %s FILE", ui.Quote(path), spec.NetworkCommand("apply", name))
	}
	if def, _ := m.Store.Load(name); def != nil {
		f = def.Under(f).Policy
	}
	return f, nil
}

// EditPolicy reads, edits and writes the VM's policy under its lock, and
// returns it as written. If edit fails, nothing is written.
func (m *Manager) EditPolicy(ctx context.Context, vm *VM, edit func(*policy.File) error) (*policy.File, error) {
	return m.ReplacePolicy(ctx, vm, func(f *policy.File, unreadable error) (*policy.File, error) {
		if unreadable != nil {
			return nil, unreadable
		}
		return f, edit(f)
	})
}

// ReplacePolicy is EditPolicy that can also replace a file that can't be read.
// next gets the present policy, or nil and the reason.
func (m *Manager) ReplacePolicy(ctx context.Context, vm *VM, next func(have *policy.File, unreadable error) (*policy.File, error)) (*policy.File, error) {
	unlock, err := m.Store.LockPolicy(ctx, vm.Name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	f, err := m.Policy(vm.Name)
	wasLocked := err == nil && f.Locked()
	if f, err = next(f, err); err != nil {
		return nil, err
	}
	if f.Locked() && !wasLocked {
		if err := m.checkLockable(vm, f); err != nil {
			return nil, err
		}
	}
	file, err := m.policyFile(vm.Name, f)
	if err != nil {
		return nil, err
	}
	return f, m.Store.Commit(vm.Name, file)
}

// policyFile returns the file that stores f. It never makes one that the guest would refuse.
func (m *Manager) policyFile(name string, f *policy.File) (store.File, error) {
	path := m.Store.PolicyFile(name)
	if f.Mode() == policy.Learning && f.LearningBegun() == "" {
		// A service that was stopped when learning last ended still has that record, and drops it for a new time.
		if old, err := readPolicy(path); err == nil && old.Mode() != policy.Learning {
			f = new(*f)
			f.BeginLearning(time.Now(), "")
		}
	}
	data := f.Bytes()
	if len(data) > policy.MaxSize {
		return store.File{}, fmt.Errorf("the changed policy would be larger than the limit of %d MiB", policy.MaxSize>>20)
	}
	return store.File{Path: path, Data: data, Mode: 0o644}, nil
}

// parsed has the policy.File that was last read at each path. A command
// looks at a policy several times, and parsing a large one is most of its work.
var parsed sync.Map

// readPolicy is [policy.Read], but parses a file only if its text has changed.
func readPolicy(path string) (*policy.File, error) {
	if last, ok := parsed.Load(path); ok {
		f := last.(policy.File)
		text := f.Bytes()
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() == int64(len(text)) {
			if data, _ := os.ReadFile(path); bytes.Equal(data, text) {
				return &f, nil
			}
		}
	}
	f, err := policy.Read(path)
	if err == nil {
		parsed.Store(path, *f)
	}
	return f, err
}
