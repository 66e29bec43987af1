package vm

import (
	"context"
	"errors"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
)

// Stop shuts the VM down. One that is stopped already is left as it is.
func (m *Manager) Stop(ctx context.Context, name string) error {
	unlock, err := m.claim(name)
	if err != nil {
		return err
	}
	defer unlock()
	vm, err := m.findAny(ctx, name)
	if err != nil {
		return err
	}
	if vm.Instance == nil || vm.Instance.Status == lima.Stopped {
		return m.GatewayOf(name).Stop(ctx)
	}
	return m.powerOff(ctx, vm)
}

// Remove deletes the VM with its disk, policy and definition, or the last two
// if Lima no longer has the VM. It calls confirm, unless that is nil, once it
// knows that there is something to delete; an error from confirm ends it.
func (m *Manager) Remove(ctx context.Context, name string, confirm func() error) error {
	unlock, err := m.claim(name)
	if err != nil {
		return err
	}
	defer unlock()
	vm, err := m.findAny(ctx, name)
	if leftover := errors.Is(err, ui.ErrNotFound) && m.stored(name); err != nil && !leftover {
		return err
	}
	if err := m.lossGuard(ctx, vm, confirm)(); err != nil {
		return err
	}
	if vm != nil && vm.Instance != nil {
		m.Progress("Deleting %s", name)
		if err := lima.Delete(ctx, name); err != nil {
			return err
		}
	}
	return m.forget(ctx, name)
}

// forget deletes all that limabean keeps for a VM that Lima doesn't have.
func (m *Manager) forget(ctx context.Context, name string) error {
	if err := m.GatewayOf(name).Remove(ctx); err != nil {
		return err
	}
	return m.Store.Remove(ctx, name)
}
