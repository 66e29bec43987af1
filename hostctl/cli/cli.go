// Package cli has the core's commands, and what the leaves' commands share. It reads
// arguments, calls the operations, and prints: data on standard output, the rest on standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

// The exit codes, apart from those that ssh and run pass on.
const (
	ExitFailure     = 1
	exitUsage       = 2
	exitNotFound    = 4
	exitConflict    = 5
	exitInterrupted = 130
)

// ExitCode is an error that ends the program with that code and no message.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// App is what the commands share.
type App struct {
	Version string
	*ui.Terminal
	// Resolver finds the private addresses of names that a person has approved. Without one, none is found.
	Resolver vm.Resolver
}

// A Leaf returns commands to add to the core's own.
type Leaf func(*App) []*cobra.Command

// Main runs limabean with args, which leave out the program's name, and returns
// its exit code. The first interrupt asks the command to stop; the second kills it.
func (a *App) Main(args []string, leaves ...Leaf) int {
	ctx, stop := interruptible()
	defer stop()
	root := a.Root(leaves...)
	root.SetArgs(append([]string{}, args...))
	err := root.ExecuteContext(ctx)
	a.EndProgress()
	return a.exit(ctx, err)
}

// exit prints err and returns the exit code that goes with it.
func (a *App) exit(ctx context.Context, err error) int {
	var code ExitCode
	switch {
	case err == nil:
		return 0
	case errors.As(err, &code):
		return int(code)
	}
	if err.Error() != context.Canceled.Error() {
		a.Failure(err.Error(), ui.HintOf(err))
	}
	switch {
	case ctx.Err() != nil:
		return exitInterrupted
	case errors.Is(err, ui.ErrUsage):
		return exitUsage
	case errors.Is(err, ui.ErrNotFound):
		return exitNotFound
	case errors.Is(err, ui.ErrConflict):
		return exitConflict
	}
	return ExitFailure
}

// Root returns the command that holds all the others.
func (a *App) Root(leaves ...Leaf) *cobra.Command {
	root := group(&cobra.Command{
		Use:   "limabean",
		Short: "Lima VMs for coding agents, which reach only the domains you allow",
		Example: `  limabean agent claude
  limabean up dev --allow github --allow python --locked
  limabean ssh dev
  limabean network log dev --blocked
  limabean network allow dev example.org`,
		Version:       a.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	})
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	root.SetVersionTemplate("limabean {{.Version}}\n")
	root.SetFlagErrorFunc(flagError)
	root.SetHelpCommand(helpCommand())
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.AddCommand(a.upCommand(), a.setCommand(), a.lsCommand(), a.sshCommand(), a.stopCommand(), a.rebuildCommand(), a.rmCommand(), a.pruneCommand(),
		a.networkCommand(), completionCommand())
	for _, leaf := range leaves {
		root.AddCommand(leaf(a)...)
	}
	return root
}

// Manager returns a Manager that reports to the terminal.
func (a *App) Manager() (*vm.Manager, error) {
	m, err := vm.NewManager(a.Version, a.Reporter())
	if err == nil {
		m.Resolver = a.Resolver
	}
	return m, err
}

// WithManager adapts an operation to cobra's RunE. Where the first argument is
// NAME, the operation gets the project's VM in place of a dot.
func (a *App) WithManager(run func(ctx context.Context, m *vm.Manager, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		m, err := a.Manager()
		if err != nil {
			return err
		}
		if use := strings.Fields(cmd.Use); len(args) > 0 && len(use) > 1 && strings.Trim(use[1], "[]") == "NAME" {
			if args[0], err = ResolveName(m, args[0]); err != nil {
				return err
			}
		}
		return run(cmd.Context(), m, args)
	}
}
