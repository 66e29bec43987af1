package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
)

func (a *App) allowCommand() *cobra.Command {
	var o spec.PolicyFlags
	cmd := a.addCommand(&o, &o.Allow, &cobra.Command{
		Use:   "allow NAME X...",
		Short: "Allow domains, addresses or presets, or only reading from them",
		Long: `Allow domains with their subdomains, addresses, ranges or presets. A port, or a
range of ports, after any but a preset limits the rule to those. An open or
offline VM gets an allowlist of just these.

Behind the gateway, --read allows downloads and no upload, and replaces an allow
rule for the same X. --push allows git pushes to some branches of one repository.` + PresetHelp(),
		Example: `  limabean network allow agent example.org npm
  limabean network allow agent --read npm,python --push github.com/acme/app
  limabean network allow agent db.example.com:5432 203.0.113.0/24:443
  limabean network allow agent huggingface --for 30m`,
		SuggestFor: []string{"add", "read", "push"},
	})
	readFlags(cmd, &o)
	cmd.Args = takesRules(cmd, "read", "push")
	return cmd
}

func (a *App) denyCommand() *cobra.Command {
	var o spec.PolicyFlags
	return a.addCommand(&o, &o.Deny, &cobra.Command{
		Use:        "deny NAME X...",
		Short:      "Block domains, addresses or presets, whatever allows them",
		Example:    "  limabean network deny agent gist.github.com\n  limabean network deny agent github.com:22 --for 1h",
		SuggestFor: []string{"block"},
		Args:       Takes(Many, ArgVM, argTargets),
	})
}

// addCommand completes cmd as one that adds the rules of o. Its arguments go in the list at targets.
func (a *App) addCommand(o *spec.PolicyFlags, targets *[]string, cmd *cobra.Command) *cobra.Command {
	var lifetime time.Duration
	cmd.ValidArgsFunction = a.completeVMThenPresets
	cmd.RunE = a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
		*targets = args[1:]
		return a.printChange(network.Add(ctx, m, args[0], *o, lifetime))
	})
	cmd.Flags().Func("for", "end the rules after this `TIME`, such as 30m, 8h or 2d", durationFlag(&lifetime))
	return cmd
}

// takesRules accepts a VM's name, and rules as arguments or by the named flags. An
// argument after such a flag is refused: `--read a b` must not allow all of b.
func takesRules(cmd *cobra.Command, flags ...string) cobra.PositionalArgs {
	before, first := 0, ""
	for _, name := range flags {
		f := cmd.Flags().Lookup(name)
		f.DefValue = "" // Help would show the empty list as a default.
		f.Value = watchedValue{f.Value, func() {
			if first == "" {
				before, first = max(1, cmd.Flags().NArg()), name
			}
		}}
	}
	return func(cmd *cobra.Command, args []string) error {
		if first == "" {
			return Takes(Many, ArgVM, argTargets)(cmd, args)
		}
		if len(args) > before {
			return UsageError(cmd, "it is unclear whether %q belongs to --%s: join a flag's items with commas, and put other arguments before it", args[before], first)
		}
		return Takes(Many, ArgVM)(cmd, args)
	}
}

// A watchedValue is a flag's value that says when it is set.
type watchedValue struct {
	pflag.Value
	onSet func()
}

func (v watchedValue) Set(s string) error {
	v.onSet()
	return v.Value.Set(s)
}

func (a *App) networkRmCommand() *cobra.Command {
	var o spec.PolicyFlags
	cmd := &cobra.Command{
		Use:     "rm NAME X...",
		Aliases: []string{"remove"},
		Short:   "Remove rules, and cut the connections they allowed",
		Long: `Remove the rules of every kind for domains, addresses or presets, and cut the
connections they allowed. A flag removes only the rule of its kind. The last rule
that allows anything can't be removed: use network offline.`,
		Example:           "  limabean network rm agent python\n  limabean network rm agent --push github.com/acme/app",
		ValidArgsFunction: a.completeVMThenRules,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			return a.printChange(network.Remove(ctx, m, args[0], args[1:], o))
		}),
	}
	RuleFlags(cmd, &o)
	cmd.Flags().VisitAll(func(f *pflag.Flag) { f.Usage = "remove only the " + f.Name + " rule for `X`" })
	cmd.Args = takesRules(cmd, "allow", "read", "push", "deny")
	return cmd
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
