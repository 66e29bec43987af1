package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/agents"
	"github.com/limabean/limabean/hostctl/internal/network"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/spf13/cobra"
)

func (a *app) agentCommand() *cobra.Command {
	var names []string
	for _, g := range agents.All {
		names = append(names, g.Name)
	}
	var yes bool
	cmd := &cobra.Command{
		Use:   "agent " + strings.Join(names, "|") + " [-- ARGS]",
		Short: "Run a coding agent on this project, in a VM of its own",
		Long: `Run a coding agent in the VM of this folder's project, with no permission prompts.

The VM is that of .limabean.yaml, or else one behind the gateway with a clone of
the repository. The agent's key, if your environment has it, becomes a secret.

The agent outlives the terminal: Ctrl-B then D leaves it running, and the same
command attaches again. Without a terminal it runs once, in the foreground.`,
		Example:    "  limabean agent claude\n  limabean agent claude -- --continue\n  limabean agent codex --yes -- exec 'Make the tests pass' >answer.txt",
		SuggestFor: names,
		ValidArgs:  names,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0 || !slices.Contains(names, args[0]):
				return usageError(cmd, "name the agent: %s", strings.Join(names, ", "))
			case len(args) > 1 && cmd.ArgsLenAtDash() != 1:
				return usageError(cmd, "put -- before the agent's own arguments")
			}
			return nil
		},
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			return a.runAgent(ctx, m, agents.All[slices.Index(names, args[0])], args[1:], yes)
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask before making or changing the VM")
	return cmd
}

func (a *app) runAgent(ctx context.Context, m *vm.Manager, g agents.Agent, args []string, yes bool) error {
	o := projectOptions{Allow: []string{g.Preset}, Guess: true, Yes: yes}
	if key := g.Key(); key != "" {
		o.Secrets = []string{key}
	}
	v, err := a.upProject(ctx, m, o)
	if err != nil {
		return err
	}
	if err := g.Install(ctx, m, v.Name); err != nil {
		return err
	}
	def, err := m.Definition(v)
	if err != nil {
		return err
	}
	onTerminal, began := isTerminal(a.in) && isTerminal(a.out), time.Now()
	attaching := onTerminal && g.Running(ctx, v.Name)
	a.endProgress()
	if attaching && len(args) > 0 {
		a.note(g.Name + " is running already, so the arguments are not used")
	}
	if !attaching && !g.HasKey(def.Settings) {
		m.Note(agents.NoKey{VM: v.Name, Agent: g, Gateway: v.Gateway})
	}
	var command []string
	for _, word := range g.Command(args, onTerminal) {
		command = append(command, words.Quote(word))
	}
	code, err := m.Shell(ctx, v.Name, command, vm.Streams{In: a.in, Out: a.out, Err: a.err})
	if err != nil {
		return err
	}
	if attaching {
		began = time.Time{} // It has been at work unwatched.
	}
	a.reportAgentBlocks(ctx, m, v.Name, began)
	if onTerminal && g.Running(ctx, v.Name) {
		a.say("%s is still running in %s; to attach again: limabean agent %[1]s", g.Name, v.Name)
	}
	if def.Cloned {
		a.say("to get its commits: limabean fetch %s", v.Name)
	}
	if code != 0 {
		return exitCode(code)
	}
	return nil
}

// reportAgentBlocks lists what the VM's network has refused since a time.
func (a *app) reportAgentBlocks(ctx context.Context, m *vm.Manager, name string, since time.Time) {
	entries, err := network.Log(ctx, m, name)
	blocked := slices.DeleteFunc(learn.Blocked(entries), func(e api.Entry) bool { return e.Last.Before(since) })
	if len(blocked) > 0 {
		a.say("limabean blocked:")
		if len(blocked) > maxReported {
			a.say("  these, and %d more: %s --blocked", len(blocked)-maxReported, words.NetworkCommand("log", name))
			blocked = blocked[:maxReported]
		}
		if err = learn.WriteTable(a.err, blocked); err == nil {
			err = a.suggest(m, name, blocked)
		}
	}
	if err != nil {
		a.note("can't say what was blocked: " + err.Error())
	}
}
