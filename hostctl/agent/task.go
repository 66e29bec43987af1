package agent

import (
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

func taskCommand(a *cli.App) *cobra.Command {
	var name string
	var yes bool
	parent := &cobra.Command{
		Use:   "task",
		Short: "Read, stop or remove one of the agent's tasks",
		Long: `Read, stop or remove a task in this project's VM. limabean status lists the tasks,
and limabean agent AGENT --task TASK starts one. A main session has its agent's name.`,
		Example:    "  limabean task log fix-login\n  limabean task stop claude",
		SuggestFor: []string{"tasks"},
		Args:       cli.Takes(0),
		RunE:       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	parent.PersistentFlags().StringVar(&name, "vm", ".", "use the VM `NAME`; a dot is this project's")
	add := func(verb, short string, run func(ctx context.Context, v *vm.VM, task string) error) *cobra.Command {
		cmd := &cobra.Command{
			Use: verb + " TASK", Short: short, Example: "  limabean task " + verb + " fix-login", Args: cli.Takes(1, "the task's name"),
			RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
				if err := checkTask(args[0]); err != nil {
					return err
				}
				name, err := cli.ResolveName(m, name)
				if err != nil {
					return err
				}
				v, err := m.FindUsable(ctx, name)
				if err != nil {
					return err
				}
				return run(ctx, v, args[0])
			}),
		}
		parent.AddCommand(cmd)
		return cmd
	}
	add("log", "Print a task's output, also after it has ended", func(ctx context.Context, v *vm.VM, task string) error {
		return printLog(ctx, a, v, task)
	})
	add("stop", "Stop a task, and keep its work and its output", func(ctx context.Context, v *vm.VM, task string) error {
		return stopTask(ctx, a, v, task)
	})
	add("rm", "Remove a task, with its worktree and branch", func(ctx context.Context, v *vm.VM, task string) error {
		return removeTask(ctx, a, v, task, yes)
	}).Flags().BoolVarP(&yes, "yes", "y", false, "don't ask if it is running or has work that would go")
	return parent
}

func errNoTask(v *vm.VM, name string) error {
	return ui.NotFound("%s has no task named %s", v.Name, name).Hint("list its tasks with: limabean status %s", v.Name)
}

// maxLog is more than session.sh keeps of a task's output.
const maxLog = 5 << 20

func printLog(ctx context.Context, a *cli.App, v *vm.VM, name string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		code, err := lima.Shell(ctx, v.Name, "", []string{"bash", "-c", sessionScript, "limabean", "log", name}, nil, w, io.Discard)
		if err == nil && code == 4 {
			err = errNoTask(v, name)
		} else if err == nil && code != 0 {
			err = ui.Failure("%s didn't give the output of %s (exit code %d)", v.Name, name, code)
		}
		w.CloseWithError(err)
	}()
	text, err := io.ReadAll(io.LimitReader(r, maxLog))
	if err == nil {
		_, err = io.WriteString(a.Out, ui.Printable(string(text)))
	}
	return err
}

func stopTask(ctx context.Context, a *cli.App, v *vm.VM, name string) error {
	out, err := session(ctx, v.Name, "stop", name)
	switch {
	case err != nil:
		return ui.Failure("stopping %s: %w", name, err)
	case lastLine(out) == "unknown":
		return errNoTask(v, name)
	case lastLine(out) == "idle":
		a.Say("%s was not running", name)
	default:
		a.Say("%s is stopped; its work and its output stay", name)
	}
	return nil
}

// removeTask asks only if something would go that the person may still want.
func removeTask(ctx context.Context, a *cli.App, v *vm.VM, name string, yes bool) error {
	s, err := connect(ctx, v.Name)
	if err != nil {
		return err
	}
	defer s.Close()
	out, err := s.Script(sessionScript, "list")
	if err != nil {
		return err
	}
	tasks := parseTasks(out)
	i := slices.IndexFunc(tasks, func(t task) bool { return t.Name == name })
	if i < 0 {
		return errNoTask(v, name)
	}
	t, clone, risky := &tasks[i], "", tasks[i].State == running
	if risky {
		a.Note("%s is still running", name)
	}
	if repo, ok := v.Workspace(); ok && t.hasWorktree() {
		clone = repo.GuestDir()
		account, workErr := repo.Account(ctx, s)
		addWork(tasks, repo, account.Worktrees)
		switch {
		case workErr != nil:
			risky = true
			a.Note("can't tell what work %s has: %v", name, workErr)
		case !t.counted:
			risky = true
			a.Note("can't tell what work %s has: git no longer knows its folder as a worktree", name)
		case t.loss != "":
			risky = true
			a.Note("%s has work that would go: %s\nto get it: limabean fetch %s", name, t.loss, v.Name)
		}
	}
	s.Close() // The answer may take longer than a session lasts.
	if err := a.Asker(ctx, yes || !risky, "Remove "+name+"?")(); err != nil {
		return err
	}
	// Only the branch that is checked out was looked at, so any other stays.
	if _, err := session(ctx, v.Name, "remove", name, clone, t.Branch); err != nil {
		return ui.Failure("removing %s: %w", name, err)
	}
	a.Say("removed %s", name)
	return nil
}
