package vm

import (
	"context"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/settings"
)

// CheckLockable makes the checks that come before a locked VM's start.
func (m *Manager) CheckLockable(ctx context.Context, name string) error {
	vm, err := m.Find(ctx, name)
	switch {
	case err != nil:
		return err
	case vm.Gateway:
		return ErrNoLock(report.ErrConflict)
	case vm.inst == nil || len(vm.inst.Config.Mounts) == 0:
		return nil // Lima has no settings for it yet, and up will check them.
	}
	def, err := m.Definition(vm)
	if err != nil {
		return err
	}
	return settings.Check(m.Store, name, def, &vm.inst.Config, true)
}
