package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/project"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/vm"
)

// thisProject stands for the VM of the current folder's project, wherever a NAME goes.
const thisProject = "."

// resolveName returns the VM's name that an argument stands for.
func resolveName(m *vm.Manager, arg string) (string, error) {
	if arg != thisProject {
		return arg, nil
	}
	p, err := project.Find(m.Store)
	if err != nil {
		return "", err
	}
	return p.VMName(m.Store)
}

// nameOrProject returns the first argument, or the project's VM if there is none.
func nameOrProject(cmd *cobra.Command, m *vm.Manager, args []string) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	name, err := resolveName(m, thisProject)
	return name, missingName(cmd, err)
}

// missingName words project.ErrNone for a command that was given no name.
func missingName(cmd *cobra.Command, err error) error {
	if errors.Is(err, project.ErrNone) {
		return usageError(cmd, "missing %s, and %w; `limabean init` writes one", argVM, project.ErrNone)
	}
	return err
}

func (a *app) initCommand() *cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write " + project.FileName + ", which describes this project's VM",
		Long: `Write ` + project.FileName + ` in this folder, with the presets that its manifests and its
git remote call for. Then limabean up makes the VM, and . stands for its name.`,
		Example: "  limabean init\n  limabean init --from scout",
		Args:    takes(0),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("from") && from == "" {
				return usageError(cmd, "--from is empty")
			}
			return nil
		},
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, _ []string) error {
			from, err := resolveName(m, from)
			if err != nil {
				return err
			}
			path, text, err := project.Init(ctx, m, from)
			if err != nil {
				return err
			}
			fmt.Fprint(a.out, text)
			a.say("wrote %s\nmake its VM with: limabean up", path)
			return nil
		}),
	}
	cmd.Flags().StringVar(&from, "from", "", "take the rules from the VM `NAME`")
	completeFlags(cmd, a.completeVM, "from")
	return cmd
}

// review prints what a file would change, and asks unless that only narrows.
func (a *app) review(ctx context.Context, heading string, changes rules.Changes, yes bool, question string) error {
	if len(changes) > 0 {
		a.say("%s\n%s", heading, words.Text(changes))
	}
	if yes || !changes.NeedApproval() {
		return nil
	}
	return a.confirm(ctx, question)
}

// projectOptions are what a command adds to the project file.
type projectOptions struct {
	// Allow and Secrets are given to the VM if it lacks them.
	Allow, Secrets []string
	// Flags are up's other flags.
	Flags vm.UpOptions
	// Guess makes do without a file, with the settings that init would write.
	Guess bool
	Yes   bool
}

// upProject makes or starts the current project's VM, after showing what its file changes.
func (a *app) upProject(ctx context.Context, m *vm.Manager, o projectOptions) (*vm.VM, error) {
	p, err := project.Find(m.Store)
	if o.Guess && errors.Is(err, project.ErrNone) {
		p, err = project.Guess(ctx)
	}
	if err != nil {
		return nil, err
	}
	if def, _ := m.Store.Load(p.Name); def != nil {
		o.Secrets = slices.DeleteFunc(slices.Clone(o.Secrets), func(name string) bool {
			return slices.ContainsFunc(def.Secrets, func(s control.Secret) bool { return s.Name == name })
		})
	}
	o.Flags.Allow, o.Flags.Secrets = slices.Concat(o.Flags.Allow, o.Allow), slices.Concat(o.Flags.Secrets, o.Secrets)
	plan, err := p.Plan(ctx, m, o.Flags)
	if err != nil {
		return nil, err
	}
	heading, question := "changes to "+p.Name+", for "+p.Source+":", "Make these changes?"
	if plan.New {
		heading, question = "a new VM, "+p.Name+", for "+p.Source+":", "Create it?"
	} else if plan.Restarts {
		question = "Make these changes, and restart " + p.Name + "? Its files stay, and its programs end."
	}
	if err := a.review(ctx, heading, plan.Changes, o.Yes, question); err != nil {
		return nil, err
	}
	a.narrate()
	return plan.Up(ctx, m, a.asker(ctx, o.Yes || plan.Changes.NeedApproval(), "Restart "+p.Name+" to finish these changes? Its files stay, and its programs end."))
}
