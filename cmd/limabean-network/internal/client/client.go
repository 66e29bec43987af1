// Package client has the guest's commands that call the running service:
// ask, check, status, log, rules and reload. None of them needs root.
package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
)

// AgentCommands returns the commands that every guest has under the name limabean.
func AgentCommands() []*cobra.Command {
	return []*cobra.Command{askCommand(), checkCommand(), logCommand(), rulesCommand(), statusCommand()}
}

// Commands returns the AgentCommands and reload.
func Commands() []*cobra.Command {
	return append(AgentCommands(), reloadCommand())
}

// withClient completes cmd, whose run talks to the service in --run-dir. A
// guest without the service's folder has a gateway, and run talks to that.
func withClient(cmd *cobra.Command, run func(*api.Client) error) *cobra.Command {
	runDir := cmd.Flags().String("run-dir", setup.RunDir, "the service's run folder")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(*cobra.Command, []string) error {
		cmd.SilenceUsage = true
		if _, err := os.Stat(*runDir); errors.Is(err, fs.ErrNotExist) && !cmd.Flags().Changed("run-dir") {
			if err = run(api.NewGuestClient()); errors.Is(err, api.ErrUnavailable) {
				return fmt.Errorf("%w\nthis VM has no service of its own, and no gateway answers; the person can see why with: limabean doctor", err)
			}
			return err
		}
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
