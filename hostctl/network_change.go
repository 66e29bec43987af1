package hostctl

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
)

// Change is what an edit did to a VM's policy. An operation that saved the file
// but couldn't confirm it with the guest returns its Change with the error.
type Change struct {
	Name string
	// Policy is the file as saved; nil if nothing was.
	Policy *policy.File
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
func (h *Host) change(ctx context.Context, name string, edit func(*policy.File) error) (Change, error) {
	vm, err := h.Find(ctx, name)
	if err != nil {
		return Change{}, err
	}
	var before policy.File
	after, err := h.editPolicy(ctx, vm, func(f *policy.File) error {
		before = *f
		return edit(f)
	})
	if err != nil {
		return Change{}, err
	}
	c := Change{Name: name, Policy: after, Changed: before.Digest() != after.Digest(), before: &before}
	c.Added, c.Removed = diffRules(before.Rules(), after.Rules())
	for _, w := range newWarnings(&before, after) {
		h.note("%s", w)
	}
	h.progress("Waiting for %s to confirm", name)
	c.Applied, err = h.enforce(ctx, vm)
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

// NetworkCommand returns the shell command "limabean network VERB VM TARGET...".
func NetworkCommand(verb, vm string, targets ...policy.Target) string {
	words := []string{"limabean network", verb, Quote(vm)}
	for _, t := range targets {
		if strings.HasPrefix(t.String(), "-") && !slices.Contains(words, "--") {
			words = append(words, "--")
		}
		words = append(words, Quote(t.String()))
	}
	return strings.Join(words, " ")
}

// Open drops a VM's allowlist and ends learning. The lock and deny rules stay.
func (h *Host) Open(ctx context.Context, name string) (Change, error) {
	return h.change(ctx, name, func(f *policy.File) error {
		if f.Mode() != policy.Open {
			f.SetOpen()
		}
		return nil
	})
}

// Lock takes every way to root from a VM's user.
func (h *Host) Lock(ctx context.Context, name string) (Change, error) {
	c, err := h.change(ctx, name, func(f *policy.File) error {
		f.SetLocked(true)
		return nil
	})
	if c.Changed && c.Applied {
		h.note("root processes started before the lock live on until %[1]s restarts: limabean stop %[1]s && limabean up %[1]s", name)
	}
	return c, err
}

// Unlock gives a VM's user sudo and Docker back.
func (h *Host) Unlock(ctx context.Context, name string) (Change, error) {
	c, err := h.change(ctx, name, func(f *policy.File) error {
		f.SetLocked(false)
		return nil
	})
	if c.Changed && c.Applied {
		h.note("sudo works again now, and Docker by the next start of %s", name)
	}
	return c, err
}
