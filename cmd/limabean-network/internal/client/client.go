// Package client has the guest's commands that call the running service:
// status, log and reload. None of them needs root.
package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/learn/api"
)

// Commands returns the status, log and reload commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{statusCommand(), logCommand(), reloadCommand()}
}

// withClient completes cmd, whose run talks to the service in --run-dir.
func withClient(cmd *cobra.Command, run func(*api.Client) error) *cobra.Command {
	runDir := cmd.Flags().String("run-dir", api.RunDir, "the service's run folder")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(*cobra.Command, []string) error {
		cmd.SilenceUsage = true
		err := run(api.NewClient(filepath.Join(*runDir, api.SocketName)))
		if errors.Is(err, api.ErrUnavailable) {
			return fmt.Errorf("%w\nsee why with: systemctl status limabean-network", err)
		}
		return err
	}
	return cmd
}

func reloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Put the policy file in force now",
		Long: `Reload returns once the policy file is in force. If the file is refused, the
last good policy holds, and reload exits 1 with the cause.

The service also notices a changed file by itself, within two seconds.`,
		Example: "  limabean-network reload",
	}
	return withClient(cmd, func(c *api.Client) error {
		status, err := c.Reload(cmd.Context())
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "in force:", describeMode(status))
		return nil
	})
}

func writeJSON(w io.Writer, v any) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}
