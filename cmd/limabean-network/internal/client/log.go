package client

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
)

// maxSuggested keeps the suggested command short enough to read before running.
const maxSuggested = 20

func logCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log",
		Short: "List the names looked up and the connections refused",
		Long:  "Log lists each name with its counts and its latest verdict, since the VM started.",
		Example: `  limabean log --blocked
  limabean log --json`,
	}
	onlyBlocked := cmd.Flags().Bool("blocked", false, "list only what was refused")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withClient(cmd, func(c *api.Client) error {
		entries, err := c.Lookups(cmd.Context())
		if err != nil {
			return err
		}
		nothing := "nothing has been looked up"
		if *onlyBlocked {
			entries, nothing = learn.Blocked(entries), "nothing has been blocked"
		}
		switch {
		case *asJSON:
			return writeJSON(cmd.OutOrStdout(), entries)
		case len(entries) == 0:
			fmt.Fprintln(cmd.ErrOrStderr(), nothing)
			return nil
		}
		if err := learn.WriteTable(cmd.OutOrStdout(), entries); err != nil {
			return err
		}
		status, err := c.Status(cmd.Context())
		if err != nil {
			return err
		}
		suggest(cmd.ErrOrStderr(), entries, cmp.Or(status.VM, "NAME"), status.Gateway)
		return nil
	})
}

// suggest prints the commands that ask for, and that allow, what is still blocked.
func suggest(w io.Writer, entries []api.Entry, vm string, gateway bool) {
	plan := learn.PlanFor(entries)
	for _, note := range plan.Notes {
		fmt.Fprintf(w, "\nNote: %s.\n", note)
	}
	ask := func(offers []learn.Offer, flags string) {
		for _, command := range learn.AskCommands(gateway, offers...) {
			fmt.Fprintf(w, "  %s %s\n", command, flags)
		}
	}
	const flags = "--reason 'why' --wait 10m"
	if which, names := firstFew(plan.Names); len(names) > 0 {
		fmt.Fprintf(w, "\nTo ask the person for %s:\n", which)
		ask(names, flags)
		if _, presets := firstFew(plan.Presets); len(presets) > 0 {
			fmt.Fprintln(w, "Or, with the presets that also have the hosts used with them:")
			ask(presets, flags)
		}
		fmt.Fprintf(w, "To allow them, run on the host:\n  limabean network allow %s %s\n", vm, learn.Args(names...))
	}
	if which, addresses := firstFew(plan.Addresses); len(addresses) > 0 {
		fmt.Fprintf(w, "\nNo name stands for %s, and an address rule skips the check on names. To ask anyway:\n", which)
		ask(addresses, "--reason 'why'")
	}
}

func firstFew(offers []learn.Offer) (which string, few []learn.Offer) {
	if len(offers) > maxSuggested {
		return fmt.Sprintf("the first %d of %d", maxSuggested, len(offers)), offers[:maxSuggested]
	}
	return "these", offers
}
