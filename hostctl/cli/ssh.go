package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

func (a *App) sshCommand() *cobra.Command {
	var cmd *cobra.Command
	var clipboard bool
	cmd = &cobra.Command{
		Use:     "ssh [NAME] [COMMAND]",
		Aliases: []string{"shell"},
		Short:   "Open a shell in a VM, or run a command there",
		Long: `Open a shell in a VM, or run a command there and pass on its exit code.

As with ssh, the command's words are joined and given to a login shell. It
starts in the current folder if the VM mounts that, and otherwise in the VM's
clone, or at home. Without a NAME, the VM is this project's.

On a terminal, escape sequences that use your clipboard or move files are dropped.`,
		Example:           "  limabean ssh agent\n  limabean ssh agent 'make deps && make test'\n  limabean ssh . make test",
		SuggestFor:        []string{"exec"},
		Args:              Takes(Many),
		ValidArgsFunction: a.CompleteVM,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			name, err := NameOrProject(cmd, m, args)
			if err != nil {
				return err
			}
			command := args[min(1, len(args)):]
			if len(command) > 0 && command[0] == "--clipboard" {
				clipboard, command = true, command[1:]
			}
			if len(command) > 0 && command[0] == "--" {
				command = command[1:]
			}
			code, err := m.Shell(ctx, name, command, vm.Streams{In: a.In, Out: a.Out, Err: a.Err, Clipboard: clipboard})
			if errors.Is(err, ui.ErrNotFound) {
				return commandForName(m, err, args)
			}
			if err == nil && code != 0 {
				return ExitCode(code)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&clipboard, "clipboard", false, "let the VM use your terminal's clipboard and file transfers")
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// commandForName explains an unknown VM whose name is more likely the start of a command.
func commandForName(m *vm.Manager, err error, args []string) error {
	if _, noProject := ResolveName(m, thisProject); noProject == nil {
		var words []string
		for _, word := range args {
			words = append(words, ui.Quote(word))
		}
		return ui.NotFound("%w", err).Hint("the VM's name comes first; for this project's: limabean ssh . %s", strings.Join(words, " "))
	}
	if names := m.Store.Names(); len(args) > 1 && len(names) > 0 {
		return ui.NotFound("%w", err).Hint("the VM's name comes first; the VMs are %s", strings.Join(names, ", "))
	}
	return err
}
