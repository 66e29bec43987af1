package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

func (a *App) networkLsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "ls [NAME]",
		Aliases:           []string{"list"},
		Short:             "Show the mode, the lock and the rules of a VM, or of all",
		Example:           "  limabean network ls agent\n  limabean network ls --json",
		SuggestFor:        []string{"status", "show"},
		Args:              Takes(1),
		ValidArgsFunction: a.CompleteVM,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if len(args) == 0 {
				return a.listNetworks(ctx, m, asJSON)
			}
			n, err := network.Get(ctx, m, args[0])
			switch {
			case err != nil:
				return err
			case asJSON:
				err = a.PrintJSON(n)
			default:
				err = a.printNetworks(n)
			}
			if err == nil && n.File == nil {
				return ExitCode(ExitFailure)
			}
			return err
		}),
	}
	JSONFlag(cmd, &asJSON)
	return cmd
}

func (a *App) listNetworks(ctx context.Context, m *vm.Manager, asJSON bool) error {
	networks, err := network.List(ctx, m)
	switch {
	case err != nil:
		return err
	case asJSON:
		return a.PrintJSON(networks)
	case len(networks) == 0:
		a.Say(noVMs)
	}
	return a.printNetworks(networks...)
}

func (a *App) printNetworks(networks ...network.Network) (err error) {
	for i, n := range networks {
		var text strings.Builder
		if i > 0 {
			text.WriteString("\n")
		}
		fmt.Fprintf(&text, "%s: %s\n", n.Name, n.Summary)
		if n.Mode != "" {
			fmt.Fprintf(&text, "  mode: %s\n  lock: %s\n  file: %s\n", modeText(n), lockText(n), n.PolicyFile)
		}
		writeRules(&text, n.Rules)
		for _, s := range n.Secrets {
			fmt.Fprintf(&text, "  secret %s: for %s from %s\n", s.Name, s.HostList(), s.Source)
		}
		if n.OtherCredentials {
			text.WriteString("  the secrets' hosts also take other credentials\n")
		}
		_, printErr := fmt.Fprint(a.Out, ui.Printable(text.String()))
		err = errors.Join(err, printErr)
		for _, warning := range n.Warnings {
			a.Note("%s", warning)
		}
		if n.Error != "" {
			a.noteState(n.Name, n.State)
		} else if n.GuestError != "" {
			a.Note("%s enforces its policy, but reports: %s", n.Name, n.GuestError)
		}
	}
	return err
}

// noteState prints a state's error.
func (a *App) noteState(name string, s network.State) {
	text := name + ": " + s.Error
	if s.File != nil && s.Status.Mode != "" {
		text = "the policy file may not be in force in " + text
	}
	a.Note("%s", strings.TrimSpace(text+"\n"+s.Hint))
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
	if *n.Locked {
		text, agrees = "on", api.LockHeld
	}
	if n.Lock != "" && n.Lock != agrees {
		text += fmt.Sprintf(", but the guest reports %q", n.Lock)
	}
	return text
}

// writeRules lists rules in their order, but with each whole preset's under its name.
func writeRules(w io.Writer, rules []network.Rule) {
	presets := map[string][]string{}
	for _, r := range rules {
		if r.Preset != "" {
			presets[r.Action+" "+r.Preset] = append(presets[r.Action+" "+r.Preset], ruleText(r))
		}
	}
	for _, r := range rules {
		if r.Preset == "" {
			fmt.Fprintf(w, "  %s\n", ruleText(r))
		} else if lines := presets[r.Action+" "+r.Preset]; lines != nil {
			fmt.Fprintf(w, "  preset %s:\n    %s\n", r.Preset, strings.Join(lines, "\n    "))
			delete(presets, r.Action+" "+r.Preset)
		}
	}
}

func ruleText(r network.Rule) string {
	text := r.Action + " " + r.Target
	if r.Public {
		text += " public"
	}
	switch {
	case r.Until.IsZero():
		return text
	case r.Expired:
		return fmt.Sprintf("%s until %s (ended)", text, r.Until.Format(time.RFC3339))
	}
	return fmt.Sprintf("%s until %s (%s left)", text, r.Until.Format(time.RFC3339), time.Until(r.Until).Round(time.Second))
}
