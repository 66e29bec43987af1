package cli

import (
	"context"

	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/spf13/cobra"
)

func (a *app) setCommand() *cobra.Command {
	var o vm.SetOptions
	var yes bool
	cmd := &cobra.Command{
		Use:   "set NAME FLAGS",
		Short: "Change a VM's settings or add packages, and keep its disk",
		Long: `Change a VM's settings, and keep its disk. What no flag names stays as it is.

Packages and a clone go into the running VM. Any other change takes a restart,
which set asks about first. The rules are changed with limabean network.`,
		Example: `  limabean set agent --memory 8 --port 3000
  limabean set agent --package postgresql-client
  limabean set agent --mount ~/data --rm-mount ~/old
  limabean set agent --no-push=false`,
		SuggestFor:        []string{"edit", "config", "install", "resize"},
		Args:              takes(1, argVM),
		ValidArgsFunction: a.completeVM,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			f := cmd.Flags()
			if f.NFlag() == 0 || f.NFlag() == 1 && f.Changed("yes") {
				return usageError(cmd, "missing a flag that says what to change")
			}
			o.Drop.NoPush = f.Changed("no-push") && !o.NoPush
			o.Drop.OtherCredentials = f.Changed("other-credentials") && !o.OtherCredentials
			return checkUpFlags(cmd, o.UpOptions)
		},
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			o.Confirm = a.asker(ctx, yes, "Restart "+args[0]+" to change it? Its files stay, and its programs end.")
			a.narrate()
			v, err := m.Set(ctx, args[0], o)
			a.endProgress()
			if err == nil && v.Running {
				a.say("%s is running with these settings", v.Name)
			} else if err == nil {
				a.say("%s will have these settings when it starts: limabean up %[1]s", v.Name)
			}
			return err
		}),
	}
	f := cmd.Flags()
	f.SortFlags = false
	machineFlags(cmd, &o.UpOptions)
	f.StringArrayVar(&o.Drop.Mounts, "rm-mount", nil, "stop sharing the folder `DIR`")
	f.StringSliceVar(&o.Drop.Ports, "rm-port", nil, "stop forwarding your `PORT`")
	f.StringSliceVar(&o.Drop.Secrets, "rm-secret", nil, "take away the secret `NAME`")
	f.StringSliceVar(&o.Drop.Env, "rm-env", nil, "take away the variable `NAME`")
	f.StringSliceVar(&o.Drop.Packages, "rm-package", nil, "leave the package `NAME` out of rebuilds; it stays installed")
	f.BoolVarP(&yes, "yes", "y", false, "don't ask before a restart")
	return cmd
}
