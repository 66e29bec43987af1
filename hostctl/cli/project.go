package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

// thisProject stands for the VM of the current folder's project, wherever a NAME goes.
const thisProject = "."

// ResolveName returns the VM's name that an argument stands for.
func ResolveName(m *vm.Manager, arg string) (string, error) {
	if arg != thisProject {
		return arg, nil
	}
	p, err := project.Find(m.Store)
	if err != nil {
		return "", err
	}
	return p.VMName(m.Store)
}

// NameOrProject returns the first argument, or the project's VM if there is none.
func NameOrProject(cmd *cobra.Command, m *vm.Manager, args []string) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	name, err := ResolveName(m, thisProject)
	return name, missingName(cmd, err)
}

// missingName words project.ErrNone for a command that was given no name.
func missingName(cmd *cobra.Command, err error) error {
	if errors.Is(err, project.ErrNone) {
		return UsageError(cmd, "missing %s, and %w; `limabean init` writes one", ArgVM, project.ErrNone)
	}
	return err
}

// ReviewProject is a [project.Reviewer]. It prints what the project file would change, and
// asks unless that only narrows. After a yes it asks about private addresses.
func (a *App) ReviewProject(ctx context.Context, heading string, changes spec.Changes, yes bool, question string) ([]policy.Rule, error) {
	if err := a.Review(ctx, heading, changes, yes, question); err != nil || yes || !changes.NeedApproval() {
		return nil, err
	}
	return a.askPrivate(ctx, changes)
}

// Review prints what a file would change, and asks unless that only narrows.
func (a *App) Review(ctx context.Context, heading string, changes spec.Changes, yes bool, question string) error {
	if len(changes) > 0 {
		a.Say("%s\n%s", heading, changes)
	}
	if yes || !changes.NeedApproval() {
		return nil
	}
	return a.Confirm(ctx, question)
}

// ApplyProject shows what an edit of a project's VM would change, asks one
// question if that widens the VM or restarts it, and applies the edit.
func (a *App) ApplyProject(ctx context.Context, e *project.Edit, yes bool) (*vm.VM, error) {
	changes := e.Changes()
	heading, question := "changes to "+e.Name+", for "+e.Project.Source+":", "Make these changes?"
	if e.VM == nil {
		heading, question = "a new VM, "+e.Name+", for "+e.Project.Source+":", "Create it?"
	} else if e.Restarts() {
		question = "Make these changes, and restart " + e.Name + "? Its files stay, and its programs end."
	}
	if len(changes) > 0 {
		a.Say("%s\n%s", heading, changes)
	}
	if e.Restarts() {
		vm.NoteAtWork(ctx, a.Reporter(), e.Name)
	}
	if !yes && (changes.NeedApproval() || e.Restarts()) {
		if err := a.Confirm(ctx, question); err != nil {
			return nil, err
		}
		opened, err := a.askPrivate(ctx, changes)
		if err == nil && len(opened) > 0 {
			err = e.Patch(ctx, spec.Patch{Policy: spec.Opening(opened)})
		}
		if err != nil {
			return nil, err
		}
	}
	a.Narrate()
	return e.Apply(ctx)
}
