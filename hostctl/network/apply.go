package network

import (
	"context"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

// Apply makes want the named VM's policy. It first gives the difference to
// review, whose error changes nothing.
func Apply(ctx context.Context, m *vm.Manager, name string, want *policy.File, review func(spec.Changes) error) (Change, error) {
	if _, err := m.Find(ctx, name); err != nil {
		return Change{}, err
	}
	have, err := m.Policy(name)
	if err != nil {
		return Change{}, err
	}
	if err := review(spec.DiffPolicy(have, want)); err != nil {
		return Change{}, err
	}
	return change(ctx, m, name, func(f *policy.File) error {
		if f.Digest() != have.Digest() {
			return vm.ErrPolicyChanged
		}
		*f = *want
		return nil
	})
}
