package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

type logOptions struct {
	blocked, follow, secrets, asJSON bool
	since                            time.Duration
	only                             []policy.Target
}

// shows reports whether a row of the log is among those that were asked for.
func (o logOptions) shows(name string, port uint16) bool {
	row := policy.Target{Name: policy.Name(name), Port: port}
	if dest, err := netip.ParseAddrPort(name); err == nil {
		row = policy.Target{Prefix: netip.PrefixFrom(dest.Addr(), dest.Addr().BitLen()), Port: dest.Port()}
	}
	return len(o.only) == 0 || slices.ContainsFunc(o.only, func(t policy.Target) bool {
		return t.Covers(row) || row.Prefix.Addr() == setup.HostAddr && t.Covers(policy.Target{Name: policy.Host, Port: row.Port})
	})
}

func (a *App) logCommand() *cobra.Command {
	var o logOptions
	cmd := &cobra.Command{
		Use:     "log NAME [X...]",
		Aliases: []string{"logs"},
		Short:   "Show what a VM looked up, and what was blocked",
		Long: "Show the names that a VM has looked up since it started, and its blocked connections.\n" +
			"With --since it reaches back over restarts, and works on a stopped VM.\n" +
			"Given domains, addresses or presets, it shows only those.",
		Example: `  limabean network log agent
  limabean network log agent --blocked
  limabean network log agent github.com npm
  limabean network log agent --blocked --follow
  limabean network log agent --blocked --since 12h`,
		Args:              Takes(Many, ArgVM),
		ValidArgsFunction: a.completeVMThenPresets,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			list, err := spec.PolicyFlags{Allow: args[1:]}.List()
			if err != nil {
				return err
			}
			o.only = spec.Targets(list.Rules)
			if o.secrets && (o.blocked || o.follow || o.since > 0 || len(o.only) > 0) {
				return ui.Usage("--secrets goes only with --json")
			} else if o.secrets {
				return a.printUses(ctx, m, args[0], o.asJSON)
			}
			if o.follow && o.asJSON && o.since > 0 {
				return ui.Usage("--follow --json prints only new events").Hint("give --since without --follow")
			}
			// A stream of JSON holds events alone, so that its lines are all alike.
			if !o.follow || !o.asJSON {
				if err := a.printLog(ctx, m, args[0], o); err != nil || !o.follow {
					return err
				}
			}
			return a.followLog(ctx, m, args[0], o)
		}),
	}
	cmd.Flags().BoolVar(&o.blocked, "blocked", false, "show only what was blocked, and the command that would allow it")
	cmd.Flags().BoolVarP(&o.follow, "follow", "f", false, "go on to show each new lookup, across restarts, until interrupted")
	cmd.Flags().Func("since", "show what was used in the last `TIME`, such as 30m, 12h or 7d", durationFlag(&o.since))
	cmd.Flags().BoolVar(&o.secrets, "secrets", false, "show the requests that carried a secret instead")
	JSONFlag(cmd, &o.asJSON)
	return cmd
}

func (a *App) printLog(ctx context.Context, m *vm.Manager, name string, o logOptions) (err error) {
	var entries []api.Entry
	none, noBlocks := "%s has looked up nothing since it started", "nothing was blocked since %s started"
	if o.since > 0 {
		none, noBlocks = "the log of %s has nothing from that time", "the log of %s has no block from that time"
		var v *vm.VM
		if v, err = m.Find(ctx, name); err != nil {
			return err
		}
		entries, err = network.LogSince(ctx, m, v, time.Now().Add(-o.since))
	} else {
		entries, err = network.Log(ctx, m, name)
	}
	if o.blocked {
		entries, none = learn.Blocked(entries), noBlocks
	}
	entries = slices.DeleteFunc(entries, func(e api.Entry) bool { return !o.shows(e.Name, e.Port) })
	switch {
	case err != nil:
		return err
	case o.asJSON:
		return a.PrintJSON(entries)
	case len(entries) == 0:
		text := fmt.Sprintf(none, name)
		if len(o.only) > 0 {
			text += ", of what you named"
		}
		if o.since == 0 && !o.follow {
			text += "\nto look back over restarts, add: --since 24h"
		}
		a.Say("%s", text)
		return nil
	}
	if err := learn.WriteTable(a.Out, entries); err != nil {
		return err
	}
	if !o.blocked {
		// Nobody would guess that an allowed domain's subdomain needs its own rule.
		entries = slices.DeleteFunc(entries, func(e api.Entry) bool { return e.Reason != policy.PrivateAddress })
	}
	return a.Suggest(m, name, entries)
}

// Suggest prints the commands that would allow what a VM was refused.
func (a *App) Suggest(m *vm.Manager, name string, blocked []api.Entry) error {
	if len(blocked) == 0 {
		return nil
	}
	s, err := network.Suggest(m, name, blocked)
	offer := func(what string, offers []learn.Offer) {
		if len(offers) > 0 {
			a.Say("%s:\n%s", what, s.CommandFor(offers))
		}
	}
	offer("to allow the blocked names, if you trust them", s.Names)
	offer("or, to allow their whole domains", s.Domains)
	offer("or, with the presets that also have the hosts used with them", s.Presets)
	offer("a connection that gave no name needs a rule for its address, which skips the check on names", s.Addresses)
	if slices.ContainsFunc(s.Names, func(o learn.Offer) bool { return spec.Verb(o.Verb) == spec.Push }) {
		a.Note("%s", spec.PushWarning)
	}
	// A name that is itself a rule opens its private addresses, which nobody would guess.
	private := slices.DeleteFunc(slices.Clone(blocked), func(e api.Entry) bool { return !e.Private || e.Advice.Allow.Name == "" })
	for _, e := range slices.CompactFunc(private[:min(len(private), maxAnswers)], func(a, b api.Entry) bool { return a.Name == b.Name }) {
		where := "an address"
		if e.PrivateAddress.IsValid() {
			where = e.PrivateAddress.String()
		}
		a.Note("%s leads to %s on a private network, which a rule for that name opens", e.Name, where)
	}
	return err
}

func (a *App) followLog(ctx context.Context, m *vm.Manager, name string, o logOptions) error {
	enc := json.NewEncoder(a.Out)
	var missed uint64
	err := network.Follow(ctx, m, name, func(e api.Event) error {
		// Events that were missed may have been blocks, so their count is carried on.
		if missed += e.Missed; o.blocked && e.Verdict != api.Blocked || !o.shows(e.Name, e.Port) {
			return nil
		}
		e.Missed, missed = missed, 0
		if o.asJSON {
			return enc.Encode(e)
		}
		return learn.WriteEvent(a.Out, e)
	})
	if ctx.Err() != nil {
		return nil // an interrupt is how following ends
	}
	return err
}
