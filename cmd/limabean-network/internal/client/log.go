package client

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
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
		suggest(cmd.ErrOrStderr(), entries)
		return nil
	})
}

// suggest prints the host's command that allows what is being refused. The
// socket doesn't give the rules, so the latest verdicts stand in for them.
func suggest(w io.Writer, entries []api.Entry) {
	entries = slices.DeleteFunc(entries, func(e api.Entry) bool {
		return e.Allowed || e.Reason != policy.NotListed && e.Reason != policy.PrivateAddress
	})
	targets := learn.Suggest(entries, policy.New().At(time.Time{}).AsAllowlist())
	if len(targets) == 0 {
		return
	}
	var words []string
	for _, t := range targets[:min(len(targets), maxSuggested)] {
		words = append(words, t.String())
	}
	which := "these"
	if len(targets) > len(words) {
		which = fmt.Sprintf("the first %d of %d", len(words), len(targets))
	}
	fmt.Fprintf(w, "\nTo allow %s, run on the host, with this VM's name:\n  limabean network allow NAME %s\n", which, strings.Join(words, " "))
}
