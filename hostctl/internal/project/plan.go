package project

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/policy"
)

// A Plan is what it takes to make a project's VM follow its file. Only what has
// changed in the file since its approval is carried over, so what a person did
// to the VM with other commands stays.
type Plan struct {
	*Project
	Changes rules.Changes
	// New says that the VM will be made, and Restarts that a running one will be restarted.
	New, Restarts bool

	vm         *vm.VM // nil if there is none
	have, want *policy.File
	flags      vm.UpOptions
	set        vm.SetOptions
	resets     bool // whether set holds anything
	convert    bool // whether the VM is to be put behind a gateway
	text       string
}

// Plan changes nothing. flags are what the command line adds to the file: rules,
// and settings of the machine.
func (p *Project) Plan(ctx context.Context, m *vm.Manager, flags vm.UpOptions) (*Plan, error) {
	approved, err := p.approval(m.Store)
	if err != nil {
		return nil, err
	}
	v, err := m.Find(ctx, p.Name)
	if errors.Is(err, report.ErrNotFound) {
		return p.plan(ctx, m, nil, &store.Definition{}, nil, flags)
	} else if err != nil {
		return nil, err
	}
	def, err := m.Definition(v)
	if err != nil {
		return nil, err
	}
	pl, err := p.plan(ctx, m, v, def, approved, flags)
	if err != nil || def.Provisioned && vm.Instance(v) != nil || !pl.resets && !pl.convert && pl.text == "" {
		return pl, err
	}
	if approved == nil {
		return nil, vm.Usable(v)
	}
	// A VM that was never finished holds nothing, and is made afresh with the corrected settings.
	if pl, err = p.plan(ctx, m, nil, &store.Definition{}, nil, flags); err == nil {
		pl.vm = v
	}
	return pl, err
}

func (p *Project) plan(ctx context.Context, m *vm.Manager, v *vm.VM, def *store.Definition, approved *store.Approval, flags vm.UpOptions) (_ *Plan, err error) {
	pl := &Plan{Project: p, New: v == nil, vm: v, flags: flags}
	old, oldPolicy := store.Machine{}, policy.New()
	if approved != nil {
		old = approved.Machine
		if oldPolicy, err = approvedPolicy(approved); err != nil {
			return nil, err
		}
	} else if v != nil {
		pl.add(rules.Change{Key: "name", Value: p.Name}, TakesVM)
	}
	if v != nil {
		if pl.have, err = m.Policy(p.Name); err != nil {
			return nil, err
		}
	}
	pl.planSizes(old)
	pl.planLists(old, def)
	pl.planGateway(old, def)
	if err := errors.Join(pl.planWorkspace(ctx, old, def), pl.planTemplate(ctx, old)); err != nil {
		return nil, err
	}
	if err := pl.planSecrets(old, def); err != nil {
		return nil, err
	}
	if err := pl.planPolicy(m.Reporter, oldPolicy); err != nil {
		return nil, err
	}
	pl.Restarts = pl.Restarts && v != nil && v.Running
	return pl, nil
}

func (pl *Plan) add(c rules.Change, warnings ...report.Message) {
	c.Warnings = warnings
	pl.Changes = append(pl.Changes, c)
}

// reset is add for a change that Set makes.
func (pl *Plan) reset(restarts bool, c rules.Change, warnings ...report.Message) {
	pl.resets, pl.Restarts = true, pl.Restarts || restarts
	pl.add(c, warnings...)
}

func removal(key, value string) rules.Change {
	return rules.Change{Removed: true, Key: key, Value: value, Narrows: true}
}

func (pl *Plan) planSizes(old store.Machine) {
	if pl.CPUs != 0 && pl.CPUs != old.CPUs && pl.flags.CPUs == 0 && (pl.New || pl.CPUs != pl.vm.CPUs) {
		pl.set.CPUs = pl.CPUs
		pl.reset(true, rules.Change{Key: "cpus", Value: strconv.Itoa(pl.CPUs)})
	}
	if pl.Memory != 0 && pl.Memory != old.Memory && pl.flags.Memory == 0 && (pl.New || int64(pl.Memory*(1<<30)) != pl.vm.Memory) {
		pl.set.Memory = pl.Memory
		pl.reset(true, rules.Change{Key: "memory", Value: fmt.Sprint(pl.Memory, " GiB")})
	}
}

// difference returns the items that the file has gained and the VM lacks, and
// those that the file has lost and the VM has.
func difference(old, now, has []string) (added, removed []string) {
	added = slices.DeleteFunc(slices.Clone(now), func(s string) bool { return slices.Contains(old, s) || slices.Contains(has, s) })
	removed = slices.DeleteFunc(slices.Clone(old), func(s string) bool { return slices.Contains(now, s) || !slices.Contains(has, s) })
	return added, removed
}

func (pl *Plan) planLists(old store.Machine, def *store.Definition) {
	pl.set.Packages, pl.set.Drop.Packages = difference(old.Packages, pl.Packages, def.Packages)
	for _, name := range pl.set.Drop.Packages {
		pl.reset(false, removal("package", name))
	}
	for _, name := range pl.set.Packages {
		pl.reset(false, rules.Change{Key: "package", Value: name})
	}
	var ports []string
	for _, port := range def.Ports {
		ports = append(ports, port.String())
	}
	pl.set.Ports, pl.set.Drop.Ports = difference(old.Ports, pl.Ports, ports)
	for _, port := range pl.set.Drop.Ports {
		pl.reset(true, removal("port", port))
	}
	for _, text := range pl.set.Ports {
		port, _ := control.ParseForward(text) // The parser has checked it.
		pl.reset(true, rules.Change{Key: "port", Value: text}, TakesPort.About(strconv.Itoa(int(port.Host))))
	}
}

// planSecrets takes a secret's source and hosts from the command line, or else from its name.
func (pl *Plan) planSecrets(old store.Machine, def *store.Definition) error {
	given, err := pl.flags.Parse()
	if err != nil {
		return err
	}
	var has []string
	for _, s := range def.Secrets {
		has = append(has, s.Name)
	}
	added, removed := difference(old.Secrets, pl.Secrets, has)
	for _, s := range given.Secrets {
		isIt := func(name string) bool { return name == s.Name }
		added, removed = slices.DeleteFunc(added, isIt), slices.DeleteFunc(removed, isIt)
		if !slices.ContainsFunc(def.Secrets, func(have control.Secret) bool { return have.Argument() == s.Argument() }) {
			added = append(added, s.Argument())
		}
	}
	pl.set.Secrets, pl.set.Drop.Secrets, pl.flags.Secrets = added, removed, nil
	for _, name := range removed {
		pl.reset(true, removal("secret", name))
	}
	parsed, err := pl.set.Parse()
	for _, s := range parsed.Secrets {
		pl.reset(true, rules.Change{Key: "secret", Value: s.Name + ", from " + s.Source}, UsesSecret.About(s.HostList()))
	}
	if len(added) > 0 && !def.Gateway && !pl.convert {
		return report.Fail(report.ErrUsage, NeedsGateway, "secrets need the gateway, and %s doesn't ask for it", pl.Source)
	}
	return err
}

func (pl *Plan) planGateway(old store.Machine, def *store.Definition) {
	switch {
	case pl.Gateway && !def.Gateway:
		pl.convert, pl.Restarts = true, true
		pl.add(rules.Change{Key: "gateway"})
	case old.Gateway && !pl.Gateway:
		pl.add(rules.Change{Removed: true, Key: "gateway"}, DropsGateway)
	case pl.New && !pl.Policy.Locked():
		pl.add(rules.Change{Removed: true, Key: "gateway and lock"}, Unguarded)
	}
}

func (pl *Plan) planWorkspace(ctx context.Context, old store.Machine, def *store.Definition) error {
	if pl.Workspace == old.Workspace {
		return nil
	}
	mounted := slices.ContainsFunc(def.Mounts, func(m store.Mount) bool { return m.Writable && hostpath.Same(m.Location, pl.Dir) })
	if old.Workspace == mount && mounted {
		pl.set.Drop.Mounts = []string{pl.Dir}
		pl.reset(true, removal("workspace", mount))
	}
	switch {
	case pl.Workspace == mount && !mounted:
		pl.set.Mounts = []string{pl.Dir + ":w"}
		pl.reset(true, rules.Change{Key: "workspace", Value: mount}, SharesFolder.About(pl.Dir))
	case pl.Workspace == clone && !hostpath.Same(def.Clone, pl.Dir):
		repo, err := workspace.Open(ctx, pl.Dir)
		if err != nil {
			return report.Fail(report.ErrUsage, MoveOrMount, "%w", err)
		}
		if !hostpath.Same(repo.Dir, pl.Dir) {
			return report.Fail(report.ErrUsage, MoveOrMount, "a clone would hold all of %s, which is more than the project's folder", repo.Dir)
		}
		pl.set.Clone = pl.Dir
		pl.reset(false, rules.Change{Key: "workspace", Value: clone})
	}
	return nil
}

func (pl *Plan) planTemplate(ctx context.Context, old store.Machine) error {
	text, warnings, err := pl.loadTemplate(ctx, old.TemplateDigest)
	if pl.text = text; text != "" {
		if !pl.New {
			warnings = append(warnings, NeedsNewDisk)
		}
		pl.add(rules.Change{Key: "template", Value: pl.template}, warnings...)
	} else if old.TemplateDigest != "" && pl.TemplateDigest == "" {
		pl.add(rules.Change{Removed: true, Key: "template"}, KeepsTemplate)
	}
	return err
}

// planPolicy compares with the VM's own policy, whatever was approved before.
func (pl *Plan) planPolicy(r report.Reporter, old *policy.File) (err error) {
	want := *pl.Policy
	if !pl.New {
		if want, err = carryOver(*pl.have, old, pl.Policy); err != nil {
			return err
		}
		want.SetLocked(want.Locked() && (!pl.vm.Gateway || pl.have.Locked()))
	}
	if len(pl.flags.Allow)+len(pl.flags.Deny) > 0 {
		more, err := rules.Build(r, rules.PolicyOptions{Allow: pl.flags.Allow, Deny: pl.flags.Deny})
		if err != nil {
			return err
		}
		// An open network allows them already, and an allow rule would close it.
		if err := want.Add(slices.DeleteFunc(more.Rules(), func(r policy.Rule) bool { return !r.Deny && want.Mode() == policy.Open })...); err != nil {
			return err
		}
	}
	pl.want, pl.flags.PolicyOptions = &want, rules.PolicyOptions{}
	pl.Changes = append(pl.Changes, rules.Compare(pl.have, pl.want)...)
	return nil
}

// carryOver returns f with the edits that turn old into now.
func carryOver(f policy.File, old, now *policy.File) (policy.File, error) {
	if old.Digest() == now.Digest() {
		return f, nil
	}
	had, has := ruleSet(old), ruleSet(now)
	f.Remove(func(r policy.Rule) bool { return had[r] && !has[r] })
	closes := f.Mode() == policy.Open && now.Mode() != policy.Open
	if closes {
		f.SetOffline()
	} else if now.Mode() == policy.Open && old.Mode() != policy.Open {
		f.SetOpen()
	}
	if old.Locked() != now.Locked() {
		f.SetLocked(now.Locked())
	}
	err := f.Add(slices.DeleteFunc(now.Rules(), func(r policy.Rule) bool { return had[r] && (r.Deny || !closes) })...)
	return f, err
}

func ruleSet(f *policy.File) map[policy.Rule]bool {
	set := map[policy.Rule]bool{}
	for _, r := range f.Rules() {
		set[r] = true
	}
	return set
}
