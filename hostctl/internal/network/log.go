package network

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// maxAdvised keeps a suggested command short enough to be read before it is run.
const maxAdvised = 25

// reconnectPolls is how many of the manager's polling intervals pass between
// two attempts to reach a VM again. Each starts a process.
const reconnectPolls = 10

// Log returns a running VM's counts of lookups and blocked connections since it
// started, with advice under its present rules. Their text is safe to print.
func Log(ctx context.Context, m *vm.Manager, name string) ([]api.Entry, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	if v.Status == vm.Stopped {
		return nil, report.Fail(report.ErrConflict, LookBack.About(name), "%s is stopped", name)
	}
	c, err := m.Client(v)
	if err != nil {
		return nil, err
	}
	entries, err := c.Lookups(ctx)
	if err != nil {
		return nil, guestError(name, err)
	}
	m.SyncHistory(ctx, v)
	entries, _ = review(m, name, entries) // Suggest reports a bad policy file.
	return entries, nil
}

// LogSince is Log for the names in use since a time, over restarts. The VM may be stopped.
func LogSince(ctx context.Context, m *vm.Manager, name string, since time.Time) ([]api.Entry, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	entries, _ := review(m, name, learn.Since(m.SyncHistory(ctx, v), since))
	return entries, ctx.Err()
}

// review replaces the guest's advice with that of the host's policy file, or
// with none if that can't be read.
func review(m *vm.Manager, name string, entries []api.Entry) ([]api.Entry, error) {
	f, err := m.Policy(name)
	if err != nil {
		entries = slices.DeleteFunc(slices.Clone(entries), func(e api.Entry) bool { return e.Name == string(learn.ProbeName) })
		for i := range entries {
			entries[i].Advice = api.Advice{}
		}
		return entries, err
	}
	def, _ := m.Store.Load(name) // A VM without a definition has no gateway.
	return learn.NewAdvisor(rules.Compile(f), def != nil && def.Gateway).Review(entries), nil
}

// Follow calls each for every new lookup and blocked connection, until ctx
// ends, each fails or the guest's service goes away.
func Follow(ctx context.Context, m *vm.Manager, name string, each func(api.Event) error) error {
	c, err := clientOf(ctx, m, name)
	if err != nil {
		return err
	}
	return guestError(name, c.Events(ctx, each))
}

// FollowRestarts is Follow that waits for the service to come back, for as long
// as the VM exists.
func FollowRestarts(ctx context.Context, m *vm.Manager, name string, each func(api.Event) error) error {
	c, err := clientOf(ctx, m, name)
	for err == nil {
		if err = c.Events(ctx, each); !errors.Is(err, api.ErrUnavailable) || ctx.Err() != nil {
			break
		}
		m.Note(LogLost.About(name))
		if c, err = awaitService(ctx, m, name); err == nil {
			m.Note(LogResumed.About(name))
		}
	}
	return err
}

// awaitService returns a client once the VM's service answers.
func awaitService(ctx context.Context, m *vm.Manager, name string) (*api.Client, error) {
	for {
		if err := m.Pause(ctx, reconnectPolls); err != nil {
			return nil, err
		}
		c, err := clientOf(ctx, m, name)
		if errors.Is(err, report.ErrNotFound) {
			return nil, err
		}
		if c != nil {
			if _, err := c.Status(ctx); err == nil {
				return c, nil
			}
		}
	}
}

// Suggest returns the rules that would allow those of entries that the VM's
// policy still blocks. Whatever the guest sent, they are valid.
func Suggest(m *vm.Manager, name string, entries []api.Entry) (Suggestion, error) {
	entries, err := review(m, name, entries)
	plan := learn.PlanFor(entries)
	for _, note := range plan.Notes {
		m.Note(note)
	}
	if total := max(len(plan.Names), len(plan.Addresses)); total > maxAdvised {
		m.Note(SuggestionCut{maxAdvised, total})
	}
	for _, list := range []*[]policy.Target{&plan.Names, &plan.Domains, &plan.Addresses} {
		*list = (*list)[:min(len(*list), maxAdvised)]
	}
	return Suggestion{name, plan}, err
}

func clientOf(ctx context.Context, m *vm.Manager, name string) (*api.Client, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	return m.Client(v)
}

// guestError adds advice to the error of a call that the guest didn't answer.
func guestError(name string, err error) error {
	if errors.Is(err, api.ErrUnavailable) && !errors.Is(err, context.Canceled) {
		return report.Fail(nil, Examine.About(name), "%s: %w", name, err)
	}
	return err
}
