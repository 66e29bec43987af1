package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/vm"
)

// FreshFlag adds --fresh to a command that can make a disk.
func FreshFlag(cmd *cobra.Command, fresh *bool) {
	cmd.Flags().BoolVar(fresh, "fresh", false, "build the base disk again, with the newest packages, if a new disk is made")
}

func (a *App) pruneCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "prune",
		Short: "Delete the base disks that new VMs start from",
		Long: `Delete the base disks, which limabean doctor lists. No VM depends on one, so
nothing is lost: the next new VM or rebuild builds its base again.`,
		Example: "  limabean prune",
		Args:    Takes(0),
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, _ []string) error {
			p, err := m.Prune(ctx, func(string) bool { return true })
			if p.Busy > 0 {
				a.Note("another limabean is building or copying a base disk, so that one stays")
			}
			switch {
			case err != nil:
			case p.Deleted == 0:
				a.Say("there is no base disk to delete")
			case p.Deleted == 1:
				a.Say("deleted 1 base disk, of %.1f GiB", float64(p.Bytes)/(1<<30))
			default:
				a.Say("deleted %d base disks, of %.1f GiB", p.Deleted, float64(p.Bytes)/(1<<30))
			}
			return err
		}),
	}
}
