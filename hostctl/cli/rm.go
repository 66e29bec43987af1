package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/vm"
)

func (a *App) rmCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:     "rm NAME",
		Aliases: []string{"delete"},
		Short:   "Delete a VM, with its disk and policy",
		Long: `Delete a VM, with its disk, policy and log. Work in its clone that you haven't
fetched is listed first. Files that git ignores, or outside the clone, are not.`,
		Example:           "  limabean rm agent\n  limabean rm agent --yes",
		SuggestFor:        []string{"remove", "destroy"},
		Args:              Takes(1, ArgVM),
		ValidArgsFunction: a.CompleteVM,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			err := m.Remove(ctx, args[0], a.Asker(ctx, yes, "Delete "+args[0]+", with its disk and policy?"))
			if err == nil {
				a.Say("deleted %s", args[0])
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask first")
	return cmd
}
