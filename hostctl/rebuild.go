package hostctl

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy"
)

// RebuildOptions choose what becomes of a VM's disk.
type RebuildOptions struct {
	// KeepDisk fits limabean into the VM as it is, which also adopts a plain
	// Lima VM or one made by the dnsmasq-based limabean.
	KeepDisk bool
	// Confirm, if not nil, is called before the disk is erased. Its error ends the rebuild.
	Confirm func() error
}

// Rebuild makes the VM again from its stored definition, keeping its policy,
// and then starts it as Up does.
func (h *Host) Rebuild(ctx context.Context, name string, o RebuildOptions) (*VM, error) {
	unlock, err := h.claim(name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := requireLima(ctx); err != nil {
		return nil, err
	}
	if o.KeepDisk {
		err = h.refit(ctx, name)
	} else {
		err = h.rebuild(ctx, name, o.Confirm)
	}
	if err != nil {
		return nil, err
	}
	return h.Find(ctx, name)
}

func (h *Host) rebuild(ctx context.Context, name string, confirm func() error) error {
	vm, err := h.Find(ctx, name)
	if def, _ := h.definition(name); errors.Is(err, ErrNotFound) && def != nil {
		vm, err = &VM{Name: name}, nil // deleted with limactl
	}
	if err != nil {
		return err
	}
	def, err := h.definitionOf(vm)
	if err != nil {
		return err
	}
	return h.recreate(ctx, vm, def, confirm)
}

// recreate replaces the VM's disk. It erases nothing until the new VM has passed its checks.
func (h *Host) recreate(ctx context.Context, vm *VM, def *store.Definition, confirm func() error) error {
	f, err := h.Policy(vm)
	if err != nil {
		return err
	}
	t, err := h.plan(ctx, vm.Name, def, f.Locked())
	if err != nil {
		return err
	}
	if vm.inst != nil {
		if err := h.erase(ctx, vm.Name, *def, confirm); err != nil {
			return err
		}
	}
	if err := h.create(ctx, vm.Name, def, t); err != nil {
		return err
	}
	return h.start(ctx, vm.Name, def)
}

// erase deletes the Lima VM, so that an up after an interruption makes it again.
func (h *Host) erase(ctx context.Context, name string, def store.Definition, confirm func() error) error {
	if confirm != nil {
		if err := confirm(); err != nil {
			return err
		}
	}
	def.Ready = false
	if err := h.store.Save(name, &def); err != nil {
		return err
	}
	h.progress("Deleting the old %s", name)
	return lima.Delete(ctx, name)
}

// refit puts limabean's settings into the VM's own Lima YAML, and restarts it.
func (h *Host) refit(ctx context.Context, name string) error {
	inst, err := instance(ctx, name)
	if err != nil {
		return err
	}
	if inst == nil {
		return h.errNotFound(name)
	}
	current, err := adoptedDefinition(inst)
	if err != nil {
		return err
	}
	def, foreign := current, true
	if vm := h.describe(name, inst); vm != nil && vm.Status != statusLegacy {
		foreign = false
		// A damaged definition is replaced, as a missing one is.
		if stored, _ := h.definition(name); stored != nil {
			def, current.Mounts = stored, stored.Mounts
		}
	}
	f, stored, err := h.policyToKeep(inst)
	if err != nil {
		return err
	}
	t, err := h.plan(ctx, name, current, f.Locked())
	if errors.Is(err, ErrUsage) {
		return fail(nil, "change its settings with: limactl edit "+name+limaFilesHint(), "%s", err.Error())
	} else if err != nil {
		return err
	}
	if foreign && slices.ContainsFunc(inst.Config.Provision, func(p lima.Provision) bool {
		return p.Mode != "boot" && p.Mode != "yq" && !limabeanStep.MatchString(p.Script)
	}) {
		h.note("the provision scripts of %s will no longer run at each boot; a rebuild runs them once", name)
	}
	if !stored {
		if err := h.installPolicy(ctx, name, f); err != nil {
			return err
		}
	}
	return h.restartWith(ctx, inst, def, t)
}

func (h *Host) restartWith(ctx context.Context, inst *lima.Instance, def *store.Definition, t *lima.Template) error {
	if inst.Status != lima.Stopped {
		if err := h.powerOff(ctx, &VM{Name: inst.Name, Running: inst.Status == lima.Running}); err != nil {
			return err
		}
	}
	def.Ready = false
	if err := h.store.Save(inst.Name, def); err != nil {
		return err
	}
	if err := inst.Reconfigure(t); err != nil {
		return err
	}
	return h.start(ctx, inst.Name, def)
}

// policyToKeep returns the policy that the VM has now, wherever it is mounted
// from, and whether that is already its stored one. Only a VM that never had a
// policy gets an open one.
func (h *Host) policyToKeep(inst *lima.Instance) (f *policy.File, stored bool, err error) {
	own := h.store.PolicyFile(inst.Name)
	path := own
	if i := slices.IndexFunc(inst.Config.Mounts, func(m lima.Mount) bool { return m.MountPoint == guestSharedDir }); i >= 0 {
		path = filepath.Join(inst.Config.Mounts[i].Location, filepath.Base(own))
	} else if _, err := os.Lstat(own); errors.Is(err, os.ErrNotExist) {
		return policy.New(), false, nil
	}
	if f, err = policy.Read(path); err != nil {
		return nil, false, fail(nil, "correct "+Quote(path)+"; for a VM without limits, it needs just the line `open`", "%w", err)
	}
	return f, samePlace(path, own), nil
}

// definitionOf returns the VM's stored definition, or else one made from its Lima YAML.
func (h *Host) definitionOf(vm *VM) (*store.Definition, error) {
	def, err := h.definition(vm.Name)
	switch {
	case err != nil:
		return nil, fail(nil, "upgrade limabean, or replace the definition with: limabean rebuild "+vm.Name+" --keep-disk", "%w", err)
	case def == nil:
		return adoptedDefinition(vm.inst)
	}
	return def, nil
}

func adoptedDefinition(inst *lima.Instance) (*store.Definition, error) {
	source, err := inst.Source()
	return &store.Definition{Template: source, Adopted: true, Provisioned: true}, err
}
