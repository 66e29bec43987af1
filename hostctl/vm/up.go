package vm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
)

// Match is Patch for the flags of up, which describe a VM and change none that is
// in use: a setting that differs is ErrConflict, with the commands that would
// change it. p is the flags' own patch.
func (e *Edit) Match(ctx context.Context, flags spec.Flags, p spec.Patch) error {
	if flags.Locked && e.Want.Gateway {
		return ui.Conflict("a VM behind the gateway can't be locked").Hint(spec.NoLockHint)
	}
	before := e.Want
	// In a project, flags add to the file's lists.
	if e.Unused() && e.Approval == nil {
		p.Drop = listsReplacedBy(p.Add, e.was)
	}
	if err := e.Patch(ctx, p); err != nil || e.VM == nil {
		return err
	}
	changes := spec.Diff(before, e.Want)
	if e.Unused() {
		changes = spec.DiffPolicy(before.Policy, e.Want.Policy)
	} else if len(changes) == 0 && len(p.Add.Mounts) > 0 {
		// Naming only some of its mounts may be asking for a VM without the rest.
		fewer, _ := before.With(spec.Patch{Drop: spec.Drops{Mounts: listsReplacedBy(p.Add, e.was).Mounts}})
		changes = spec.Diff(before, fewer)
	}
	if len(changes) == 0 {
		return nil
	}
	hint := fmt.Sprintf("%s\nto start it as it is: limabean up %s", changes, e.Name)
	if commands := changes.Commands(e.Name, flags.File); len(commands) > 0 {
		hint += "\nto change it:\n  " + strings.Join(commands, "\n  ")
	}
	if flags.File != "" {
		hint += "\nor give up --yes, which applies the file together with the other flags for the network"
	}
	return ui.Conflict("%s already exists, and those flags would change it:", e.Name).Hint("%s", hint)
}

// listsReplacedBy returns the mounts, ports and packages of have that given leaves out of a list that it names.
func listsReplacedBy(given, have spec.Spec) (drop spec.Drops) {
	for _, m := range have.Mounts {
		if len(given.Mounts) > 0 && !slices.ContainsFunc(given.Mounts, func(g spec.Mount) bool { return hostpath.Same(g.Location, m.Location) }) {
			drop.Mounts = append(drop.Mounts, m.Location)
		}
	}
	for _, port := range have.Ports {
		if len(given.Ports) > 0 {
			drop.Ports = append(drop.Ports, port.String())
		}
	}
	if len(given.Packages) > 0 {
		drop.Packages = have.Packages
	}
	return drop
}

// Start starts a VM that exists, as it is.
func (m *Manager) Start(ctx context.Context, name string) (*VM, error) {
	e, err := m.BeginExisting(ctx, name)
	if err != nil {
		return nil, err
	}
	defer e.End()
	return e.Apply(ctx)
}

// Create makes a VM under a name that none has, and starts it.
func (m *Manager) Create(ctx context.Context, name string, p spec.Patch) (*VM, error) {
	e, err := m.BeginNew(ctx, name)
	if err != nil {
		return nil, err
	}
	defer e.End()
	if err := e.Patch(ctx, p); err != nil {
		return nil, err
	}
	return e.Apply(ctx)
}

// Set changes a VM's settings and keeps its disk. It calls confirm, which may be
// nil, before it restarts a running VM.
func (m *Manager) Set(ctx context.Context, name string, p spec.Patch, confirm func() error) (*VM, error) {
	e, err := m.BeginExisting(ctx, name)
	if err != nil {
		return nil, err
	}
	defer e.End()
	// A command that was cut short may have dropped it, and must work when repeated.
	if lacking := e.Have.Lacks(p.Drop); lacking != "" && !e.interrupted {
		return nil, ui.Conflict("%s was given no %s", name, lacking)
	}
	if e.Unused() {
		return nil, ui.Conflict("%s was never finished", name).Hint("it holds nothing yet, so give the flags to: limabean up %s", name)
	}
	e.StayStopped = !e.interrupted
	if err := e.Patch(ctx, p); err != nil {
		return nil, err
	}
	if confirm != nil && e.Restarts() {
		if err := confirm(); err != nil {
			return nil, err
		}
	}
	return e.Apply(ctx)
}
