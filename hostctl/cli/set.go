package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
)

func (a *App) setCommand() *cobra.Command {
	var o spec.Flags
	var drop spec.Drops
	var yes bool
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change a VM's settings or add packages, and keep its disk",
		Long: `Change a VM's settings, and keep its disk. What no flag names stays as it is.

Packages, a clone and a gateway's ports go into the running VM. Any other change
takes a restart, which set asks about first. The rules are changed with limabean
network.`,
		Example: `  limabean set agent --memory 8 --port 3000
  limabean set agent --package postgresql-client
  limabean set agent --mount ~/data --rm-mount ~/old
  limabean set agent --no-push=false`,
		SuggestFor:        []string{"edit", "config", "install", "resize"},
		Args:              Takes(1, ArgVM),
		ValidArgsFunction: a.CompleteVM,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			f := cmd.Flags()
			if f.NFlag() == 0 || f.NFlag() == 1 && f.Changed("yes") {
				return UsageError(cmd, "missing a flag that says what to change")
			}
			drop.NoPush = f.Changed("no-push") && !o.NoPush
			drop.OtherCredentials = f.Changed("other-credentials") && !o.OtherCredentials
			return checkUpFlags(cmd, o.CPUs)
		},
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			patch, err := o.Patch(m.Reporter)
			if err != nil {
				return err
			}
			patch.Drop = drop
			confirm := func() error {
				vm.NoteAtWork(ctx, m.Reporter, args[0])
				return a.Asker(ctx, yes, "Restart "+args[0]+" to change it? Its files stay, and its programs end.")()
			}
			a.Narrate()
			v, err := m.Set(ctx, args[0], patch, confirm)
			a.EndProgress()
			if err == nil && v.Running {
				a.Say("%s is running with these settings", v.Name)
			} else if err == nil {
				a.Say("%s will have these settings when it starts: limabean up %[1]s", v.Name)
			}
			return err
		}),
	}
	f := cmd.Flags()
	f.SortFlags = false
	machineFlags(cmd, &o)
	f.StringArrayVar(&drop.Mounts, "rm-mount", nil, "stop sharing the folder `DIR`")
	f.StringSliceVar(&drop.Ports, "rm-port", nil, "stop forwarding your `PORT`")
	f.StringSliceVar(&drop.Secrets, "rm-secret", nil, "take away the secret `NAME`")
	f.StringSliceVar(&drop.Env, "rm-env", nil, "take away the variable `NAME`")
	f.StringSliceVar(&drop.Packages, "rm-package", nil, "leave the package `NAME` out of rebuilds; it stays installed")
	f.BoolVarP(&yes, "yes", "y", false, "don't ask before a restart")
	return cmd
}
