package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl"
	"github.com/spf13/cobra"
)

func (a *app) doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor [NAME]",
		Short: "Check this computer, or audit a running VM",
		Long: `Check that this computer can run VMs, and give the fix for each fault.

With a name, audit that VM: its policy, its firewall and its lock. Nothing is
sent to outside hosts. The exit code is 1 on any fault.`,
		Example:           "  limabean doctor\n  limabean doctor agent",
		Args:              takes(1),
		ValidArgsFunction: a.completeVM,
		RunE: a.withHost(func(ctx context.Context, h *hostctl.Host, args []string) (err error) {
			var findings []hostctl.Finding
			if len(args) == 0 {
				findings = h.Doctor(ctx)
			} else if findings, err = h.DoctorVM(ctx, args[0]); err != nil {
				return err
			}
			a.endProgress()
			if asJSON {
				err = a.printJSON(findings)
			} else {
				err = a.printFindings(findings)
			}
			if err == nil && slices.ContainsFunc(findings, func(f hostctl.Finding) bool { return !f.OK }) {
				return exitCode(exitFailure)
			}
			return err
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) printFindings(findings []hostctl.Finding) error {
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
		if _, err := fmt.Fprintf(a.out, "%s  %s\n", mark, strings.ReplaceAll(hostctl.Printable(text), "\n", "\n        ")); err != nil {
			return err
		}
	}
	return nil
}
