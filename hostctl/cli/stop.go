package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/vm"
)

func (a *App) stopCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:               "stop NAME",
		Aliases:           []string{"down"},
		Short:             "Stop a VM, keeping its disk and policy",
		Example:           "  limabean stop agent",
		Args:              Takes(1, ArgVM),
		ValidArgsFunction: a.CompleteVM,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if err := a.confirmCutOff(ctx, args[0], yes, "Stop"); err != nil {
				return err
			}
			err := m.Stop(ctx, args[0])
			if err == nil {
				a.Say("%s is stopped", args[0])
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask if an agent is at work")
	return cmd
}

// confirmCutOff asks before a stop or a restart, if an agent is at work in the VM.
func (a *App) confirmCutOff(ctx context.Context, name string, yes bool, verb string) error {
	if yes || !vm.NoteAtWork(ctx, a.Reporter(), name) {
		return nil
	}
	return a.Confirm(ctx, verb+" "+name+"? Its files stay, and its programs end.")
}
