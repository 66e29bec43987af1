// Limabean-network is the guest's half of limabean: the service that enforces
// the policy, the commands that ask it, and root's set-up of the VM.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/cmd/limabean-network/internal/client"
	"github.com/limabean/limabean/cmd/limabean-network/internal/serve"
	"github.com/limabean/limabean/cmd/limabean-network/internal/system"
)

var version = "dev"

func main() {
	// Cobra reaches this hook only once the command line is good.
	exitCode := 2
	root := &cobra.Command{
		Use:              "limabean-network",
		Short:            "Enforce limabean's network policy inside a VM",
		Version:          version,
		SilenceUsage:     true,
		SilenceErrors:    true,
		PersistentPreRun: func(*cobra.Command, []string) { exitCode = 1 },
	}
	root.AddCommand(serve.Command(version, service.SystemClock()))
	root.AddCommand(client.Commands()...)
	root.AddCommand(system.Commands(version)...)
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "limabean-network:", err)
		os.Exit(exitCode)
	}
}
