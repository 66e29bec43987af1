package vm

import (
	"context"
	"fmt"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/policy"
)

// Policy reads the named VM's policy file.
func (m *Manager) Policy(name string) (*policy.File, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	path := m.Store.PolicyFile(name)
	f, err := policy.Read(path)
	if err != nil {
		return nil, report.Fail(nil, CorrectPolicy.About(path), "%w", err)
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
	if err := edit(f); err != nil {
		return nil, err
	}
	return f, m.writePolicy(vm.Name, f)
}

func (m *Manager) installPolicy(ctx context.Context, name string, f *policy.File) error {
	unlock, err := m.Store.LockPolicy(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	return m.writePolicy(name, f)
}

// writePolicy never writes a file that the guest would refuse.
func (m *Manager) writePolicy(name string, f *policy.File) error {
	data := f.Bytes()
	if _, err := policy.Parse(data); err != nil {
		return fmt.Errorf("the changed policy would be refused: %w", err)
	}
	return m.Store.WritePolicy(name, data)
}
