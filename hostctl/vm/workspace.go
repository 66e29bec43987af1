package vm

import (
	"context"
	"time"

	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
)

// unsavedWait keeps a guest that hangs from holding up its own deletion.
const unsavedWait = 30 * time.Second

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

// confirmLoss says what work would go with the VM's disk, and then calls confirm
// unless that is nil. vm may be nil.
func (m *Manager) confirmLoss(ctx context.Context, vm *VM, confirm func() error) error {
	if vm != nil && vm.Instance != nil {
		m.noteUnsaved(ctx, vm)
	}
	if confirm == nil {
		return nil
	}
	return confirm()
}

func (m *Manager) noteUnsaved(ctx context.Context, vm *VM) {
	repo, ok := vm.Workspace()
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, unsavedWait)
	defer cancel()
	if u, err := repo.Unsaved(ctx, vm.Name); err != nil {
		m.Note("%s may have commits that were never fetched or pushed; to get them: limabean up %[1]s && limabean fetch %[1]s", vm.Name)
	} else if u.Commits > 0 || u.Changes {
		m.Note("%s", u)
	}
}
