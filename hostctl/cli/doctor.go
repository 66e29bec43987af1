package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/doctor"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/spf13/cobra"
)

func (a *app) doctorCommand() *cobra.Command {
	var asJSON, selftest bool
	cmd := &cobra.Command{
		Use:   "doctor [NAME]",
		Short: "Check this computer, or audit a running VM",
		Long: `Check that this computer can run VMs, and give the fix for each fault.

With a name, audit that VM: its policy, its firewall and its lock. Nothing is
sent to outside hosts.

With --selftest, make a locked VM and a gateway VM in turn, try them against
listeners on this computer, remove them, and print a report to attach to a bug.
That takes some minutes, and downloads what any new VM does.

The exit code is 1 on any fault.`,
		Example:           "  limabean doctor\n  limabean doctor agent\n  limabean doctor --selftest",
		Args:              takes(1),
		ValidArgsFunction: a.completeVM,
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) (err error) {
			var results []doctor.Result
			switch {
			case selftest && len(args) > 0:
				err = report.Fail(report.ErrUsage, nil, "--selftest makes VMs of its own, and takes no name")
			case selftest:
				results = doctor.Selftest(ctx, m)
			case len(args) == 0:
				results = doctor.Computer(ctx, m)
			default:
				results, err = doctor.VM(ctx, m, args[0])
			}
			if err != nil {
				return err
			}
			a.endProgress()
			findings := words.Findings(results)
			if asJSON {
				err = a.printJSON(findings)
			} else {
				err = a.printFindings(findings)
			}
			if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return !f.OK }) {
				return exitCode(exitFailure)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&selftest, "selftest", false, "prove the main promises with two throwaway VMs")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) printFindings(findings []doctor.Finding) error {
	for _, f := range findings {
		mark, text := paint(a.out, green, "ok  "), f.Name
		if !f.OK {
			mark = paint(a.out, red, "FAIL")
		}
		if f.Detail != "" {
			text += ": " + f.Detail
		}
		if f.Fix != "" {
			text += "\n" + f.Fix
		}
		if _, err := fmt.Fprintf(a.out, "%s  %s\n", mark, strings.ReplaceAll(report.Printable(text), "\n", "\n        ")); err != nil {
			return err
		}
	}
	return nil
}
