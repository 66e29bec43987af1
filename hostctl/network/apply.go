package network

import (
	"context"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

// Apply replaces the named VM's policy with the one that next returns. That is
// given the VM under its present policy, and may ask a person; its error changes nothing.
func Apply(ctx context.Context, m *vm.Manager, name string, next func(have spec.Spec) (*policy.File, error)) (Change, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return Change{}, err
	}
	have, err := m.Policy(name)
	if err != nil {
		return Change{}, err
	}
	want, err := next(v.Under(have))
	if err != nil {
		return Change{}, err
	}
	return changeVM(ctx, m, v, func(f *policy.File) error {
		if f.Digest() != have.Digest() {
			return vm.ErrPolicyChanged
		}
		*f = *v.Under(want).Policy
		return nil
	})
}
