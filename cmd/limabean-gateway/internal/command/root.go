// Package command is limabean-gateway's command line: serve, which is the keeper,
// and worker, which is the service with the gateway as its enforcer.
package command

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/cmd/internal/service"
)

// errReported ends a worker that has given its error to the keeper.
var errReported = errors.New("the keeper has the error")

// Execute runs the command line, and returns the exit code.
func Execute(version string, clock service.Clock) int {
	// Cobra reaches RunE only once the command line is good.
	exitCode := 2
	root := &cobra.Command{
		Use:           "limabean-gateway",
		Short:         "Enforce limabean's network policy from outside a VM",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	for _, cmd := range []*cobra.Command{serveCommand(), workerCommand(version, clock), checkSecretsCommand()} {
		run := cmd.RunE
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			exitCode = 1
			return run(cmd, args)
		}
		root.AddCommand(cmd)
	}
	if err := root.Execute(); err != nil {
		if !errors.Is(err, errReported) {
			fmt.Fprintln(os.Stderr, "limabean-gateway:", err)
		}
		return exitCode
	}
	return 0
}
