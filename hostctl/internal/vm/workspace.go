package vm

import (
	"context"
	"time"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/hostctl/internal/workspace"
)

// unsavedWait keeps a guest that hangs from holding up its own deletion.
const unsavedWait = 30 * time.Second

// clone gives a running VM the clone of its definition, unless it has had it.
func (m *Manager) clone(ctx context.Context, name string, def *store.Definition) error {
	if def.Clone == "" || def.Cloned {
		return nil
	}
	m.Progress(Cloning.About(def.Clone))
	if err := (workspace.Repo{Dir: def.Clone}).Clone(ctx, m.Reporter, name); err != nil {
		return report.Fail(nil, Retry{VM: name}, "%s is running, but has no clone of %s: %w", name, def.Clone, err)
	}
	def.Cloned = true
	return m.Store.Save(name, def)
}

// workspace returns the repository that the VM has a clone of, if it has one.
func (m *Manager) workspace(name string) (workspace.Repo, bool) {
	if def, _ := m.definition(name); def != nil && def.Cloned {
		return workspace.Repo{Dir: def.Clone}, true
	}
	return workspace.Repo{}, false
}

// Fetch brings a VM's branches to the repository that it has a clone of, and returns its folder.
func (m *Manager) Fetch(ctx context.Context, name string) (dir string, updates []workspace.Update, err error) {
	if _, err := m.FindUsable(ctx, name); err != nil {
		return "", nil, err
	}
	repo, ok := m.workspace(name)
	if !ok {
		return "", nil, report.Fail(report.ErrConflict, AddClone.About(name), "%s has no clone to fetch from", name)
	}
	m.Progress(Fetching.About(name))
	updates, err = repo.Fetch(ctx, name)
	return repo.Dir, updates, err
}

// noteUnsaved says what work would go with the VM's disk.
func (m *Manager) noteUnsaved(ctx context.Context, vm *VM) {
	repo, ok := m.workspace(vm.Name)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, unsavedWait)
	defer cancel()
	if u, err := repo.Unsaved(ctx, vm.Name); err != nil {
		m.Note(MaybeUnsaved.About(vm.Name))
	} else if u.Commits > 0 || u.Changes {
		m.Note(u)
	}
}
