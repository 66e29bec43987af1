package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

const (
	// lookupWait bounds all the lookups before one question. A name that isn't answered by then stays public.
	lookupWait  = 3 * time.Second
	lookupsOnce = 32
)

// Private looks up the names of those rules that end in `public`. For each that
// has a private address, it returns the change that would open that address.
// A lookup tells the name's owner something, so a person must have approved the rules.
func (a *App) Private(ctx context.Context, rules []policy.Rule) spec.Changes {
	ctx, cancel := context.WithTimeout(ctx, lookupWait)
	defer cancel()
	found := make(spec.Changes, len(rules))
	var lookups errgroup.Group
	lookups.SetLimit(lookupsOnce)
	for i, r := range rules {
		if a.Resolver == nil || !r.Public || r.IsPattern() || ctx.Err() != nil {
			continue
		}
		lookups.Go(func() error {
			// The dot keeps the search domains out. A name that doesn't resolve has nothing to open.
			addrs, _ := a.Resolver.LookupNetIP(ctx, "ip", string(r.Name)+".")
			if at := slices.IndexFunc(addrs, policy.IsPrivate); at >= 0 {
				r.Public = false
				found[i] = spec.Change{Key: r.Verb(), Value: r.Subject(), Rules: []policy.Rule{r},
					Warnings: []string{string(r.Name) + " is " + addrs[at].Unmap().String() + ", on a private network"}}
			}
			return nil
		})
	}
	_ = lookups.Wait() // None fails.
	return slices.DeleteFunc(found, func(c spec.Change) bool { return c.Rules == nil })
}

// askPrivate follows a person's yes to changes. It asks once more about the new
// names that have private addresses, and returns the rules that open those.
func (a *App) askPrivate(ctx context.Context, approved spec.Changes) ([]policy.Rule, error) {
	private := a.Private(ctx, approved.Granted())
	if len(private) == 0 {
		return nil, nil
	}
	a.Say("some of those names lead into a private network, which stays shut unless you open it:\n%s", private)
	err := a.Confirm(ctx, "Let these names reach private addresses, now and if they change?")
	if errors.Is(err, ui.ErrDeclined) {
		a.Say("those names will reach only public addresses")
		return nil, nil
	}
	return private.Granted(), err
}
