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
			if len(args) == 2 && args[1] != thisProject && !project.IsFile(args[1]) {
				return a.applyFile(ctx, m, args[0], args[1], yes)
			}
			p, err := project.Find(m.Store)
			if len(args) == 2 && args[1] != thisProject {
				p, err = project.Read(args[1])
			}
			if err != nil {
				return err
			}
			return a.applyProjectRules(ctx, m, args[0], p, yes)
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "accept the changes without a question")
	return cmd
}

func (a *App) applyFile(ctx context.Context, m *vm.Manager, name, path string, yes bool) error {
	want, err := spec.ReadPolicy(path)
	if err != nil {
		return err
	}
	return a.printOutcome(network.Apply(ctx, m, name, func(have spec.Spec) (*policy.File, error) {
		changes := spec.DiffPolicy(have.Policy, have.Under(want).Policy)
		return want, a.Review(ctx, "changes to "+name+", for "+path+":", changes, yes, "Make these changes?")
	}))
}

func (a *App) applyProjectRules(ctx context.Context, m *vm.Manager, name string, p *project.Project, yes bool) error {
	err := a.printOutcome(network.Apply(ctx, m, name, func(have spec.Spec) (*policy.File, error) {
		want, err := p.Rules(ctx, have.Policy)
		if err == nil && !have.Gateway {
			err = spec.NeedGateway(name, policy.New(), want)
		}
		if err != nil {
			return nil, err
		}
		if have.Policy != nil && want.Digest() == have.Policy.Digest() && !spec.LeftOpen(have.Policy) {
			return have.Policy, nil // with its comments
		}
		changes := spec.DiffPolicy(have.Policy, have.Under(want).Policy)
		opened, err := a.ReviewProject(ctx, "changes to "+name+", for "+p.Source+":", changes, yes, "Make these changes?")
		if err != nil {
			return nil, err
		}
		return want, want.Add(opened...)
	}))
	if err != nil {
		return err
	}
	return p.RulesApplied(ctx, m.Store, name)
}
