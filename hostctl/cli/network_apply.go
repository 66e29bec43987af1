package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

func (a *App) applyCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "apply NAME [FILE]",
		Short: "Replace the policy with a file's, or with the project's",
		Long: `Make a VM's policy that of a policy file, or of this project's ` + project.FileName + `.

The difference is printed. If it only narrows, it applies at once; anything else
needs a yes.`,
		Example:    "  limabean network apply agent team.conf\n  limabean network apply .",
		SuggestFor: []string{"set", "load", "import", "sync"},
		Args:       Takes(2, ArgVM),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 1 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.CompleteVM(cmd, args, typed)
		},
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			apply := func(source string, want *policy.File) error {
				return a.printOutcome(network.Apply(ctx, m, args[0], want, func(changes spec.Changes) error {
					return a.reviewPolicy(ctx, args[0], source, changes, yes)
				}))
			}
			if len(args) == 2 && args[1] != thisProject && !project.IsFile(args[1]) {
				want, err := policy.Read(args[1])
				if err != nil {
					return err
				}
				return apply(args[1], want)
			}
			p, err := project.Find(m.Store)
			if len(args) == 2 && args[1] != thisProject {
				p, err = project.Read(args[1])
			}
			if err != nil {
				return err
			}
			if err := apply(p.Source, p.Policy); err != nil {
				return err
			}
			return p.RulesApplied(m.Store, args[0])
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "accept the changes without a question")
	return cmd
}

func (a *App) reviewPolicy(ctx context.Context, name, source string, changes spec.Changes, yes bool) error {
	return a.Review(ctx, "changes to "+name+", for "+source+":", changes, yes, "Make these changes?")
}
