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

// wasOpen ends the comment on the `learn` line of a VM that was open before. Nothing else in the file would tell.
const wasOpen = "when the network was open"

// Learn opens a VM's network and records what it uses. Its allow rules wait,
// and its lock and deny rules stay.
func Learn(ctx context.Context, m *vm.Manager, name string) (Change, error) {
	return change(ctx, m, name, func(f *policy.File) error {
		if f.Mode() == policy.Learning {
			return nil
		}
		var remark string
		if f.Mode() == policy.Open && !spec.LeftOpen(f) {
			remark = wasOpen
		}
		f.BeginLearning(time.Now(), remark)
		return nil
	})
}

// CancelLearning ends learning and adds nothing, so that the VM is as it was before.
// One that began by learning is offline.
func CancelLearning(ctx context.Context, m *vm.Manager, name string) (Change, error) {
	return change(ctx, m, name, func(f *policy.File) error {
		if f.Mode() != policy.Learning {
			return errNotLearning(name)
		}
		open := f.LearningRemark() == wasOpen
		if f.SetLearning(false); open && f.Offline() {
			f.SetOpen()
		}
		return nil
	})
}

// FinishLearning adds what a running VM has used to its rules and puts them in
// force. It fails if there would be none, and with ErrConflict if the VM isn't
// learning. A dry run changes nothing, and its Change is zero.
func FinishLearning(ctx context.Context, m *vm.Manager, name string, o learn.Options, dryRun bool) (proposal learn.Proposal, c Change, err error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return proposal, c, err
	}
	if o.Now, o.Gateway = time.Now(), v.Gateway; o.Read && !v.Gateway {
		return proposal, c, ui.Conflict("--read needs the gateway, and %s has none", name).
			Hint("leave it out; or convert the VM, and learn again: limabean rebuild %s --keep-disk --gateway", name)
	}
	f, learned, err := learned(ctx, m, v)
	if err != nil {
		return proposal, c, err
	}
	finish := func(f *policy.File) (err error) {
		if f.Mode() != policy.Learning {
			return errNotLearning(name)
		}
		if proposal, err = learn.Propose(learned, f, o); err != nil {
			return err
		}
		if len(spec.Grants(proposal.File)) == 0 {
			m.Notes(proposal.Notes()...)
			return ui.Failure("%s has looked up nothing to allow, so it is still learning", name).
				Hint("do the work in the VM first, or name what it needs: limabean network allow %s DOMAIN\nto stop learning: limabean network learn %[1]s --cancel", name)
		}
		*f = *proposal.File
		return nil
	}
	if dryRun {
		err = finish(f)
	} else {
		c, err = changeVM(ctx, m, v, finish)
	}
	return proposal, c, err
}

// learned returns a learning VM's policy and what its service has recorded.
func learned(ctx context.Context, m *vm.Manager, v *vm.VM) (*policy.File, []api.Learned, error) {
	f, err := m.Policy(v.Name)
	if err != nil {
		return nil, nil, err
	}
	if f.Mode() != policy.Learning {
		return nil, nil, errNotLearning(v.Name)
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
	return f, learned, vm.GuestError(v.Name, err)
}

func errNotLearning(name string) error {
	return ui.Conflict("%s isn't learning", name).Hint("begin with: limabean network learn %s", name)
}
