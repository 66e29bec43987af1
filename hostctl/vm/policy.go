package vm

import (
	"context"
	"fmt"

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
	f, err := policy.Read(path)
	if err != nil {
		return nil, ui.Failure("%w", err).Hint("correct %s; until then the VM keeps its last good policy", ui.Quote(path))
	}
	if def, _ := m.Store.Load(name); def != nil {
		f = def.Under(f).Policy
	}
	return f, nil
}

// EditPolicy reads, edits and writes the VM's policy under its lock, and
// returns it as written. If edit fails, nothing is written.
func (m *Manager) EditPolicy(ctx context.Context, vm *VM, edit func(*policy.File) error) (*policy.File, error) {
	unlock, err := m.Store.LockPolicy(ctx, vm.Name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	f, err := m.Policy(vm.Name)
	if err != nil {
		return nil, err
	}
	wasLocked := f.Locked()
	if err := edit(f); err != nil {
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
	data := f.Bytes()
	if _, err := policy.Parse(data); err != nil {
		return store.File{}, fmt.Errorf("the changed policy would be refused: %w", err)
	}
	return store.File{Path: m.Store.PolicyFile(name), Data: data, Mode: 0o644}, nil
}
