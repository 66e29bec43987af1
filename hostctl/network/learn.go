package network

import (
	"context"
	"fmt"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// Learn opens a VM's network and records what it uses. Its allow rules wait,
// and its lock and deny rules stay.
func Learn(ctx context.Context, m *vm.Manager, name string) (Change, error) {
	return change(ctx, m, name, func(f *policy.File) error {
		f.SetLearning(true)
		return nil
	})
}

// FinishOptions say how learning ends.
type FinishOptions struct {
	// Exact keeps names as they were looked up, not as registered domains.
	Exact bool
	// DryRun changes nothing.
	DryRun bool
}

// FinishLearning adds what a running VM has used to its allow rules and puts
// them in force. It fails if there would be none, and with ErrConflict if the
// VM isn't learning. After a dry run the Change is zero.
func FinishLearning(ctx context.Context, m *vm.Manager, name string, o FinishOptions) (learn.Proposal, Change, error) {
	f, learned, err := learned(ctx, m, name)
	if err != nil {
		return learn.Proposal{}, Change{}, err
	}
	def, _ := m.Store.Load(name) // A VM without a definition has no gateway.
	options := learn.Options{Now: time.Now(), Gateway: def != nil && def.Gateway, Exact: o.Exact}
	var proposal learn.Proposal
	finish := func(f *policy.File) error {
		if f.Mode() != policy.Learning {
			return errNotLearning(name)
		}
		var err error
		if proposal, err = learn.Propose(learned, f, options); err != nil {
			return err
		}
		if len(spec.Grants(proposal.File)) == 0 {
			return ui.Failure("%s has looked up nothing to allow, so it is still learning", name).
				Hint("do the work in the VM first, or name what it needs: limabean network allow %s DOMAIN", name)
		}
		*f = *proposal.File
		return nil
	}
	var c Change
	if o.DryRun {
		err = finish(f)
	} else {
		c, err = change(ctx, m, name, finish)
	}
	m.Notes(proposal.Notes()...)
	return proposal, c, err
}

// learned returns a learning VM's policy and what its guest has recorded.
func learned(ctx context.Context, m *vm.Manager, name string) (*policy.File, []api.Learned, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	f, err := m.Policy(v.Name)
	if err != nil {
		return nil, nil, err
	}
	if f.Mode() != policy.Learning {
		return nil, nil, errNotLearning(name)
	}
	// An unfinished VM has so far only been provisioned, which isn't to be learned.
	if err := v.Usable(); err != nil {
		return nil, nil, fmt.Errorf("can't read what was learned: %w", err)
	}
	c, err := m.Client(v)
	if err != nil {
		return nil, nil, err
	}
	learned, err := c.Learned(ctx)
	return f, learned, vm.GuestError(name, err)
}

func errNotLearning(name string) error {
	return ui.Conflict("%s isn't learning", name).Hint("begin with: limabean network learn %s", name)
}
