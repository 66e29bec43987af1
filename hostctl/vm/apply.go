package vm

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
)

// A plan is the steps that an Edit takes.
type plan struct {
	// newDisk makes the Lima VM afresh, and reconfigure gives it other Lima settings.
	newDisk, reconfigure bool
	// run says that the VM is to be running afterwards, and boot that it must be booted for that.
	run, boot bool
	// packages are to be installed in the running guest.
	packages []string
}

func (e *Edit) plan() (p plan, err error) {
	changes := e.Changes()
	p.newDisk = e.erase || e.Unused()
	if p.newDisk {
		p.run, p.boot = true, true
		return p, nil
	}
	if e.Fresh {
		e.m.Note("%s keeps its disk, so --fresh does nothing; for a new one: limabean rebuild %[1]s --fresh", e.Name)
	}
	if changes.Need() == spec.NewDisk {
		return p, ui.Conflict("%s was made from another template", e.Name).Hint("%s", strings.Join(changes.Commands(e.Name, ""), "\n"))
	}
	p.reconfigure = e.refit || changes.Need() == spec.Restart
	p.packages = spec.Except(e.Want.Packages, e.Have.Packages)
	p.run = !e.StayStopped || e.VM.Running || len(p.packages) > 0 || e.def.Clone != "" && !e.def.Cloned
	p.boot = p.run && (p.reconfigure || !e.VM.Running || e.VM.detached)
	if e.VM.silence != nil && !p.reconfigure {
		return p, e.VM.silence
	}
	return p, nil
}

// Apply makes the change, boots the VM at most once, and returns when the guest
// reports its policy and lock in force. A new disk is a copy of a base, which is
// built first if need be. The caller has the person's yes, if the change needs one.
//
// Every check comes before the first write, and all the files are written in one
// commit. So after a failure or a kill the VM has either its old settings or all
// of the new ones. A VM that doesn't confirm its policy is stopped, and stays
// unfinished until another Apply succeeds.
func (e *Edit) Apply(ctx context.Context) (*VM, error) {
	p, err := e.plan()
	if err != nil {
		return nil, err
	}
	known := e.m.stored(e.Name)
	if err := e.carryOut(ctx, p); err != nil {
		return nil, errors.Join(err, e.forgetIfNeverMade(context.WithoutCancel(ctx), known))
	}
	if err := e.updatePorts(ctx, p); err != nil {
		return nil, err
	}
	v, err := e.current(ctx, p)
	if err != nil || !p.run {
		return v, err
	}
	if err := e.m.start(ctx, v, &e.def); err != nil {
		return nil, err
	}
	if v, err = e.current(ctx, p); err != nil {
		return nil, err
	}
	if err := e.m.clone(ctx, e.Name, &e.def); err != nil {
		return nil, err
	}
	if len(p.packages) > 0 {
		if err := e.m.installPackages(ctx, v, p.packages); err != nil {
			return nil, err
		}
		if err := e.m.commit(ctx, e.Name, e.files(nil)...); err != nil {
			return nil, err
		}
	}
	return e.m.describe(ctx, e.Name, v.Instance, true), nil
}

// current returns the VM as it is now. It asks Lima only if the plan could have changed Lima's answer.
func (e *Edit) current(ctx context.Context, p plan) (*VM, error) {
	if p.boot || p.reconfigure {
		return e.m.Find(ctx, e.Name)
	}
	return e.m.describe(ctx, e.Name, e.VM.Instance, true), nil
}

// carryOut does all that comes before the boot.
func (e *Edit) carryOut(ctx context.Context, p plan) error {
	yaml, err := e.check(ctx, p)
	if err == nil {
		err = e.checkPorts(ctx, p)
	}
	if err != nil {
		return err
	}
	if p.newDisk {
		// The old disk goes only once there is a base for the new one.
		release, err := e.useBase(ctx, yaml)
		if err != nil {
			return err
		}
		defer release()
	}
	if err := e.makeWay(ctx, p); err != nil {
		return err
	}
	e.advance(ctx, p)
	files := e.files(p.packages)
	if p.reconfigure {
		data, err := yaml.Bytes()
		if err != nil {
			return err
		}
		files = append(files, store.File{Path: e.VM.Instance.YAMLFile(), Data: data, Mode: 0o644})
	}
	if err := e.commitWithPolicy(ctx, files); err != nil || !p.newDisk {
		return err
	}
	e.m.Progress("Creating %s", e.Name)
	return e.m.createLima(ctx, e.Name, &e.def, yaml)
}

// makeWay stops or deletes the Lima VM if the plan needs that, so that a guest
// never runs under half of a change.
func (e *Edit) makeWay(ctx context.Context, p plan) error {
	v := e.VM
	switch {
	case v == nil || v.Instance == nil:
		return nil
	case p.newDisk:
		if e.Unused() && !e.erase {
			e.m.Note("%s was never finished; making it afresh", e.Name)
		}
		if e.beforeErase != nil {
			if err := e.beforeErase(); err != nil {
				return err
			}
		}
		e.m.SyncHistory(ctx, v)
		// Marked so, the VM is made again by an up that follows an interruption.
		old := e.def
		old.Spec, old.Ready = e.was, false
		if err := e.m.save(ctx, e.Name, &old); err != nil {
			return err
		}
		e.m.Progress("Deleting the old %s", e.Name)
		return lima.Delete(ctx, e.Name)
	case v.detached && !p.reconfigure:
		e.m.Note("%s is running without its gateway; restarting it", e.Name)
	case !p.reconfigure || v.Instance.Status == lima.Stopped:
		return nil
	}
	return e.m.powerOff(ctx, v)
}

// advance records in the definition what the plan does to the disk.
func (e *Edit) advance(ctx context.Context, p plan) {
	d := &e.def
	d.Ready = d.Ready && !p.boot
	if !p.newDisk {
		if d.GitName != e.was.GitName || d.GitEmail != e.was.GitEmail || d.NoPush != e.was.NoPush {
			d.GitRevision++
		}
		return
	}
	d.Provisioned, d.Cloned, d.Tools = false, false, slices.Sorted(maps.Keys(d.Installers))
	if d.Clone != "" && d.GitName == "" {
		// Without an identity git refuses to commit.
		d.GitName, d.GitEmail = workspace.Repo{Dir: d.Clone}.Identity(ctx)
	}
}

// files returns what stores the change, but for the policy and Lima's settings.
// A package is stored only once it is installed, so that a mistyped one can't
// fail a rebuild, and is tried again by a repeated command.
func (e *Edit) files(uninstalled []string) []store.File {
	e.def.Packages = spec.Except(e.Want.Packages, uninstalled)
	files := append(e.m.Store.DefinitionFiles(e.Name, e.def), e.Files...)
	if e.Approval != nil {
		a := *e.Approval
		a.Packages = spec.Except(a.Packages, uninstalled)
		files = append(files, store.ApprovalFile(e.m.Store.VMApproval(e.Name), a))
	}
	return files
}

// commitWithPolicy commits the files, and the policy if that has changed.
func (e *Edit) commitWithPolicy(ctx context.Context, files []store.File) error {
	unlock, err := e.m.Store.LockPolicy(ctx, e.Name)
	if err != nil {
		return err
	}
	defer unlock()
	if have := e.Have.Policy; have == nil || have.Digest() != e.Want.Policy.Digest() {
		// The network commands don't wait for an Edit, so one may have come in between.
		if now, err := e.m.Policy(e.Name); have != nil && (err != nil || now.Digest() != have.Digest()) {
			return ErrPolicyChanged
		}
		file, err := e.m.policyFile(e.Name, e.Want.Policy)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	return e.m.Store.Commit(e.Name, files...)
}

// forgetIfNeverMade leaves nothing behind of a new name for which Lima made no VM.
func (e *Edit) forgetIfNeverMade(ctx context.Context, known bool) error {
	if known || e.VM != nil {
		return nil
	}
	if inst, err := instance(ctx, e.Name); err != nil || inst != nil {
		return nil
	}
	return e.m.forget(ctx, e.Name)
}

// commit stores the files in one step, after finishing any commit that was interrupted.
func (m *Manager) commit(ctx context.Context, name string, files ...store.File) error {
	unlock, err := m.Store.LockPolicy(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	return m.Store.Commit(name, files...)
}

// save stores the definition, even after an interrupt. The caller holds the VM's claim.
func (m *Manager) save(ctx context.Context, name string, def *store.Definition) error {
	return m.commit(context.WithoutCancel(ctx), name, m.Store.DefinitionFiles(name, *def)...)
}
