package network

import (
	"cmp"
	"context"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

// Apply replaces the named VM's policy with the one that next returns. That is given
// the VM under its present policy, which is nil if the file can't be read. It may
// ask a person, and its error changes nothing.
func Apply(ctx context.Context, m *vm.Manager, name string, next func(have spec.Spec) (*policy.File, error)) (Change, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return Change{}, err
	}
	have, err := m.Policy(name)
	if err != nil {
		m.Note("the present policy can't be read, so all of the new one is listed, and the lock stays only if that has it: %s", err)
	}
	want, err := next(v.Under(have))
	if err != nil {
		return Change{}, err
	}
	var kept string
	after, err := m.ReplacePolicy(ctx, v, func(now *policy.File, _ error) (_ *policy.File, err error) {
		switch {
		case now == nil && have == nil:
			kept, err = keepCopy(m, name)
		case now == nil || have == nil || now.Digest() != have.Digest():
			err = vm.ErrPolicyChanged
		}
		return v.Under(want).Policy, err
	})
	if err != nil {
		return Change{}, err
	}
	if kept != "" {
		m.Note("the old file is kept as %s", kept)
	}
	c, err := enforce(ctx, m, v, cmp.Or(have, policy.New()), after)
	c.Changed = c.Changed || have == nil
	return c, err
}
