package cli

import (
	"context"

	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/spf13/cobra"
)

func (a *app) stopCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "stop NAME",
		Aliases:           []string{"down"},
		Short:             "Stop a VM, keeping its disk and policy",
		Example:           "  limabean stop agent",
		Args:              takes(1, argVM),
		ValidArgsFunction: a.completeVM,
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			err := m.Stop(ctx, args[0])
			if err == nil {
				a.say("%s is stopped", args[0])
			}
			return err
		}),
	}
}
