package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

func (a *App) checkCommand() *cobra.Command {
	var asJSON bool
	var method string
	cmd := &cobra.Command{
		Use:   "check NAME X...",
		Short: "Say whether names, addresses or URLs are allowed, and by which rule",
		Long: `Say whether names, addresses or URLs are allowed, and by which rule. It reads the
policy and sends nothing. The exit code is 1 if any is blocked. With --method,
it judges a request for each URL, as read and push rules would.`,
		Example:           "  limabean network check agent api.github.com 203.0.113.9:443\n  limabean network check agent https://pypi.org/simple/\n  limabean network check agent --method POST https://api.github.com/gists",
		SuggestFor:        []string{"test"},
		Args:              Takes(Many, ArgVM, "a name, an address or a URL"),
		ValidArgsFunction: a.completeVMThenPresets,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			decisions, err := network.Check(ctx, m, args[0], method, args[1:])
			if err != nil {
				return err
			}
			return a.printDecisions(decisions, asJSON)
		}),
	}
	cmd.Flags().StringVarP(&method, "method", "X", "", "judge requests with this HTTP `METHOD`")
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
		switch {
		case d.Detail != "":
			why = string(d.Reason) + ": " + d.Detail
		case d.If != "":
			why += ", if " + d.If
		}
		if d.Needs != "" {
			why += "; it needs: " + d.Needs
		}
		rows = append(rows, []string{strings.TrimSpace(d.Method + " " + d.Destination), verdict, why})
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
