package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/vm"
)

func (a *App) allowCommand() *cobra.Command {
	return a.addCommand(network.Allow, &cobra.Command{
		Use:   "allow NAME X...",
		Short: "Allow domains, addresses or presets",
		Long: `Allow domains with their subdomains, addresses, ranges or presets. A port, or a
range of ports, after any but a preset limits the rule to those. An open or
offline VM gets an allowlist of just these.` + PresetHelp(),
		Example: `  limabean network allow agent example.org npm
  limabean network allow agent db.example.com:5432 203.0.113.0/24:443
  limabean network allow agent huggingface --for 30m`,
		SuggestFor: []string{"add"},
	})
}

func (a *App) denyCommand() *cobra.Command {
	return a.addCommand(network.Deny, &cobra.Command{
		Use:        "deny NAME X...",
		Short:      "Block domains, addresses or presets, whatever allows them",
		Example:    "  limabean network deny agent gist.github.com\n  limabean network deny agent github.com:22 --for 1h",
		SuggestFor: []string{"block"},
	})
}

// addCommand completes cmd as one that adds rules.
func (a *App) addCommand(add func(context.Context, *vm.Manager, string, []string, time.Duration) (network.Change, error), cmd *cobra.Command) *cobra.Command {
	var lifetime time.Duration
	cmd.Args = Takes(Many, ArgVM, argTargets)
	cmd.ValidArgsFunction = a.completeVMThenPresets
	cmd.RunE = a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
		return a.printChange(add(ctx, m, args[0], args[1:], lifetime))
	})
	cmd.Flags().Func("for", "end the rules after this `TIME`, such as 30m or 8h", func(s string) (err error) {
		if lifetime, err = time.ParseDuration(s); err != nil || lifetime <= 0 {
			return errors.New("give a time above 0 in s, m or h, such as 30m or 48h")
		}
		return nil
	})
	return cmd
}

func (a *App) networkRmCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME X...",
		Aliases: []string{"remove"},
		Short:   "Remove rules, and cut the connections they allowed",
		Long: `Remove the allow and deny rules for domains, addresses or presets, and cut the
connections they allowed. The last allow rule can't be removed.`,
		Example:           "  limabean network rm agent python\n  limabean network rm agent example.org",
		Args:              Takes(Many, ArgVM, argTargets),
		ValidArgsFunction: a.completeVMThenRules,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			return a.printChange(network.Remove(ctx, m, args[0], args[1:]))
		}),
	}
}

// printChange lists the rules that came and went, also if they were saved but
// not confirmed, and passes err on.
func (a *App) printChange(c network.Change, err error) error {
	a.EndProgress()
	var rows [][]string
	for _, r := range c.Removed {
		rows = append(rows, []string{"removed " + r.String()})
	}
	for _, r := range c.Added {
		rows = append(rows, []string{"added " + r.String()})
	}
	if printErr := a.PrintTable(rows); err == nil {
		err = printErr
	}
	return a.printOutcome(c, err)
}

// printOutcome says where a change has left the VM, and passes err on.
func (a *App) printOutcome(c network.Change, err error) error {
	if c.Policy != nil {
		a.warnIfLockedOpen(c.Name, c.Policy.Mode(), c.Policy.Locked() && !c.Gateway)
	}
	if err != nil {
		return err
	}
	state := "in force"
	if !c.Applied {
		state = "applies at the next start"
	}
	if !c.Changed {
		state = "no change; " + state
	}
	a.Say("%s: %s (%s)", c.Name, c.Summary, state)
	return nil
}
