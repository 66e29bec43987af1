package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/vm"
)

func (a *App) networkCommand() *cobra.Command {
	cmd := group(&cobra.Command{
		Use:   "network",
		Short: "See and change what a VM may reach",
		Long: `See and change what a VM may reach.

A change to a running VM succeeds once the guest has it in force. A stopped VM
gets it at its next start.`,
		Example: `  limabean network ls agent
  limabean network allow agent example.org
  limabean network log agent --blocked`,
	})
	cmd.AddCommand(
		a.networkLsCommand(), a.allowCommand(), a.denyCommand(), a.networkRmCommand(), a.applyCommand(), a.checkCommand(),
		a.learnCommand(), a.logCommand(), a.requestsCommand(), a.declineCommand(),
		a.switchCommand(network.Open, &cobra.Command{
			Use:     "open NAME",
			Short:   "Drop the allowlist, and keep a copy; the lock and deny rules stay",
			Example: "  limabean network open agent",
		}),
		a.switchCommand(network.Offline, &cobra.Command{
			Use:     "offline NAME",
			Short:   "Allow nothing; the lock and deny rules stay",
			Example: "  limabean network offline agent",
		}),
		a.switchCommand(network.Lock, &cobra.Command{
			Use:     "lock NAME",
			Short:   "Take sudo and Docker from the VM's user, and check connections' names",
			Example: "  limabean network lock agent",
		}),
		a.switchCommand(network.Unlock, &cobra.Command{
			Use:     "unlock NAME",
			Short:   "Give sudo and Docker back",
			Example: "  limabean network unlock agent",
		}),
	)
	return cmd
}

// switchCommand completes cmd as a change that takes only the VM's name.
func (a *App) switchCommand(change func(context.Context, *vm.Manager, string) (network.Change, error), cmd *cobra.Command) *cobra.Command {
	cmd.Args = Takes(1, ArgVM)
	cmd.ValidArgsFunction = a.CompleteVM
	cmd.RunE = a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
		return a.printChange(change(ctx, m, args[0]))
	})
	return cmd
}
