package client

import (
	"bufio"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/learn/api"
)

func rulesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rules",
		Short: "List the rules in force",
		Long:  "Rules lists the policy's rules as its file spells them, with presets as their domains. A domain covers its subdomains.",
		Example: `  limabean rules
  limabean rules --json`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withClient(cmd, func(c *api.Client) error {
		rules, err := c.Rules(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return writeJSON(cmd.OutOrStdout(), rules)
		}
		status, err := c.Status(cmd.Context())
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "in force:", describeMode(status))
		out := bufio.NewWriter(cmd.OutOrStdout())
		for _, r := range rules {
			if r.Ended {
				r.Rule += " # ended"
			}
			fmt.Fprintln(out, r.Rule)
		}
		return out.Flush()
	})
}
