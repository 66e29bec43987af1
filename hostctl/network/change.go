// Package network changes and inspects what a VM may reach: it edits the VM's
// policy, waits for its service to enforce it, and reads what the service saw.
package network

import (
	"context"
	"slices"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

// Change is what an edit did to a VM's policy. An operation that saved the file
// but couldn't confirm it with the guest returns its Change with the error.
type Change struct {
	Name string
	// Policy is the file as saved, or nil if nothing was. Before is the one that it replaced.
	Policy, Before *policy.File
	// Summary is that policy in a few words, and Gateway says whether a gateway enforces it.
	Summary string
	Gateway bool
	// Added holds new rules, and those whose time limit changed.
	Added, Removed []policy.Rule
	// Changed says whether the policy means something else than before.
	Changed bool
	// Applied is true once the guest has confirmed the policy. It is false for
	// a VM that gets it at its next start.
	Applied bool
}

// change edits the named VM's policy and waits for its guest to enforce it.
func change(ctx context.Context, m *vm.Manager, name string, edit func(*policy.File) error) (Change, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return Change{}, err
	}
	return changeVM(ctx, m, v, edit)
}

func changeVM(ctx context.Context, m *vm.Manager, v *vm.VM, edit func(*policy.File) error) (Change, error) {
	var before policy.File
	after, err := m.EditPolicy(ctx, v, func(f *policy.File) error {
		before = *f
		if err := edit(f); err != nil || v.Gateway {
			return err
		}
		return spec.NeedGateway(v.Name, &before, f)
	})
	if err != nil {
		return Change{}, err
	}
	return enforce(ctx, m, v, &before, after)
}

// enforce waits for the VM's service to enforce a policy that has been saved.
func enforce(ctx context.Context, m *vm.Manager, v *vm.VM, before, after *policy.File) (c Change, err error) {
	name := v.Name
	after = v.Under(after).Policy
	c = Change{Name: name, Policy: after, Before: before, Summary: v.Under(after).Summary(), Gateway: v.Gateway}
	c.Changed = before.Digest() != after.Digest() || spec.LeftOpen(before) != spec.LeftOpen(after)
	c.Added, c.Removed = diffRules(before.Rules(), after.Rules())
	m.Notes(spec.Except(denyWarnings(after), denyWarnings(before))...)
	if v.Gateway {
		m.Notes(spec.NewlyIdle(before, after)...)
	} else {
		m.Notes(spec.Except(v.Under(after).IdleNotes(), v.Under(before).IdleNotes())...)
	}
	m.Progress("Waiting for %s to confirm", name)
	c.Applied, err = m.Enforce(ctx, v)
	if c.Applied && spec.LeftOpen(after) {
		c.Policy = vm.Enforced(after, StateOf(ctx, m, v).Status)
		c.Summary = v.Under(c.Policy).Summary()
	}
	switch was, is := v.Under(before).Locked(), v.Under(after).Locked(); {
	case c.Applied && is && !was:
		m.Note("root processes started before the lock live on until %s restarts: limabean stop %[1]s && limabean up %[1]s", name)
	case c.Applied && was && !is:
		m.Note("sudo and Docker work again in %s, in open shells too", name)
	}
	return c, err
}

func diffRules(before, after []policy.Rule) (added, removed []policy.Rule) {
	// An edit leaves most of a long policy where it was.
	for len(before) > 0 && len(after) > 0 && before[0] == after[0] {
		before, after = before[1:], after[1:]
	}
	old := make(map[policy.Rule]time.Time, len(before))
	for _, r := range before {
		old[r.Forever()] = r.Until
	}
	for _, r := range after {
		if until, ok := old[r.Forever()]; !ok || !until.Equal(r.Until) {
			added = append(added, r)
		}
		delete(old, r.Forever())
	}
	return added, slices.DeleteFunc(before, func(r policy.Rule) bool {
		_, gone := old[r.Forever()]
		return !gone
	})
}

// denyWarnings returns the warnings about f's deny rules. Those about its grants
// were given when their arguments were read.
func denyWarnings(f *policy.File) []string {
	denies := policy.New()
	switch f.Mode() {
	case policy.Allowlist:
		denies.SetOffline()
	case policy.Learning:
		denies.SetLearning(true)
	}
	_ = denies.Add(spec.Live(f, spec.Deny)...) // They fitted in f.
	return denies.Warnings()
}

// Add adds the rules that flags name, which end after lifetime unless that is 0.
// With a grant, an open or offline VM gets an allowlist of just those.
func Add(ctx context.Context, m *vm.Manager, name string, flags spec.PolicyFlags, lifetime time.Duration) (Change, error) {
	list, err := spec.ParseNew(m.Reporter, flags)
	if err != nil {
		return Change{}, err
	}
	v, err := m.Find(ctx, name)
	if err != nil {
		return Change{}, err
	}
	list.Rules = answering(ctx, m, v, list.Rules)
	c, err := changeVM(ctx, m, v, func(f *policy.File) error { return list.Add(f, lifetime) })
	if c.Policy != nil {
		m.Notes(list.Surprises(name, c.Before, c.Policy, lifetime > 0)...)
	}
	return c, err
}

// Grant adds rules and takes none away: every deny rule stays.
func Grant(ctx context.Context, m *vm.Manager, name string, rules ...policy.Rule) (Change, error) {
	return change(ctx, m, name, func(f *policy.File) error { return f.Add(rules...) })
}

// Remove removes rules, as [spec.ParseRemoval] reads them.
func Remove(ctx context.Context, m *vm.Manager, name string, targets []string, flags spec.PolicyFlags) (Change, error) {
	if _, err := spec.ParseRemoval(ui.Reporter{}, policy.New(), targets, flags); err != nil {
		return Change{}, err
	}
	var notes []string
	c, err := change(ctx, m, name, func(f *policy.File) error {
		rm, err := spec.ParseRemoval(m.Reporter, f, targets, flags)
		if err == nil {
			notes, err = rm.From(name, f)
		}
		return err
	})
	if c.Policy != nil {
		m.Notes(notes...)
	}
	return c, err
}

// Offline empties a VM's allowlist and ends learning. The lock and deny rules stay.
func Offline(ctx context.Context, m *vm.Manager, name string) (Change, error) {
	return dropAllowlist(ctx, m, name, (*policy.File).SetOffline)
}

// Open drops a VM's allowlist and ends learning. The lock and deny rules stay.
func Open(ctx context.Context, m *vm.Manager, name string) (Change, error) {
	return dropAllowlist(ctx, m, name, (*policy.File).SetOpen)
}

// dropAllowlist makes a change that loses a VM's grants, and says how to get them back.
func dropAllowlist(ctx context.Context, m *vm.Manager, name string, drop func(*policy.File)) (Change, error) {
	var kept string
	c, err := change(ctx, m, name, func(f *policy.File) (err error) {
		after := *f
		if drop(&after); after.Digest() == f.Digest() && !spec.LeftOpen(f) {
			return nil
		}
		if len(spec.Grants(f)) > 0 {
			kept, err = keepCopy(m, name)
		}
		*f = after
		return err
	})
	if c.Policy != nil && kept != "" {
		m.Note("to put the rules back: %s %s", spec.NetworkCommand("apply", name), ui.Quote(kept))
	}
	return c, err
}

// Lock takes every way to root from a VM's user.
func Lock(ctx context.Context, m *vm.Manager, name string) (Change, error) {
	if v, err := m.Find(ctx, name); err == nil && v.Gateway {
		return Change{}, ui.Conflict("a VM behind the gateway can't be locked").Hint(spec.NoLockHint)
	}
	return change(ctx, m, name, func(f *policy.File) error {
		f.SetLocked(true)
		return nil
	})
}

// Unlock gives a VM's user sudo and Docker back.
func Unlock(ctx context.Context, m *vm.Manager, name string) (Change, error) {
	return change(ctx, m, name, func(f *policy.File) error {
		f.SetLocked(false)
		return nil
	})
}
