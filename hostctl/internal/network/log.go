package network

import (
	"context"
	"errors"
	"slices"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
)

// maxAdvised keeps a suggested command short enough to be read before it is run.
const maxAdvised = 25

// Log returns a running VM's counts of lookups and blocked connections. Their
// text is safe to print. It leaves out doctor's probe, which older guests list.
func Log(ctx context.Context, m *vm.Manager, name string) ([]api.Entry, error) {
	c, err := clientOf(ctx, m, name)
	if err != nil {
		return nil, err
	}
	entries, err := c.Lookups(ctx)
	return slices.DeleteFunc(entries, func(e api.Entry) bool { return e.Name == string(learn.ProbeName) }), guestError(name, err)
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

// Suggest returns the rules that would allow the names among entries that the
// VM's policy still blocks. Whatever the guest sent, they are valid.
func Suggest(m *vm.Manager, name string, entries []api.Entry) (Suggestion, error) {
	f, err := m.Policy(name)
	if err != nil {
		return Suggestion{}, err
	}
	targets := learn.Suggest(entries, rules.Compile(f))
	if len(targets) > maxAdvised {
		m.Note(SuggestionCut{maxAdvised, len(targets)})
		targets = targets[:maxAdvised]
	}
	return Suggestion{name, targets}, nil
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
