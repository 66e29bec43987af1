package cli

import (
	"context"
	"errors"
	"time"

	"github.com/limabean/limabean/hostctl"
	"github.com/limabean/limabean/policy"
	"github.com/spf13/cobra"
)

func (a *app) networkCommand() *cobra.Command {
	cmd := group(&cobra.Command{
		Use:   "network",
		Short: "See and change what a VM may reach",
		Long: `See and change what a VM may reach.

A change to a running VM succeeds once the guest has it in force. A stopped VM
gets it at its next start.`,
		Example: `  limabean network ls agent
  limabean network allow agent example.org
  limabean network log agent --blocked`,
	})
	cmd.AddCommand(
		a.networkLsCommand(), a.allowCommand(), a.denyCommand(), a.networkRmCommand(), a.checkCommand(),
		a.learnCommand(), a.logCommand(),
		a.switchCommand((*hostctl.Host).Open, &cobra.Command{
			Use:     "open NAME",
			Short:   "Drop the allowlist; the lock and deny rules stay",
			Example: "  limabean network open agent",
		}),
		a.switchCommand((*hostctl.Host).Lock, &cobra.Command{
			Use:     "lock NAME",
			Short:   "Take sudo and Docker from the VM's user, and check connections' names",
			Example: "  limabean network lock agent",
		}),
		a.switchCommand((*hostctl.Host).Unlock, &cobra.Command{
			Use:     "unlock NAME",
			Short:   "Give sudo back now, and Docker by the next start",
			Example: "  limabean network unlock agent",
		}),
	)
	return cmd
}

// switchCommand completes cmd as a change that takes only the VM's name.
func (a *app) switchCommand(change func(*hostctl.Host, context.Context, string) (hostctl.Change, error), cmd *cobra.Command) *cobra.Command {
	cmd.Args = takes(1, argVM)
	cmd.ValidArgsFunction = a.completeVM
	cmd.RunE = a.withHost(func(ctx context.Context, h *hostctl.Host, args []string) error {
		return a.printChange(change(h, ctx, args[0]))
	})
	return cmd
}

func (a *app) allowCommand() *cobra.Command {
	var lifetime time.Duration
	cmd := &cobra.Command{
		Use:   "allow NAME X...",
		Short: "Allow domains, addresses or presets",
		Long: `Allow domains with their subdomains, addresses, ranges or presets. A port after
any but a preset limits the rule to that port. An open or offline VM gets an
allowlist of just these.` + presetHelp(),
		Example: `  limabean network allow agent example.org npm
  limabean network allow agent db.example.com:5432 203.0.113.0/24:443
  limabean network allow agent huggingface --for 30m`,
		SuggestFor:        []string{"add"},
		Args:              takes(many, argVM, argTargets),
		ValidArgsFunction: a.completeVMThenPresets,
		RunE: a.withHost(func(ctx context.Context, h *hostctl.Host, args []string) error {
			return a.printChange(h.Allow(ctx, args[0], args[1:], lifetime))
		}),
	}
	cmd.Flags().Func("for", "end the rules after this `TIME`, such as 30m or 8h", func(s string) (err error) {
		if lifetime, err = time.ParseDuration(s); err != nil || lifetime <= 0 {
			return errors.New("give a time above 0 in s, m or h, such as 30m or 48h")
		}
		return nil
	})
	return cmd
}

func (a *app) denyCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "deny NAME X...",
		Short:             "Block domains, addresses or presets, whatever allows them",
		Example:           "  limabean network deny agent gist.github.com\n  limabean network deny agent github.com:22",
		SuggestFor:        []string{"block"},
		Args:              takes(many, argVM, argTargets),
		ValidArgsFunction: a.completeVMThenPresets,
		RunE: a.withHost(func(ctx context.Context, h *hostctl.Host, args []string) error {
			return a.printChange(h.Deny(ctx, args[0], args[1:]))
		}),
	}
}

func (a *app) networkRmCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME X...",
		Aliases: []string{"remove"},
		Short:   "Remove rules, and cut the connections they allowed",
		Long: `Remove the allow and deny rules for domains, addresses or presets, and cut the
connections they allowed. The last allow rule can't be removed.`,
		Example:           "  limabean network rm agent python\n  limabean network rm agent example.org",
		Args:              takes(many, argVM, argTargets),
		ValidArgsFunction: a.completeVMThenRules,
		RunE: a.withHost(func(ctx context.Context, h *hostctl.Host, args []string) error {
			return a.printChange(h.RemoveRules(ctx, args[0], args[1:]))
		}),
	}
}

// printChange lists the rules that came and went, also if they were saved but
// not confirmed, and passes err on.
func (a *app) printChange(c hostctl.Change, err error) error {
	a.endProgress()
	var rows [][]string
	for _, r := range c.Removed {
		rows = append(rows, []string{"removed " + r.String()})
	}
	for _, r := range c.Added {
		rows = append(rows, []string{"added " + r.String()})
	}
	if printErr := a.printTable(rows); err == nil {
		err = printErr
	}
	return a.printOutcome(c, err)
}

// printOutcome says where a change has left the VM, and passes err on.
func (a *app) printOutcome(c hostctl.Change, err error) error {
	if c.Policy != nil {
		a.warnIfLockedOpen(c.Name, c.Policy.Mode(), c.Policy.Locked())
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
	a.say("%s: %s (%s)", c.Name, hostctl.Describe(c.Policy), state)
	return nil
}

func (a *app) checkCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check NAME X...",
		Short: "Say whether names, addresses or URLs are allowed, and by which rule",
		Long: `Say whether names, addresses or URLs are allowed, and by which rule. It reads the
policy and sends nothing. The exit code is 1 if any is blocked.`,
		Example:           "  limabean network check agent api.github.com 203.0.113.9:443\n  limabean network check agent https://pypi.org/simple/",
		SuggestFor:        []string{"test"},
		Args:              takes(many, argVM, "a name, an address or a URL"),
		ValidArgsFunction: a.completeVMThenPresets,
		RunE: a.withHost(func(ctx context.Context, h *hostctl.Host, args []string) error {
			decisions, err := h.Check(ctx, args[0], args[1:])
			if err != nil {
				return err
			}
			return a.printDecisions(decisions, asJSON)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) printDecisions(decisions []hostctl.Decision, asJSON bool) (err error) {
	var rows [][]string
	var outcome error
	for _, d := range decisions {
		verdict, why := paint(a.out, green, "allowed"), string(d.Reason)
		if !d.Allowed {
			verdict, outcome = paint(a.out, red, "blocked"), exitCode(exitFailure)
		}
		if d.Reason == policy.Listed || d.Reason == policy.Denied {
			why = d.Rule
		} else if d.Rule != "" {
			why += ": " + d.Rule
		}
		rows = append(rows, []string{d.Destination, verdict, why})
	}
	if asJSON {
		err = a.printJSON(decisions)
	} else {
		err = a.printTable(rows)
	}
	if err != nil {
		return err
	}
	return outcome
}
