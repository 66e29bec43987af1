package agent

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
)

// Commands returns agent, init and fetch.
func Commands(a *cli.App) []*cobra.Command {
	return []*cobra.Command{agentCommand(a), initCommand(a), fetchCommand(a)}
}

func agentCommand(a *cli.App) *cobra.Command {
	var names []string
	for _, g := range All {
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
				return cli.UsageError(cmd, "name the agent: %s", strings.Join(names, ", "))
			case len(args) > 1 && cmd.ArgsLenAtDash() != 1:
				return cli.UsageError(cmd, "put -- before the agent's own arguments")
			}
			return nil
		},
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			return runAgent(ctx, a, m, All[slices.Index(names, args[0])], args[1:], yes)
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask before making or changing the VM")
	return cmd
}

func runAgent(ctx context.Context, a *cli.App, m *vm.Manager, g Agent, args []string, yes bool) error {
	v, err := upProject(ctx, a, m, g, yes)
	if err != nil {
		return err
	}
	if err := g.Install(ctx, m, v.Name); err != nil {
		return err
	}
	def, err := v.Definition()
	if err != nil {
		return err
	}
	onTerminal, began := ui.IsTerminal(a.In) && ui.IsTerminal(a.Out), time.Now()
	attaching := onTerminal && g.Running(ctx, v.Name)
	a.EndProgress()
	if attaching && len(args) > 0 {
		a.Note("%s is running already, so the arguments are not used", g.Name)
	}
	if !attaching && !g.HasKey(def.Environment) {
		first := "put the VM behind the gateway, "
		if v.Gateway {
			first = ""
		}
		m.Note("%s has no key for %s, which will ask you to log in unless you have; the VM can read that login\n"+
			"for a key that it can't read, %sexport %s, and run this again", v.Name, g.Name, first, g.keySource)
	}
	var command []string
	for _, word := range g.Command(args, onTerminal) {
		command = append(command, ui.Quote(word))
	}
	code, err := m.Shell(ctx, v.Name, command, vm.Streams{In: a.In, Out: a.Out, Err: a.Err})
	if err != nil {
		return err
	}
	if attaching {
		began = time.Time{} // It has been at work unwatched.
	}
	reportAgentBlocks(ctx, a, m, v.Name, began)
	if onTerminal && g.Running(ctx, v.Name) {
		a.Say("%s is still running in %s; to attach again: limabean agent %[1]s", g.Name, v.Name)
	}
	if def.Cloned {
		a.Say("to get its commits: limabean fetch %s", v.Name)
	}
	if code != 0 {
		return cli.ExitCode(code)
	}
	return nil
}

// upProject makes or starts the current project's VM, with what the agent needs.
// Without a project file, it makes do with the settings that init would write.
func upProject(ctx context.Context, a *cli.App, m *vm.Manager, g Agent, yes bool) (*vm.VM, error) {
	p, err := project.Find(m.Store)
	if errors.Is(err, project.ErrNone) {
		p, err = guessProject(ctx)
	}
	if err != nil {
		return nil, err
	}
	e, err := p.Begin(ctx, m)
	if err != nil {
		return nil, err
	}
	defer e.End()
	rules, err := spec.Build(m.Reporter, spec.PolicyFlags{Allow: []string{g.Preset}})
	if err != nil {
		return nil, err
	}
	patch := spec.Patch{Policy: spec.Adding(rules.Rules())}
	if _, has := e.Want.Secret(g.Key()); !has && g.Key() != "" {
		if patch.Add.Secrets, err = control.ParseSecrets([]string{g.Key()}); err != nil {
			return nil, err
		}
	}
	if err := e.Patch(ctx, patch); err != nil {
		return nil, err
	}
	return a.ApplyProject(ctx, e, yes)
}

// maxReported keeps a report from burying the agent's own output.
const maxReported = 25

// reportAgentBlocks lists what the VM's network has refused since a time.
func reportAgentBlocks(ctx context.Context, a *cli.App, m *vm.Manager, name string, since time.Time) {
	entries, err := network.Log(ctx, m, name)
	blocked := slices.DeleteFunc(learn.Blocked(entries), func(e api.Entry) bool { return e.Last.Before(since) })
	if len(blocked) > 0 {
		a.Say("limabean blocked:")
		if len(blocked) > maxReported {
			a.Say("  these, and %d more: %s --blocked", len(blocked)-maxReported, spec.NetworkCommand("log", name))
			blocked = blocked[:maxReported]
		}
		if err = learn.WriteTable(a.Err, blocked); err == nil {
			err = a.Suggest(m, name, blocked)
		}
	}
	if err != nil {
		a.Note("can't say what was blocked: %v", err)
	}
}
