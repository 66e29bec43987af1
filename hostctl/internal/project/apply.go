package project

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/policy"
)

// Up carries the plan out, records it as approved, and starts the VM. The caller
// has the person's yes if the changes need one. confirmRestart may be nil.
func (pl *Plan) Up(ctx context.Context, m *vm.Manager, confirmRestart func() error) (*vm.VM, error) {
	up := pl.create
	if !pl.New {
		up = pl.update
	}
	pl.set.Confirm = confirmRestart
	v, err := up(ctx, m)
	if _, ok := report.Advice(err).(vm.Retry); ok {
		return nil, report.Fail(nil, EditFile, "%w", err)
	}
	return v, err
}

func (pl *Plan) create(ctx context.Context, m *vm.Manager) (v *vm.VM, err error) {
	if pl.vm != nil {
		m.Note(vm.Remaking.About(pl.Name))
		if err := m.Remove(ctx, pl.Name, nil); err != nil {
			return nil, err
		}
	}
	defer func() {
		if err != nil && !slices.Contains(m.Store.Names(), pl.Name) {
			err = errors.Join(err, m.Store.RemoveProject(pl.Name))
		}
	}()
	o, set := pl.flags, pl.set
	o.File, o.Gateway = pl.Source, pl.Gateway
	o.CPUs, o.Memory, o.Clone = cmp.Or(o.CPUs, set.CPUs), cmp.Or(o.Memory, set.Memory), cmp.Or(o.Clone, set.Clone)
	o.Mounts, o.Ports = slices.Concat(set.Mounts, o.Mounts), slices.Concat(set.Ports, o.Ports)
	o.Packages, o.Secrets = slices.Concat(set.Packages, o.Packages), set.Secrets
	if pl.text != "" {
		if o.Template, err = m.Store.SaveTemplate(pl.Name, pl.text); err != nil {
			return nil, err
		}
	}
	// The approval comes first, so that an interrupted up goes on without another question.
	if err := m.Store.VMApproval(pl.Name).Save(pl.asApproval()); err != nil {
		return nil, err
	}
	return m.UpWith(ctx, pl.Name, o, pl.want)
}

func (pl *Plan) update(ctx context.Context, m *vm.Manager) (*vm.VM, error) {
	// The gateway is in place before the lock goes.
	if pl.convert {
		if _, err := m.Rebuild(ctx, pl.Name, vm.RebuildOptions{KeepDisk: true, Gateway: true}); err != nil {
			return nil, err
		}
	}
	if pl.have.Digest() != pl.want.Digest() {
		if _, err := m.EditPolicy(ctx, pl.vm, rules.Swap(pl.have, pl.want)); err != nil {
			return nil, err
		}
	}
	if pl.resets {
		if _, err := m.Set(ctx, pl.Name, pl.set); err != nil {
			return nil, err
		}
	}
	if pl.text != "" {
		path, err := m.Store.SaveTemplate(pl.Name, pl.text)
		if err != nil {
			return nil, err
		}
		m.Note(TemplateWaits{pl.Name, path})
	}
	if err := m.Store.VMApproval(pl.Name).Save(pl.asApproval()); err != nil {
		return nil, err
	}
	pl.flags.MustExist = true
	return m.Up(ctx, pl.Name, pl.flags)
}

// RulesApplied records that the named VM was given the project's policy, if it is the project's VM.
func (p *Project) RulesApplied(s *store.Store, name string) error {
	a, _ := p.approval(s)
	if name != p.Name || a == nil {
		return nil
	}
	a.Policy = string(p.Policy.Bytes())
	return s.VMApproval(name).Save(*a)
}

// RunPolicy returns the project's rules for `limabean run`, once review has
// accepted their difference from those that were last approved for it.
func (p *Project) RunPolicy(s *store.Store, review func(rules.Changes) error) (*policy.File, error) {
	want := *p.Policy
	want.SetLocked(false) // There is no guest to lock.
	file := s.RunApproval(p.Dir)
	a, err := file.Load()
	var have *policy.File
	if a != nil {
		have, err = approvedPolicy(a)
	}
	if err != nil || have != nil && have.Digest() == want.Digest() {
		return have, err
	}
	if err := review(rules.Compare(have, &want)); err != nil {
		return nil, err
	}
	return &want, file.Save(store.Approval{Dir: p.Dir, Policy: string(want.Bytes())})
}
