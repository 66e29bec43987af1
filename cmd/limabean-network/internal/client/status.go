package client

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the policy in force, the lock and the counters",
		Long:  "Status shows what the service is enforcing. It exits 0 whenever the service answers.",
		Example: `  limabean status
  limabean status --json`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withClient(cmd, func(c *api.Client) error {
		status, err := c.Status(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return writeJSON(cmd.OutOrStdout(), status)
		}
		return writeStatus(cmd.OutOrStdout(), status)
	})
}

func writeStatus(w io.Writer, s api.Status) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(label, value string) {
		if value != "" {
			fmt.Fprintf(out, "%s:\t%s\n", label, value)
		}
	}
	row("Mode", describeMode(s))
	if s.Saved {
		row("Policy", "the saved copy of the last good file")
	}
	for _, f := range s.Faults {
		row("Error", f.Message)
	}
	row("Ended", strings.Join(s.Ended, ", "))
	if s.Pending > 0 {
		row("Requests", fmt.Sprintf("%d waiting for an answer", s.Pending))
	}
	if !s.Gateway {
		row("Lock", string(s.Lock))
	}
	row("Lock error", s.LockError)
	row("Digest", s.Digest)
	row("Table", s.Table)
	if !s.Gateway {
		row("Upstreams", cmp.Or(strings.Join(s.Upstreams, ", "), "none"))
		row("Listeners", cmp.Or(strings.Join(s.Listeners, ", "), "none"))
	}
	c := s.Counters
	row("Lookups", fmt.Sprintf("%d (%d blocked, %d failed)", c.Lookups, c.Blocked, c.Failed))
	row("Connections", fmt.Sprintf("%d blocked", c.BlockedConnections))
	row("Addresses", fmt.Sprintf("%d admitted", c.Addresses))
	if c.Repairs > 0 {
		row("Repairs", fmt.Sprint(c.Repairs))
	}
	if c.LogDropped > 0 {
		row("Not in dns.log", fmt.Sprint(c.LogDropped))
	}
	row("Version", s.Version)
	return out.Flush()
}

func describeMode(s api.Status) string {
	mode := string(s.Mode)
	switch {
	case s.Offline:
		mode = "offline"
	case s.Rules == 1:
		mode += ", 1 rule"
	case s.Rules > 1 || s.Mode == policy.Allowlist:
		mode += fmt.Sprintf(", %d rules", s.Rules)
	}
	if s.Gateway {
		mode += ", gateway"
	} else if s.Locked {
		mode += ", locked"
	}
	return mode
}
