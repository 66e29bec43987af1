package hostctl

import (
	"context"
	"errors"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
)

// maxAdvised keeps a suggested command short enough to be read before it is run.
const maxAdvised = 25

// Log returns a running VM's counts of lookups and blocked connections. Their
// text is safe to print.
func (h *Host) Log(ctx context.Context, name string) ([]api.Entry, error) {
	c, err := h.clientOf(ctx, name)
	if err != nil {
		return nil, err
	}
	entries, err := c.Lookups(ctx)
	return entries, guestError(name, err)
}

// Follow calls each for every new lookup and blocked connection, until ctx
// ends, each fails or the guest's service goes away.
func (h *Host) Follow(ctx context.Context, name string, each func(api.Event) error) error {
	c, err := h.clientOf(ctx, name)
	if err != nil {
		return err
	}
	return guestError(name, c.Events(ctx, each))
}

// Suggest returns the command that would allow the names among entries that the
// VM's policy still blocks, or "". Whatever the guest sent, the command holds
// nothing but valid rules.
func (h *Host) Suggest(name string, entries []api.Entry) (string, error) {
	if err := checkName(name); err != nil {
		return "", err
	}
	f, err := h.readPolicy(name)
	if err != nil {
		return "", err
	}
	targets := learn.Suggest(entries, compile(f))
	if len(targets) == 0 {
		return "", nil
	}
	if len(targets) > maxAdvised {
		h.note("the suggested command has only the first %d of %d blocked domains", maxAdvised, len(targets))
		targets = targets[:maxAdvised]
	}
	return NetworkCommand("allow", name, targets...), nil
}

func (h *Host) clientOf(ctx context.Context, name string) (*api.Client, error) {
	vm, err := h.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	return h.client(vm)
}

// guestError adds advice to the error of a call that the guest didn't answer.
func guestError(name string, err error) error {
	if errors.Is(err, api.ErrUnavailable) && !errors.Is(err, context.Canceled) {
		return fail(nil, "look closer with: limabean doctor "+name, "%s: %w", name, err)
	}
	return err
}
