package network

import (
	"context"

	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/policy"
)

// Apply makes want the named VM's policy. It first gives the difference to
// review, whose error changes nothing.
func Apply(ctx context.Context, m *vm.Manager, name string, want *policy.File, review func(rules.Changes) error) (Change, error) {
	if _, err := m.Find(ctx, name); err != nil {
		return Change{}, err
	}
	have, err := m.Policy(name)
	if err != nil {
		return Change{}, err
	}
	if err := review(rules.Compare(have, want)); err != nil {
		return Change{}, err
	}
	c, err := change(ctx, m, name, rules.Swap(have, want))
	if c.Applied && !c.Gateway && want.Locked() && !have.Locked() {
		m.Note(RootLivesOn.About(name))
	}
	return c, err
}
