package hostctl

import (
	"context"
	"fmt"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// Learn opens a VM's network and records what it uses. Its allow rules wait,
// and its lock and deny rules stay.
func (h *Host) Learn(ctx context.Context, name string) (Change, error) {
	return h.change(ctx, name, func(f *policy.File) error {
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
func (h *Host) FinishLearning(ctx context.Context, name string, o FinishOptions) (learn.Proposal, Change, error) {
	f, learned, err := h.learned(ctx, name)
	if err != nil {
		return learn.Proposal{}, Change{}, err
	}
	var proposal learn.Proposal
	finish := func(f *policy.File) error {
		if f.Mode() != policy.Learning {
			return errNotLearning(name)
		}
		proposal = learn.Propose(learned, compile(f), o.Exact)
		if err := f.Add(proposal.Rules()...); err != nil {
			return err
		}
		if len(liveRules(f, false)) == 0 {
			return fail(nil, "do the work in the VM first, or name what it needs: "+NetworkCommand("allow", name)+" DOMAIN",
				"%s has looked up nothing to allow, so it is still learning", name)
		}
		f.SetLearning(false)
		return nil
	}
	var c Change
	if o.DryRun {
		err = finish(f)
	} else {
		c, err = h.change(ctx, name, finish)
	}
	h.explainProposal(proposal)
	return proposal, c, err
}

// learned returns a learning VM's policy and what its guest has recorded.
func (h *Host) learned(ctx context.Context, name string) (*policy.File, []api.Learned, error) {
	vm, err := h.Find(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	f, err := h.Policy(vm)
	if err != nil {
		return nil, nil, err
	}
	if f.Mode() != policy.Learning {
		return nil, nil, errNotLearning(name)
	}
	// An unfinished VM has so far only been provisioned, which isn't to be learned.
	if err := vm.usable(); err != nil {
		return nil, nil, fmt.Errorf("can't read what was learned: %w", err)
	}
	c, err := h.client(vm)
	if err != nil {
		return nil, nil, err
	}
	learned, err := c.Learned(ctx)
	return f, learned, guestError(name, err)
}

func errNotLearning(name string) error {
	return fail(ErrConflict, "begin with: "+NetworkCommand("learn", name), "%s isn't learning", name)
}

func (h *Host) explainProposal(p learn.Proposal) {
	if p.Incomplete {
		h.note("the VM looked up more names than can be kept apart, so the list may lack some")
	}
	for _, use := range p.Addresses[:min(len(p.Addresses), maxAdvised)] {
		h.note("%s was dialled without a lookup, and will be blocked unless you allow that address", use.Target)
	}
	if more := len(p.Addresses) - maxAdvised; more > 0 {
		h.note("%d more addresses will be blocked too", more)
	}
	for _, use := range p.Domains {
		if args, err := policy.ParseArgs(use.Target.String()); err == nil && len(args.Notes) > 0 {
			h.note("%s", args.Notes[0])
		}
	}
}
