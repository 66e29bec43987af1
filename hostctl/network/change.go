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
	// Policy is the file as saved; nil if nothing was.
	Policy *policy.File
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

	before *policy.File
}

// change edits the named VM's policy and waits for its guest to enforce it.
func change(ctx context.Context, m *vm.Manager, name string, edit func(*policy.File) error) (Change, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return Change{}, err
	}
	var before policy.File
	after, err := m.EditPolicy(ctx, v, func(f *policy.File) error {
		before = *f
		return edit(f)
	})
	if err != nil {
		return Change{}, err
	}
	c := Change{Name: name, Policy: after, Summary: v.Under(after).Summary(), Gateway: v.Gateway, Changed: before.Digest() != after.Digest(), before: &before}
	c.Added, c.Removed = diffRules(before.Rules(), after.Rules())
	m.Notes(newWarnings(&before, after)...)
	m.Progress("Waiting for %s to confirm", name)
	c.Applied, err = m.Enforce(ctx, v)
	switch was, is := v.Under(&before).Locked(), v.Under(after).Locked(); {
	case c.Applied && is && !was:
		m.Note("root processes started before the lock live on until %s restarts: limabean stop %[1]s && limabean up %[1]s", name)
	case c.Applied && was && !is:
		m.Note("sudo and Docker work again in %s, in open shells too", name)
	}
	return c, err
}

func diffRules(before, after []policy.Rule) (added, removed []policy.Rule) {
	old := make(map[policy.Rule]time.Time, len(before))
	for _, r := range before {
		old[timeless(r)] = r.Until
	}
	for _, r := range after {
		if until, ok := old[timeless(r)]; !ok || !until.Equal(r.Until) {
			added = append(added, r)
		}
		delete(old, timeless(r))
	}
	return added, slices.DeleteFunc(before, func(r policy.Rule) bool {
		_, gone := old[timeless(r)]
		return !gone
	})
}

func timeless(r policy.Rule) policy.Rule { return policy.Rule{Deny: r.Deny, Target: r.Target} }

// newWarnings returns the warnings about deny rules that the edit brought on.
// Those about allow rules were given when their arguments were read.
func newWarnings(before, after *policy.File) []string {
	known := map[string]bool{}
	for _, w := range before.Warnings() {
		known[w] = true
	}
	denies := *after
	denies.Remove(func(r policy.Rule) bool { return !r.Deny })
	return slices.DeleteFunc(denies.Warnings(), func(w string) bool { return known[w] })
}

// Allow adds allow rules for domains, addresses, presets and URLs, which end
// after lifetime unless that is 0. An open or offline VM gets an allowlist of just those.
func Allow(ctx context.Context, m *vm.Manager, name string, args []string, lifetime time.Duration) (Change, error) {
	return addRules(ctx, m, name, args, false, lifetime)
}

// Deny is Allow for deny rules, which beat every allow rule.
func Deny(ctx context.Context, m *vm.Manager, name string, args []string, lifetime time.Duration) (Change, error) {
	return addRules(ctx, m, name, args, true, lifetime)
}

func addRules(ctx context.Context, m *vm.Manager, name string, args []string, deny bool, lifetime time.Duration) (Change, error) {
	list, err := spec.ParseNew(m.Reporter, args, deny)
	if err != nil {
		return Change{}, err
	}
	if lifetime < 0 {
		return Change{}, ui.Usage("a rule can't last for %s", lifetime)
	}
	c, err := change(ctx, m, name, func(f *policy.File) error { return list.Add(f, deny, lifetime) })
	if c.Policy != nil {
		m.Notes(list.Surprises(name, c.before, c.Policy, deny, lifetime > 0)...)
	}
	return c, err
}

// AllowTarget adds the allow rule for t and nothing else: every deny rule stays.
func AllowTarget(ctx context.Context, m *vm.Manager, name string, t policy.Target, lifetime time.Duration) (Change, error) {
	return change(ctx, m, name, func(f *policy.File) error { return f.Add(spec.NewRule(t, false, lifetime)) })
}

// Remove removes rules, as [spec.List.Remove] does.
func Remove(ctx context.Context, m *vm.Manager, name string, args []string) (Change, error) {
	list, err := spec.ParseList(args)
	if err != nil {
		return Change{}, err
	}
	list.Explain(m.Reporter, false)
	var notes []string
	c, err := change(ctx, m, name, func(f *policy.File) (err error) {
		notes, err = list.Remove(name, f)
		return err
	})
	if c.Policy != nil {
		m.Notes(notes...)
	}
	return c, err
}

// Open drops a VM's allowlist and ends learning. The lock and deny rules stay.
func Open(ctx context.Context, m *vm.Manager, name string) (Change, error) {
	return change(ctx, m, name, func(f *policy.File) error {
		if f.Mode() != policy.Open {
			f.SetOpen()
		}
		return nil
	})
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
