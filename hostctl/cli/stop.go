package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/vm"
)

func (a *App) stopCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "stop NAME",
		Aliases:           []string{"down"},
		Short:             "Stop a VM, keeping its disk and policy",
		Example:           "  limabean stop agent",
		Args:              Takes(1, ArgVM),
		ValidArgsFunction: a.CompleteVM,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			err := m.Stop(ctx, args[0])
			if err == nil {
				a.Say("%s is stopped", args[0])
			}
			return err
		}),
	}
}
