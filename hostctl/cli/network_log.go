package cli

import (
	"context"
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/network"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/spf13/cobra"
)

type logOptions struct {
	blocked, follow, asJSON bool
}

func (a *app) logCommand() *cobra.Command {
	var o logOptions
	cmd := &cobra.Command{
		Use:     "log NAME",
		Aliases: []string{"logs"},
		Short:   "Show what a VM looked up, and what was blocked",
		Long:    "Show the names that a VM has looked up since it started, and its blocked connections.",
		Example: `  limabean network log agent
  limabean network log agent --blocked
  limabean network log agent --blocked --follow`,
		Args:              takes(1, argVM),
		ValidArgsFunction: a.completeVM,
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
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
	cmd.Flags().BoolVarP(&o.follow, "follow", "f", false, "go on to show each new lookup, until interrupted")
	jsonFlag(cmd, &o.asJSON)
	return cmd
}

func (a *app) printLog(ctx context.Context, m *vm.Manager, name string, o logOptions) error {
	entries, err := network.Log(ctx, m, name)
	if err != nil {
		return err
	}
	nothing := "%s has looked up nothing since it started"
	if o.blocked {
		entries, nothing = learn.Blocked(entries), "nothing was blocked since %s started"
	}
	switch {
	case o.asJSON:
		return a.printJSON(entries)
	case len(entries) == 0:
		a.say(nothing, name)
		return nil
	}
	if err := learn.WriteTable(a.out, entries); err != nil {
		return err
	}
	if !o.blocked {
		// Nobody would guess that an allowed domain's subdomain needs its own rule.
		entries = slices.DeleteFunc(entries, func(e api.Entry) bool { return e.Reason != policy.PrivateAddress })
	}
	return a.suggest(m, name, entries)
}

func (a *app) suggest(m *vm.Manager, name string, blocked []api.Entry) error {
	if len(blocked) == 0 {
		return nil
	}
	s, err := network.Suggest(m, name, blocked)
	if command := words.Text(s); command != "" {
		a.say("to allow the blocked names, if you trust them:\n%s", command)
	}
	if slices.ContainsFunc(blocked, isAddress) {
		a.say("a connection that gave no name needs a rule for its address:\n%s ADDRESS:PORT", words.NetworkCommand("allow", name))
	}
	return err
}

func isAddress(e api.Entry) bool {
	_, err := netip.ParseAddrPort(e.Name)
	return err == nil
}

func (a *app) followLog(ctx context.Context, m *vm.Manager, name string, o logOptions) error {
	enc := json.NewEncoder(a.out)
	var missed uint64
	err := network.Follow(ctx, m, name, func(e api.Event) error {
		// Events that were missed may have been blocks, so their count is carried on.
		if missed += e.Missed; o.blocked && e.Verdict != api.Blocked {
			return nil
		}
		e.Missed, missed = missed, 0
		if o.asJSON {
			return enc.Encode(e)
		}
		return learn.WriteEvent(a.out, e)
	})
	if ctx.Err() != nil {
		return nil // an interrupt is how following ends
	}
	return err
}
