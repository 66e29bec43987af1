package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/ui"
)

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
	return ui.Usage("unknown command %q", name).Hint("%s", hint)
}

// flagError blames a misspelt command, if there is one, rather than its flags.
func flagError(cmd *cobra.Command, err error) error {
	if cmd.HasSubCommands() && cmd.Flags().NArg() > 0 {
		return unknownCommand(cmd, cmd.Flags().Arg(0))
	}
	return UsageError(cmd, "%w", err)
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

// UsageError returns an error whose hint is the command's synopsis.
func UsageError(cmd *cobra.Command, format string, a ...any) error {
	return ui.Usage(format, a...).Hint("usage: %s\nsee: %s --help", cmd.UseLine(), cmd.CommandPath())
}

// The arguments that commands require, as errors call them.
const (
	ArgVM      = "the VM's name"
	argTargets = "a domain, an address or a preset"
)

// Many is the limit of a command that takes any number of arguments.
const Many = -1

// Takes accepts the required arguments, and up to limit arguments in all.
func Takes(limit int, required ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(required):
			return UsageError(cmd, "missing %s", strings.Join(required[len(args):], ", then "))
		case limit != Many && len(args) > limit:
			return UsageError(cmd, "unexpected argument %q", args[limit])
		}
		return nil
	}
}

// JSONFlag adds --json.
func JSONFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON")
}

// RefuseEmpty fails if one of the named flags was given an empty value, which
// would pass for not given. An unset shell variable after --policy must not make an open VM.
func RefuseEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if f := cmd.Flags().Lookup(name); f != nil && f.Changed && strings.Trim(f.Value.String(), `[]"`) == "" {
			return UsageError(cmd, "--%s is empty", name)
		}
	}
	return nil
}
