package vm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// RebuildOptions choose what becomes of a VM's disk.
type RebuildOptions struct {
	// KeepDisk fits limabean into the VM as it is, which also adopts a plain
	// Lima VM or one made by the dnsmasq-based limabean.
	KeepDisk bool
	// Gateway puts the VM behind a gateway, if it isn't yet.
	Gateway bool
	// Template is the path of a Lima YAML file to build on from now on. It needs a new disk.
	Template string
	// Fresh builds the base again.
	Fresh bool
	// Confirm, if not nil, is called before the disk is erased. Its error ends the rebuild.
	Confirm func() error
}

// Rebuild makes the VM again from its stored definition, keeping its policy, and starts it.
func (m *Manager) Rebuild(ctx context.Context, name string, o RebuildOptions) (*VM, error) {
	if o.KeepDisk && o.Template != "" {
		return nil, ui.Usage("a template makes a new disk, so --template can't be combined with --keep-disk")
	}
	e, err := m.begin(ctx, name, func(e *Edit) error {
		if o.KeepDisk {
			return e.loadToRefit(ctx)
		}
		return e.loadToErase(ctx)
	})
	if err != nil {
		return nil, err
	}
	defer e.End()
	e.Fresh = o.Fresh
	p := spec.Patch{Add: spec.Spec{Gateway: o.Gateway, TemplateFile: o.Template}}
	if e.erase {
		p.Add.Clone = e.Have.Clone // The repository must still be there.
	}
	if err := e.Patch(ctx, p); err != nil {
		return nil, err
	}
	if (e.erase || e.Unused()) && e.VM.Instance != nil {
		if !e.erase {
			m.Note("%s was never finished, so its disk can't be kept", name)
		}
		e.beforeErase = m.lossGuard(ctx, e.VM, o.Confirm)
		if err := e.beforeErase(); err != nil {
			return nil, err
		}
	}
	v, err := e.Apply(ctx)
	if o.KeepDisk && errors.Is(err, ui.ErrUsage) {
		return nil, ui.Failure("%s", err).Hint("%s\nchange its settings with: limactl edit %s", ui.HintOf(err), name)
	}
	return v, err
}

func (e *Edit) loadToErase(ctx context.Context) error {
	v, err := e.m.Find(ctx, e.Name)
	if errors.Is(err, ui.ErrNotFound) && e.m.stored(e.Name) {
		if def, _ := e.m.Store.Load(e.Name); def != nil {
			v, err = &VM{Name: e.Name, def: def}, nil // It was deleted with limactl.
		}
	}
	if err != nil {
		return err
	}
	e.erase = true
	return e.load(v)
}

// loadToRefit takes any Lima VM, and replaces a definition that is missing or damaged.
func (e *Edit) loadToRefit(ctx context.Context) error {
	m := e.m
	inst, err := instance(ctx, e.Name)
	if err != nil {
		return err
	} else if inst == nil {
		return m.errNotFound(e.Name)
	}
	v := m.describe(ctx, e.Name, inst, m.stored(e.Name))
	if v == nil || v.Status == Legacy {
		v = fromInstance(e.Name, inst)
		if lima.HasOwnScripts(&inst.Config) {
			m.Note("the provision scripts of %s will no longer run at each boot; a rebuild runs them once", e.Name)
		}
	} else if v.def == nil {
		v.def, v.defErr = m.Store.LoadBackup(e.Name), nil
	}
	def, err := v.Definition()
	if err != nil {
		return err
	}
	f, isStored, err := m.policyToKeep(inst)
	if err != nil {
		return err
	}
	e.refit = true
	if e.startFrom(v, def, f); !isStored {
		e.Have.Policy = nil
	}
	return nil
}

// policyToKeep returns the policy that the VM has now, wherever it is mounted
// from, and whether that is already its stored one. Only a VM that never had a
// policy gets an open one.
func (m *Manager) policyToKeep(inst *lima.Instance) (f *policy.File, stored bool, err error) {
	own := m.Store.PolicyFile(inst.Name)
	path := own
	if i := slices.IndexFunc(inst.Config.Mounts, func(mount spec.Mount) bool { return mount.MountPoint == setup.SharedDir }); i >= 0 {
		path = filepath.Join(inst.Config.Mounts[i].Location, filepath.Base(own))
	} else if _, err := os.Lstat(own); errors.Is(err, os.ErrNotExist) {
		return policy.New(), false, nil
	}
	if f, err = policy.Read(path); err != nil {
		return nil, false, ui.Failure("%w", err).Hint("correct %s; for a VM without limits, it needs just the line `open`", ui.Quote(path))
	}
	return f, hostpath.Same(path, own), nil
}
