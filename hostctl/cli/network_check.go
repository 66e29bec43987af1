package cli

import (
	"context"

	"github.com/limabean/limabean/hostctl/internal/network"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/policy"
	"github.com/spf13/cobra"
)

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
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			decisions, err := network.Check(ctx, m, args[0], args[1:])
			if err != nil {
				return err
			}
			return a.printDecisions(decisions, asJSON)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) printDecisions(decisions []rules.Decision, asJSON bool) (err error) {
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
