package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
)

// unsavedWait keeps a guest that hangs from holding up its own deletion.
const unsavedWait = 2 * time.Minute

// clone gives a running VM the clone of its definition, unless it has had it.
func (m *Manager) clone(ctx context.Context, name string, def *store.Definition) error {
	if def.Clone == "" || def.Cloned {
		return nil
	}
	m.Progress("Cloning %s", def.Clone)
	if err := (workspace.Repo{Dir: def.Clone}).Clone(ctx, m.Reporter, name); err != nil {
		return ui.Failure("%s is running, but has no clone of %s: %w", name, def.Clone, err).Hint("to try again: limabean up %s", name)
	}
	def.Cloned = true
	return m.save(ctx, name, def)
}

// Workspace returns the repository that the VM has a clone of, if it has one.
func (vm *VM) Workspace() (workspace.Repo, bool) {
	if vm.def == nil || vm.def.Clone == "" || !vm.def.Provisioned {
		return workspace.Repo{}, false
	}
	return workspace.Repo{Dir: vm.def.Clone}, true
}

// Visit calls work while the VM runs, and starts a stopped one for that. A secret that can't be
// read is no obstacle, but the VM is then stopped again, so that nobody is handed it in that state.
func (m *Manager) Visit(ctx context.Context, v *VM, work func() error) error {
	if v.Running {
		if err := v.Usable(); err != nil {
			return err
		}
		return work()
	}
	e, err := m.BeginExisting(ctx, v.Name)
	if err != nil {
		return err
	}
	defer e.End()
	if e.Unused() {
		return cmp.Or(e.VM.Usable(), ErrNotReady) // Apply would make a new disk.
	}
	withoutSecrets := false
	e.onUnreadSecret = func(err error) {
		withoutSecrets = true
		m.Note("%s will run only for this, since it lacks a secret: %v", e.Name, err)
	}
	if _, err = e.Apply(ctx); err == nil {
		err = work()
	}
	if !withoutSecrets {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	v, stopErr := m.Find(ctx, e.Name)
	if stopErr == nil && v.Running {
		stopErr = m.powerOff(ctx, v)
	}
	return errors.Join(err, stopErr)
}

// confirmLoss says what work would go with the VM's disk, and then calls confirm
// unless that is nil. vm may be nil.
func (m *Manager) confirmLoss(ctx context.Context, vm *VM, confirm func() error) error {
	if vm != nil && vm.Instance != nil {
		m.noteLosses(ctx, *vm)
	}
	if ctx.Err() != nil || confirm == nil {
		return ctx.Err()
	}
	return confirm()
}

// maxLosses is how many pieces of work are named, so that the question stays on the screen.
const maxLosses = 40

func (m *Manager) noteLosses(ctx context.Context, vm VM) {
	const unknown = "%s may have work that was never fetched, and limabean can't look: %v\nto get it: limabean fetch %[1]s"
	if vm.defErr != nil {
		if vm.def = m.Store.LoadBackup(vm.Name); vm.def == nil {
			m.Note("%s may have work that was never fetched, and limabean can't look: %v", vm.Name, vm.defErr)
		}
	}
	repo, ok := vm.Workspace()
	if !ok {
		return
	}
	if !vm.Running {
		m.Note(unknown, vm.Name, "it is stopped")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, unsavedWait)
	defer cancel()
	m.Progress("Looking for work that only %s has", vm.Name)
	account, err := repo.Account(ctx, vm.Name)
	if err != nil {
		m.Note(unknown, vm.Name, err)
		return
	}
	lost := account.Losses()
	if n := len(lost) - maxLosses; n > 0 {
		lost = append(lost[:maxLosses], fmt.Sprintf("and %d more", n))
	}
	if len(lost) > 0 {
		m.Note("%s has work that would be lost:\n%s\nto get it: limabean fetch %[1]s", vm.Name, ui.Bullets(lost))
	}
}
