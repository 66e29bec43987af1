package agent

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

// Commands returns agent, and the commands around its work.
func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{agentCommand(a), taskCommand(a), statusCommand(a), initCommand(a), syncCommand(a), fetchCommand(a)}
}

// onVM has a command take a VM's name, or else use the project's VM.
func onVM(a *cli.App, cmd *cobra.Command, run func(context.Context, *vm.Manager, *vm.VM) error) {
	cmd.Args, cmd.ValidArgsFunction = cli.Takes(1), a.CompleteVM
	cmd.RunE = a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
		name, err := cli.NameOrProject(cmd, m, args)
		if err != nil {
			return err
		}
		v, err := m.Find(ctx, name)
		if err != nil {
			return err
		}
		return run(ctx, m, v)
	})
}

// A launch is what the agent command was asked for.
type launch struct {
	agent agent
	args  []string
	// task is empty for the project's main session.
	task                                               string
	detach, update, login, push, clipboard, fresh, yes bool
}

func agentCommand(a *cli.App) *cobra.Command {
	names := agentNames()
	var l launch
	cmd := &cobra.Command{
		Use:   "agent " + strings.Join(names, "|") + " [flags] [-- ARGS]",
		Short: "Run a coding agent on this project, in a VM of its own",
		Long: `Run a coding agent in the VM of this folder's project, with no permission prompts.

The VM is that of .limabean.yaml, or else one behind the gateway with a clone of
the repository, which can download what the project needs and can't upload. The
agent's key is taken from your environment or asked for, and stays outside the VM.

The agent outlives the terminal: Ctrl-B then D leaves it running, and the same
command attaches again. Without a terminal it runs once, in the foreground.`,
		Example: `  limabean agent claude
  limabean agent claude --task fix-login --detach -- 'Make the login test pass'
  limabean agent codex --yes -- exec 'Make the tests pass' >answer.txt`,
		SuggestFor: names,
		ValidArgs:  names,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0 || !slices.Contains(names, args[0]):
				return cli.UsageError(cmd, "name the agent: %s", strings.Join(names, ", "))
			case len(args) > 1 && cmd.ArgsLenAtDash() != 1:
				return cli.UsageError(cmd, "put -- before the agent's own arguments")
			case cmd.Flags().Changed("task"):
				return checkNewTask(l.task)
			}
			return nil
		},
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			l.agent, l.args = agents[slices.Index(names, args[0])], args[1:]
			v, err := l.upProject(ctx, a, m)
			if err != nil {
				return err
			}
			return l.run(ctx, a, m, v)
		}),
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if !strings.HasPrefix(err.Error(), "unknown ") {
			return cli.UsageError(cmd, "%w", err)
		}
		return ui.Usage("%w", err).Hint("put -- before the agent's own flags, as in: limabean agent claude -- --continue\nsee: limabean agent --help")
	})
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&l.task, "task", "", "work beside other sessions, in a worktree on the branch agent/`TASK`")
	f.BoolVarP(&l.detach, "detach", "d", false, "start the agent and return")
	f.BoolVar(&l.push, "push", false, "let it push branches under agent/ to the origin")
	f.BoolVar(&l.login, "login", false, "log in inside the VM, in place of a key; the VM can read the login and upload to its provider")
	f.BoolVar(&l.update, "update", false, "install the agent's newest version first")
	f.BoolVar(&l.clipboard, "clipboard", false, "let the VM use your terminal's clipboard")
	cli.FreshFlag(cmd, &l.fresh)
	f.BoolVarP(&l.yes, "yes", "y", false, "don't ask before making or changing the VM")
	return cmd
}

// upProject makes or starts the current project's VM, with the agent in it.
// Without a project file, it makes do with the settings that init would write.
func (l launch) upProject(ctx context.Context, a *cli.App, m *vm.Manager) (*vm.VM, error) {
	p, err := project.Find(m.Store)
	if errors.Is(err, project.ErrNone) {
		p, err = guessProject(ctx)
	}
	if err != nil {
		return nil, err
	}
	v, err := l.apply(ctx, a, m, p)
	if err != nil {
		return nil, err
	}
	return v, m.InstallTool(ctx, v.Name, l.agent.name, []policy.Name{registry}, l.agent.installer(l.update), l.update)
}

// apply asks one question about all that the VM needs, and makes the change.
func (l launch) apply(ctx context.Context, a *cli.App, m *vm.Manager, p *project.Project) (*vm.VM, error) {
	e, err := p.Begin(ctx, m)
	if err != nil {
		return nil, err
	}
	defer e.End()
	e.Fresh = l.fresh
	if err := l.patch(ctx, e, agentKeys(a, m, l.yes)); err != nil {
		return nil, err
	}
	installed := l.agent.installedIn(e)
	v, err := a.ApplyProject(ctx, e, l.yes)
	// A no to a changed file must not keep a person from the agent that they have.
	if errors.Is(err, ui.ErrDeclined) && installed && e.VM.Usable() == nil && (e.Have.Gateway || e.Have.Locked()) && !l.push && !l.login {
		a.Say("%s stays as it is", e.Name)
		return e.VM, nil
	}
	return v, err
}

func (l launch) patch(ctx context.Context, e *project.Edit, keys keyring) error {
	if err := requireBoundary(e); err != nil {
		return err
	}
	if l.task != "" && e.Want.Clone == "" {
		return ui.Conflict("a task needs a clone to make its worktree from, and %s has none", e.Name).
			Hint("in %s, write `workspace: clone`", e.Project.Source)
	}
	if err := l.agent.connect(ctx, e, keys, l.login); err != nil {
		return err
	}
	if l.push {
		if err := allowPush(ctx, e, keys); err != nil {
			return err
		}
	}
	offerSettings(e)
	// A guest can make an installation fail, so each try needs the person's word.
	if !e.Unused() && !l.agent.installedIn(e) && !l.update {
		e.Remark(spec.Change{Key: "install", Value: l.agent.name + ", for which " + string(registry) + " is opened meanwhile"})
	}
	return e.Patch(ctx, spec.Patch{Add: spec.Spec{Installers: map[string]string{l.agent.name: l.agent.installer(false)}}})
}
