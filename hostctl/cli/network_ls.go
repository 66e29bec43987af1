package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/network"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/spf13/cobra"
)

func (a *app) networkLsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "ls [NAME]",
		Aliases:           []string{"list"},
		Short:             "Show the mode, the lock and the rules of a VM, or of all",
		Example:           "  limabean network ls agent\n  limabean network ls --json",
		SuggestFor:        []string{"status", "show"},
		Args:              takes(1),
		ValidArgsFunction: a.completeVM,
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if len(args) == 0 {
				return a.listNetworks(ctx, m, asJSON)
			}
			n, err := network.Get(ctx, m, args[0])
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.printJSON(n)
			}
			return a.printNetworks(n)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) listNetworks(ctx context.Context, m *vm.Manager, asJSON bool) error {
	networks, err := network.List(ctx, m)
	switch {
	case err != nil:
		return err
	case asJSON:
		return a.printJSON(networks)
	case len(networks) == 0:
		a.say(noVMs)
	}
	return a.printNetworks(networks...)
}

func (a *app) printNetworks(networks ...network.Network) (err error) {
	for i, n := range networks {
		var text strings.Builder
		if i > 0 {
			text.WriteString("\n")
		}
		fmt.Fprintf(&text, "%s: %s\n", n.Name, n.Summary)
		if n.Mode != "" {
			fmt.Fprintf(&text, "  mode: %s\n  lock: %s\n  file: %s\n", modeText(n), lockText(n), n.PolicyFile)
		}
		for _, r := range n.Rules {
			fmt.Fprintf(&text, "  %s\n", ruleText(r))
		}
		for _, s := range n.Secrets {
			fmt.Fprintf(&text, "  secret %s: %s\n", s.Name, words.Text(s))
		}
		if n.OtherCredentials {
			text.WriteString("  the secrets' hosts also take other credentials\n")
		}
		_, printErr := fmt.Fprint(a.out, report.Printable(text.String()))
		err = errors.Join(err, printErr)
		if n.Error != "" && n.Mode != "" {
			a.note(fmt.Sprintf("this may not be in force in %s: %s", n.Name, n.Error))
		} else if n.Error != "" {
			a.note(n.Error)
		} else if n.GuestError != "" {
			a.note(words.Text(vm.GuestReports{VM: n.Name, Error: n.GuestError}))
		}
	}
	return err
}

func modeText(n network.Network) string {
	switch {
	case n.Offline:
		return "offline"
	case n.Mode == policy.Learning:
		return "learning (the network is open, and allow rules wait)"
	}
	return string(n.Mode)
}

// lockText gives the lock as asked, and the guest's report where that differs.
func lockText(n network.Network) string {
	if n.Gateway {
		return "none; the gateway holds against root"
	}
	text, agrees := "off", api.LockOff
	if n.Locked {
		text, agrees = "on", api.LockHeld
	}
	if n.Lock != "" && n.Lock != agrees {
		text += fmt.Sprintf(", but the guest reports %q", n.Lock)
	}
	return text
}

func ruleText(r network.Rule) string {
	text := r.Action + " " + r.Target
	switch {
	case r.Until.IsZero():
		return text
	case r.Expired:
		return fmt.Sprintf("%s until %s (ended)", text, r.Until.Format(time.RFC3339))
	}
	return fmt.Sprintf("%s until %s (%s left)", text, r.Until.Format(time.RFC3339), time.Until(r.Until).Round(time.Second))
}
