package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/vm"
)

func (a *App) rebuildCommand() *cobra.Command {
	var o vm.RebuildOptions
	var yes bool
	cmd := &cobra.Command{
		Use:   "rebuild NAME",
		Short: "Re-create a VM, keeping its policy",
		Long: `Erase a VM's disk, and give it a new copy of its base disk. Its policy and settings
stay. Work in its clone that you haven't fetched is listed first.

With --keep-disk, fit limabean into the VM as it is instead. That adopts a plain
Lima VM, upgrades one made by the dnsmasq-based limabean, and with --gateway puts
a VM behind the gateway.`,
		Example:           "  limabean rebuild agent\n  limabean rebuild agent --template lima.yaml\n  limabean rebuild my-lima-vm --keep-disk\n  limabean rebuild agent --keep-disk --gateway",
		Args:              Takes(1, ArgVM),
		ValidArgsFunction: a.CompleteVM,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			return RefuseEmpty(cmd, "template")
		},
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if err := a.confirmCutOff(ctx, args[0], yes || !o.KeepDisk, "Restart"); err != nil {
				return err
			}
			o.Confirm = a.Asker(ctx, yes, "Erase the disk of "+args[0]+" and create it again?")
			a.Narrate()
			v, err := m.Rebuild(ctx, args[0], o)
			if err == nil {
				a.announce(ctx, m, v)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&o.KeepDisk, "keep-disk", false, "keep the disk, and fit limabean into the VM as it is")
	cmd.Flags().BoolVar(&o.Gateway, "gateway", false, "put the VM behind a gateway on this computer")
	cmd.Flags().StringVar(&o.Template, "template", "", "build on this Lima YAML `FILE` from now on")
	CompleteFlags(cmd, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault), "template")
	FreshFlag(cmd, &o.Fresh)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask before erasing the disk, or cutting off an agent")
	return cmd
}
