package vm

import (
	"context"
	"errors"
	"time"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
)

// historyWait keeps a guest that hangs from holding up a stop for long.
const historyWait = 10 * time.Second

// CopyHistory brings the host's copy of the VM's history up to date, and returns
// it, also with an error. The copy is all there is of a stopped VM whose service
// runs in the guest.
func (m *Manager) CopyHistory(ctx context.Context, vm *VM) ([]api.Entry, error) {
	rows, fetchErr := m.fetchHistory(ctx, vm)
	all, err := m.Store.AddHistory(ctx, vm.Name, rows)
	return all, errors.Join(fetchErr, err)
}

// SyncHistory is CopyHistory that only notes a failure.
func (m *Manager) SyncHistory(ctx context.Context, vm *VM) []api.Entry {
	all, err := m.CopyHistory(ctx, vm)
	if err != nil && ctx.Err() == nil {
		m.Note("the copy of %s's log may be incomplete: %v", vm.Name, err)
	}
	return all
}

func (m *Manager) fetchHistory(ctx context.Context, vm *VM) (rows []api.Entry, err error) {
	if vm.Status == Running {
		rows, err = m.askHistory(ctx, vm)
	}
	if vm.Gateway && rows == nil {
		return learn.SavedHistory(m.GatewayOf(vm.Name).StateDir)
	}
	return rows, err
}

func (m *Manager) askHistory(ctx context.Context, vm *VM) ([]api.Entry, error) {
	c, err := m.Client(vm)
	if c == nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, historyWait)
	defer cancel()
	rows, err := c.History(ctx)
	return rows, GuestError(vm.Name, err)
}
