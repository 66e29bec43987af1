package network

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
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
		return nil, ui.Conflict("%s is stopped", name).
			Hint("read its earlier log with: limabean network log %s --since 24h\nor start it with: limabean up %[1]s", name)
	}
	c, err := m.Client(v)
	if err != nil {
		return nil, err
	}
	entries, err := c.Lookups(ctx)
	if err != nil {
		return nil, vm.GuestError(name, err)
	}
	m.SyncHistory(ctx, v)
	entries, _ = review(m, name, entries) // Suggest reports a bad policy file.
	return entries, nil
}

// LatestOf is Log for only the n latest blocks and the n latest other rows,
// which is quick however long the log is.
func LatestOf(ctx context.Context, m *vm.Manager, v *vm.VM, n int) ([]api.Entry, error) {
	c, err := m.Client(v)
	if err != nil {
		return nil, err
	}
	entries, err := c.Latest(ctx, n)
	if err != nil {
		return nil, vm.GuestError(v.Name, err)
	}
	return review(m, v.Name, entries)
}

// LogSince is Log for the names in use since a time, over restarts. The VM may be stopped.
func LogSince(ctx context.Context, m *vm.Manager, v *vm.VM, since time.Time) ([]api.Entry, error) {
	entries, _ := review(m, v.Name, learn.Since(m.SyncHistory(ctx, v), since))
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
	return learn.NewAdvisor(spec.Compile(f), def != nil && def.Gateway).Review(entries), nil
}

// Follow calls each for every new lookup and blocked connection, until ctx ends or
// each fails. It waits for the service to come back, for as long as the VM exists.
func Follow(ctx context.Context, m *vm.Manager, name string, each func(api.Event) error) error {
	c, err := clientOf(ctx, m, name)
	for err == nil {
		if err = c.Events(ctx, each); !errors.Is(err, api.ErrUnavailable) || ctx.Err() != nil {
			break
		}
		m.Note("the network service of %s has gone away; waiting for it to come back", name)
		if c, err = awaitService(ctx, m, name); err == nil {
			m.Note("following %s again; for what came in between, see: limabean network log %[1]s", name)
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
		if errors.Is(err, ui.ErrNotFound) {
			return nil, err
		}
		if c != nil {
			if _, err := c.Status(ctx); err == nil {
				return c, nil
			}
		}
	}
}

// Suggestion is the rules that would allow what a VM was refused.
type Suggestion struct {
	VM string
	learn.Plan
}

// Command returns the command that allows the blocked names, or "" if there are none.
func (s Suggestion) Command() string { return s.CommandFor(s.Names) }

// CommandFor returns the command that adds one of the plan's lists, or "" if that is empty.
func (s Suggestion) CommandFor(offers []learn.Offer) string {
	if len(offers) == 0 {
		return ""
	}
	return spec.NetworkCommand("allow", s.VM) + " " + learn.Args(offers...)
}

// Suggest returns the rules that would allow those of entries that the VM's
// policy still blocks. Whatever the guest sent, they are valid.
func Suggest(m *vm.Manager, name string, entries []api.Entry) (Suggestion, error) {
	entries, err := review(m, name, entries)
	plan := learn.PlanFor(entries)
	for _, note := range plan.Notes {
		m.Note("%s", note)
	}
	if total := max(len(plan.Names), len(plan.Addresses)); total > maxAdvised {
		m.Note("the suggested command has only the first %d of %d blocked domains", maxAdvised, total)
	}
	for _, list := range []*[]learn.Offer{&plan.Names, &plan.Domains, &plan.Presets, &plan.Addresses} {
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
