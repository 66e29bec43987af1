// Limabean-network is the guest's half of limabean: the service that enforces
// the policy, the commands that ask it, and root's set-up of the VM. Under
// the name limabean it has only the commands that an agent needs.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/cmd/limabean-network/internal/client"
	"github.com/limabean/limabean/cmd/limabean-network/internal/forward"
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
	if filepath.Base(os.Args[0]) == "limabean" {
		root.Use, root.Short = "limabean", "See this sandbox's network limits, and ask the person for more"
		root.Long = root.Short + ".\n\nThe commands that change them, such as `limabean network allow`, work only on the host."
		root.AddCommand(client.AgentCommands()...)
	} else {
		root.AddCommand(serve.Command(version, service.SystemClock()), forward.Command())
		root.AddCommand(client.Commands()...)
		root.AddCommand(system.Commands(version)...)
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return
	}
	if exit, ok := errors.AsType[client.Exit](err); ok {
		exitCode, err = exit.Code, exit.Err
	} else if cmd == root && root.Long != "" {
		err = fmt.Errorf("%w\ninside the VM there are only ask, check, log and status; the other commands work on the host", err)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
	}
	os.Exit(exitCode)
}
