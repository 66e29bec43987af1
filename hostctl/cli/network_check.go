package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

func (a *App) checkCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check NAME X...",
		Short: "Say whether names, addresses or URLs are allowed, and by which rule",
		Long: `Say whether names, addresses or URLs are allowed, and by which rule. It reads the
policy and sends nothing. The exit code is 1 if any is blocked.`,
		Example:           "  limabean network check agent api.github.com 203.0.113.9:443\n  limabean network check agent https://pypi.org/simple/",
		SuggestFor:        []string{"test"},
		Args:              Takes(Many, ArgVM, "a name, an address or a URL"),
		ValidArgsFunction: a.completeVMThenPresets,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			decisions, err := network.Check(ctx, m, args[0], args[1:])
			if err != nil {
				return err
			}
			return a.printDecisions(decisions, asJSON)
		}),
	}
	JSONFlag(cmd, &asJSON)
	return cmd
}

func (a *App) printDecisions(decisions []spec.Decision, asJSON bool) (err error) {
	var rows [][]string
	var outcome error
	for _, d := range decisions {
		verdict, why := ui.Paint(a.Out, ui.Green, "allowed"), string(d.Reason)
		if !d.Allowed {
			verdict, outcome = ui.Paint(a.Out, ui.Red, "blocked"), ExitCode(ExitFailure)
		}
		if d.Reason == policy.Listed || d.Reason == policy.Denied {
			why = d.Rule
		} else if d.Rule != "" {
			why += ": " + d.Rule
		}
		rows = append(rows, []string{d.Destination, verdict, why})
	}
	if asJSON {
		err = a.PrintJSON(decisions)
	} else {
		err = a.PrintTable(rows)
	}
	if err != nil {
		return err
	}
	return outcome
}
