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

// lossGuard returns a function to call before the VM's disk goes. It names the work
// that would be lost, and then calls confirm unless that is nil. Called again, it
// does so only if there is other work by then. vm may be nil.
func (m *Manager) lossGuard(ctx context.Context, vm *VM, confirm func() error) func() error {
	var named *string
	return func() error {
		losses := m.losses(ctx, vm)
		if ctx.Err() != nil || named != nil && (losses == "" || losses == *named) {
			return ctx.Err()
		}
		if named = &losses; losses != "" {
			m.Notes(losses)
		}
		if confirm == nil {
			return nil
		}
		return confirm()
	}
}

// maxLosses is how many pieces of work are named, so that the question stays on the screen.
const maxLosses = 40

// losses says what work only the VM has, or that limabean can't look. It returns "" if there is none.
func (m *Manager) losses(ctx context.Context, v *VM) string {
	const unknown = "%s may have work that was never fetched, and limabean can't look: %v"
	const howToGet = "\nto get it: limabean fetch %[1]s"
	if v == nil || v.Instance == nil {
		return ""
	}
	vm := *v
	if vm.defErr != nil {
		if vm.def = m.Store.LoadBackup(vm.Name); vm.def == nil {
			return fmt.Sprintf(unknown, vm.Name, vm.defErr)
		}
	}
	repo, ok := vm.Workspace()
	if !ok {
		return ""
	}
	if !vm.Running {
		return fmt.Sprintf(unknown+howToGet, vm.Name, "it is stopped")
	}
	ctx, cancel := context.WithTimeout(ctx, unsavedWait)
	defer cancel()
	m.Progress("Looking for work that only %s has", vm.Name)
	s, err := workspace.Connect(ctx, vm.Name, "")
	if err != nil {
		return fmt.Sprintf(unknown+howToGet, vm.Name, err)
	}
	defer s.Close()
	account, err := repo.Account(ctx, s)
	if err != nil {
		return fmt.Sprintf(unknown+howToGet, vm.Name, err)
	}
	lost := account.Losses()
	if n := len(lost) - maxLosses; n > 0 {
		lost = append(lost[:maxLosses], fmt.Sprintf("and %d more", n))
	}
	if len(lost) == 0 {
		return ""
	}
	return fmt.Sprintf("%s has work that would be lost:\n%s"+howToGet, vm.Name, ui.Bullets(lost))
}
