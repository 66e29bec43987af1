// Package cli is the limabean command line. It reads arguments, calls the
// operations, and prints: data on standard output, the rest on standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/local"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/spf13/cobra"
)

// The exit codes, apart from those that ssh and run pass on.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitNotFound    = 4
	exitConflict    = 5
	exitInterrupted = 130
)

// exitCode is an error that ends the program with that code and no message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// app is what the commands share.
type app struct {
	version string
	*terminal
}

// Main runs limabean with args, which leave out the program's name, and returns
// its exit code. The first interrupt asks the command to stop; the second kills it.
func Main(version string, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	if code, ok := local.Helper(args); ok {
		return code
	}
	ctx, stop := interruptible()
	defer stop()

	a := &app{version: version, terminal: newTerminal(stdin, stdout, stderr)}
	root := a.root()
	root.SetArgs(append([]string{}, args...))
	err := root.ExecuteContext(ctx)
	a.endProgress()
	return a.exit(ctx, err)
}

// exit prints err and returns the exit code that goes with it.
func (a *app) exit(ctx context.Context, err error) int {
	var code exitCode
	switch {
	case err == nil:
		return 0
	case errors.As(err, &code):
		return int(code)
	}
	if err.Error() != context.Canceled.Error() {
		a.failure(err.Error(), words.Hint(err))
	}
	switch {
	case ctx.Err() != nil:
		return exitInterrupted
	case errors.Is(err, report.ErrUsage):
		return exitUsage
	case errors.Is(err, report.ErrNotFound):
		return exitNotFound
	case errors.Is(err, report.ErrConflict):
		return exitConflict
	}
	return exitFailure
}

func (a *app) root() *cobra.Command {
	root := group(&cobra.Command{
		Use:   "limabean",
		Short: "Lima VMs for coding agents, which reach only the domains you allow",
		Example: `  limabean up agent --allow github --allow python --locked
  limabean ssh agent
  limabean network log agent --blocked
  limabean network allow agent example.org`,
		Version:       a.version,
		SilenceErrors: true,
		SilenceUsage:  true,
	})
	root.SetIn(a.in)
	root.SetOut(a.out)
	root.SetErr(a.err)
	root.SetVersionTemplate("limabean {{.Version}}\n")
	root.SetFlagErrorFunc(flagError)
	root.SetHelpCommand(helpCommand())
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.AddCommand(
		a.agentCommand(),
		completionCommand(),
		a.doctorCommand(),
		a.fetchCommand(),
		a.initCommand(),
		a.lsCommand(),
		a.mcpCommand(),
		a.networkCommand(),
		a.rebuildCommand(),
		a.rmCommand(),
		a.runCommand(),
		a.setCommand(),
		a.sshCommand(),
		a.stopCommand(),
		a.upCommand(),
		a.watchCommand(),
	)
	return root
}

// manager returns a Manager that reports to the terminal.
func (a *app) manager() (*vm.Manager, error) {
	return vm.NewManager(a.version, words.Reporter(a.note, a.progress))
}

// withManager adapts an operation to cobra's RunE. Where the first argument is
// NAME, the operation gets the project's VM in place of a dot.
func (a *app) withManager(run func(ctx context.Context, m *vm.Manager, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		m, err := a.manager()
		if err != nil {
			return err
		}
		if use := strings.Fields(cmd.Use); len(args) > 0 && len(use) > 1 && strings.Trim(use[1], "[]") == "NAME" {
			if args[0], err = resolveName(m, args[0]); err != nil {
				return err
			}
		}
		return run(cmd.Context(), m, args)
	}
}

// group makes cmd a parent of other commands, which refuses one it doesn't have.
func group(cmd *cobra.Command) *cobra.Command {
	cmd.SuggestionsMinimumDistance = 2
	cmd.Args = cobra.ArbitraryArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		return unknownCommand(cmd, args[0])
	}
	return cmd
}

func unknownCommand(parent *cobra.Command, name string) error {
	hint := "see: " + parent.CommandPath() + " --help"
	if similar := parent.SuggestionsFor(name); len(similar) > 0 {
		hint = "did you mean: " + parent.CommandPath() + " " + strings.Join(similar, ", or ")
	}
	for _, child := range parent.Commands() {
		if found, _, _ := child.Find([]string{name}); found != child && found != nil {
			hint = "did you mean: " + found.CommandPath()
		}
	}
	return &report.Error{Kind: report.ErrUsage, Err: fmt.Errorf("unknown command %q", name), Hint: hint}
}

// flagError blames a misspelt command, if there is one, rather than its flags.
func flagError(cmd *cobra.Command, err error) error {
	if cmd.HasSubCommands() && cmd.Flags().NArg() > 0 {
		return unknownCommand(cmd, cmd.Flags().Arg(0))
	}
	return usageError(cmd, "%w", err)
}

func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND]",
		Short:   "Show a command's help",
		Example: "  limabean help network allow",
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, rest, err := cmd.Root().Find(args)
			if err != nil {
				return err
			}
			if len(rest) > 0 {
				return unknownCommand(topic, rest[0])
			}
			topic.InitDefaultHelpFlag()
			return topic.Help()
		},
	}
}

func usageError(cmd *cobra.Command, format string, a ...any) error {
	return &report.Error{
		Kind: report.ErrUsage,
		Err:  fmt.Errorf(format, a...),
		Hint: "usage: " + cmd.UseLine() + "\nsee: " + cmd.CommandPath() + " --help",
	}
}

// The arguments that commands require, as errors call them.
const (
	argVM      = "the VM's name"
	argTargets = "a domain, an address or a preset"
)

// many is the limit of a command that takes any number of arguments.
const many = -1

// takes accepts the required arguments, and up to limit arguments in all.
func takes(limit int, required ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(required):
			return usageError(cmd, "missing %s", strings.Join(required[len(args):], ", then "))
		case limit != many && len(args) > limit:
			return usageError(cmd, "unexpected argument %q", args[limit])
		}
		return nil
	}
}

func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON")
}
