package vm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/settings"
	"github.com/limabean/limabean/hostctl/internal/store"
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
	// Confirm, if not nil, is called before the disk is erased. Its error ends the rebuild.
	Confirm func() error
}

// Rebuild makes the VM again from its stored definition, keeping its policy,
// and then starts it as Up does.
func (m *Manager) Rebuild(ctx context.Context, name string, o RebuildOptions) (*VM, error) {
	if o.KeepDisk && o.Template != "" {
		return nil, report.Fail(report.ErrUsage, nil, "a template makes a new disk, so --template can't be combined with --keep-disk")
	}
	unlock, err := m.claim(name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := requireLima(ctx); err != nil {
		return nil, err
	}
	if o.KeepDisk {
		err = m.refit(ctx, name, o)
	} else {
		err = m.rebuild(ctx, name, o)
	}
	if err != nil {
		return nil, err
	}
	return m.Find(ctx, name)
}

func (m *Manager) rebuild(ctx context.Context, name string, o RebuildOptions) error {
	vm, err := m.Find(ctx, name)
	if def, _ := m.definition(name); errors.Is(err, report.ErrNotFound) && def != nil {
		vm, err = &VM{Name: name}, nil // deleted with limactl
	}
	if err != nil {
		return err
	}
	def, err := m.Definition(vm)
	if err != nil {
		return err
	}
	given, err := m.parseOptions(ctx, UpOptions{Gateway: o.Gateway, Template: o.Template, Clone: def.Clone})
	if err != nil {
		return err
	}
	return m.recreate(ctx, vm, merged(def, given), o.Confirm)
}

// recreate replaces the VM's disk. It erases nothing until the new VM has passed its checks.
func (m *Manager) recreate(ctx context.Context, vm *VM, def *store.Definition, confirm func() error) error {
	f, err := m.Policy(vm.Name)
	if err != nil {
		return err
	}
	t, err := m.plan(ctx, vm.Name, def, f.Locked())
	if err != nil {
		return err
	}
	if vm.inst != nil {
		m.SyncHistory(ctx, vm)
		m.noteUnsaved(ctx, vm)
		if err := m.erase(ctx, vm.Name, *def, confirm); err != nil {
			return err
		}
	}
	if err := m.create(ctx, vm.Name, def, t); err != nil {
		return err
	}
	return m.start(ctx, vm.Name, def)
}

// erase deletes the Lima VM, so that an up after an interruption makes it again.
func (m *Manager) erase(ctx context.Context, name string, def store.Definition, confirm func() error) error {
	if confirm != nil {
		if err := confirm(); err != nil {
			return err
		}
	}
	def.Ready = false
	if err := m.Store.Save(name, &def); err != nil {
		return err
	}
	m.Progress(DeletingOld.About(name))
	return lima.Delete(ctx, name)
}

// refit puts limabean's settings into the VM's own Lima YAML, and restarts it.
func (m *Manager) refit(ctx context.Context, name string, o RebuildOptions) error {
	inst, err := instance(ctx, name)
	if err != nil {
		return err
	}
	if inst == nil {
		return m.errNotFound(name)
	}
	current, err := adoptedDefinition(inst)
	if err != nil {
		return err
	}
	def, foreign := current, true
	if vm := m.describe(ctx, name, inst); vm != nil && vm.Status != Legacy {
		foreign, o.Gateway = false, o.Gateway || vm.Gateway
		// A damaged definition is replaced, as a missing one is.
		if stored, _ := m.definition(name); stored != nil {
			def, current.Mounts, current.Ports, current.Settings = stored, stored.Mounts, stored.Ports, stored.Settings
		}
	}
	def.Gateway, current.Gateway = o.Gateway, o.Gateway
	f, stored, err := m.policyToKeep(inst)
	if err != nil {
		return err
	}
	t, err := m.plan(ctx, name, current, f.Locked())
	if errors.Is(err, report.ErrUsage) {
		return report.Fail(nil, settings.WithLimaFiles(report.Advice(err), ChangeWithLima.About(name)), "%s", err.Error())
	} else if err != nil {
		return err
	}
	if foreign && settings.HasOwnScripts(&inst.Config) {
		m.Note(ScriptsRunOnce.About(name))
	}
	if !stored {
		if err := m.installPolicy(ctx, name, f); err != nil {
			return err
		}
	}
	return m.restartWith(ctx, inst, def, t)
}

func (m *Manager) restartWith(ctx context.Context, inst *lima.Instance, def *store.Definition, t *lima.Template) error {
	if inst.Status != lima.Stopped {
		if err := m.powerOff(ctx, &VM{Name: inst.Name, Running: inst.Status == lima.Running}); err != nil {
			return err
		}
	}
	def.Ready = false
	if err := m.Store.Save(inst.Name, def); err != nil {
		return err
	}
	if err := inst.Reconfigure(t); err != nil {
		return err
	}
	return m.start(ctx, inst.Name, def)
}

// policyToKeep returns the policy that the VM has now, wherever it is mounted
// from, and whether that is already its stored one. Only a VM that never had a
// policy gets an open one.
func (m *Manager) policyToKeep(inst *lima.Instance) (f *policy.File, stored bool, err error) {
	own := m.Store.PolicyFile(inst.Name)
	path := own
	if i := slices.IndexFunc(inst.Config.Mounts, func(mount lima.Mount) bool { return mount.MountPoint == setup.SharedDir }); i >= 0 {
		path = filepath.Join(inst.Config.Mounts[i].Location, filepath.Base(own))
	} else if _, err := os.Lstat(own); errors.Is(err, os.ErrNotExist) {
		return policy.New(), false, nil
	}
	if f, err = policy.Read(path); err != nil {
		return nil, false, report.Fail(nil, CorrectOldPolicy.About(path), "%w", err)
	}
	return f, hostpath.Same(path, own), nil
}

// Definition returns the VM's stored definition, or else one made from its Lima YAML.
func (m *Manager) Definition(vm *VM) (*store.Definition, error) {
	def, err := m.definition(vm.Name)
	switch {
	case err != nil:
		return nil, report.Fail(nil, ReplaceDefinition.About(vm.Name), "%w", err)
	case def == nil:
		if def, err = adoptedDefinition(vm.inst); err != nil {
			return nil, err
		}
	}
	def.Gateway = def.Gateway || vm.Gateway
	return def, nil
}

func adoptedDefinition(inst *lima.Instance) (*store.Definition, error) {
	source, err := inst.Source()
	return &store.Definition{Template: source, Adopted: true, Provisioned: true}, err
}
