package cli

import (
	"context"

	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/spf13/cobra"
)

func (a *app) rmCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:               "rm NAME",
		Aliases:           []string{"delete"},
		Short:             "Delete a VM, with its disk and policy",
		Example:           "  limabean rm agent\n  limabean rm agent --yes",
		SuggestFor:        []string{"remove", "destroy"},
		Args:              takes(1, argVM),
		ValidArgsFunction: a.completeVM,
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			err := m.Remove(ctx, args[0], a.asker(ctx, yes, "Delete "+args[0]+", with its disk and policy?"))
			if err == nil {
				a.say("deleted %s", args[0])
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask first")
	return cmd
}
