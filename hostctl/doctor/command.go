package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

// Commands returns doctor.
func Commands(a *cli.App) []*cobra.Command { return []*cobra.Command{doctorCommand(a)} }

func doctorCommand(a *cli.App) *cobra.Command {
	var asJSON, selftest, online bool
	cmd := &cobra.Command{
		Use:   "doctor [NAME]",
		Short: "Check this computer, or audit a running VM",
		Long: `Check that this computer can run VMs, and give the fix for each fault. It
also looks up one outside name, and names any proxy or extra authority it finds.

With a name, audit that VM: its policy, its firewall and its lock. Nothing is
sent to outside hosts.

With --selftest, make a locked VM and a gateway VM in turn, try them against
listeners on this computer, remove them, and print a report to attach to a bug.
That takes some minutes, and downloads what any new VM does. With --online, the
VMs also visit example.org and make one small download each from GitHub, npm and PyPI.

The exit code is 1 on any fault.`,
		Example:           "  limabean doctor\n  limabean doctor agent\n  limabean doctor --selftest --online",
		Args:              cli.Takes(1),
		ValidArgsFunction: a.CompleteVM,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) (err error) {
			var results []Result
			switch {
			case selftest && len(args) > 0:
				err = ui.Usage("--selftest makes VMs of its own, and takes no name")
			case online && !selftest:
				err = ui.Usage("--online goes with --selftest")
			case selftest:
				results = Selftest(ctx, m, online)
			case len(args) == 0:
				results = append(Computer(ctx, m), Network(ctx)...)
			default:
				results, err = VM(ctx, m, args[0])
			}
			if err != nil {
				return err
			}
			a.EndProgress()
			if asJSON {
				err = a.PrintJSON(results)
			} else {
				err = printResults(a, results)
			}
			if err == nil && slices.ContainsFunc(results, func(f Result) bool { return !f.OK }) {
				return cli.ExitCode(cli.ExitFailure)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&selftest, "selftest", false, "prove the main promises with two throwaway VMs")
	cmd.Flags().BoolVar(&online, "online", false, "with --selftest, also try an allowed name and read rules against real sites")
	cli.JSONFlag(cmd, &asJSON)
	return cmd
}

func printResults(a *cli.App, results []Result) error {
	for _, f := range results {
		mark, text := ui.Paint(a.Out, ui.Green, "ok  "), f.Name
		if !f.OK {
			mark = ui.Paint(a.Out, ui.Red, "FAIL")
		}
		if f.Detail != "" {
			text += ": " + f.Detail
		}
		if f.Fix != "" {
			text += "\n" + f.Fix
		}
		if _, err := fmt.Fprintf(a.Out, "%s  %s\n", mark, strings.ReplaceAll(ui.Printable(text), "\n", "\n        ")); err != nil {
			return err
		}
	}
	return nil
}
