package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
)

// run starts the agent in a VM that is ready for it, or attaches to it.
func (l launch) run(ctx context.Context, a *cli.App, m *vm.Manager, v *vm.VM) error {
	began, foreground := time.Now(), !l.detach && (!ui.IsTerminal(a.In) || !ui.IsTerminal(a.Out))
	t := task{Name: cmp.Or(l.task, l.agent.name), Agent: l.agent.name}
	if foreground && l.task == "" {
		// Scripts may run several at once, and beside the main session.
		t.Name += "+" + strings.ToLower(rand.Text()[:4])
	}
	state, err := l.prepare(ctx, m, v, t)
	a.EndProgress()
	switch {
	case err != nil:
		return err
	case state == "running" && foreground:
		return l.errBusy(v, t)
	case state == "running" && l.detach:
		a.Say("%s is running already in %s; to attach: %s", t.Name, v.Name, t.attachCommand())
		return nil
	case l.detach:
		a.Say("%s is running in %s\nto see how it goes: limabean status\nto attach:          %s", t.Name, v.Name, t.attachCommand())
		return nil
	case state == "running":
		began = time.Time{} // Report every block, since nobody saw the earlier ones.
	}
	code, err := l.follow(ctx, a, m, v, t, state, foreground)
	if err != nil {
		return err
	}
	reportBlocks(ctx, a, m, v.Name, t, began)
	if !foreground {
		if out, _ := session(ctx, v.Name, "list"); slices.ContainsFunc(parseTasks(out), func(o task) bool { return o.Name == t.Name && o.State == running }) {
			a.Say("%s is still running in %s; to attach again: %s", t.Name, v.Name, t.attachCommand())
		}
	}
	if _, cloned := v.Workspace(); cloned {
		a.Say("to get its work: limabean fetch %s", v.Name)
	}
	if code != 0 {
		return cli.ExitCode(code)
	}
	return nil
}

// syncAndCall brings the VM up to date, and then calls a function of session.sh.
func (l launch) syncAndCall(ctx context.Context, m *vm.Manager, v *vm.VM, args []string) (string, error) {
	s, err := connect(ctx, v.Name)
	if err != nil {
		return "", err
	}
	defer s.Close()
	sent, err := send(ctx, m, v, s, false)
	if sent.news { // The notes are repeated only when a file has changed.
		m.Notes(sent.leftOut...)
	}
	switch {
	case err == nil:
		return s.Script(sessionScript, args...)
	case l.task != "" || ctx.Err() != nil:
		return "", err // A task must start from the person's commit. The main session can do without.
	}
	m.Note("%s is not up to date: %v", v.Name, err)
	return session(ctx, v.Name, args...) // The first shell may have ended.
}

// prepare readies the task in the guest, and with --detach starts it. It returns
// "new", "resumed", or "running" if the task was at this very work already.
func (l launch) prepare(ctx context.Context, m *vm.Manager, v *vm.VM, t task) (state string, err error) {
	// A mount has the same path in the guest.
	dir, err := project.CurrentDir()
	if err != nil {
		return "", err
	}
	var commit string
	if repo, cloned := v.Workspace(); cloned {
		dir = repo.GuestDir()
	}
	if l.task != "" {
		commit = workspace.HostHead
	}
	out, err := l.syncAndCall(ctx, m, v, append([]string{"prepare", t.Name, t.Agent, dir, commit, strconv.FormatBool(l.detach), startScript}, l.args...))
	if err != nil {
		return "", ui.Failure("starting %s in %s: %w", t.Name, v.Name, err)
	}
	// What the guest lacks is only ever put back by the person's own command.
	switch state = lastLine(out); state {
	case "new", "resumed", "running":
		return state, nil
	case "busy":
		return "", l.errBusy(v, t)
	case "no-tmux":
		return "", ui.Failure("%s has no tmux, in which agents run", v.Name).Hint("to install it: limabean set %s --package tmux", v.Name)
	case "no-agent":
		return "", ui.Failure("%s is gone from %s", t.Agent, v.Name).Hint("to install it again: limabean agent %s --update", t.Agent)
	case "no-clone":
		return "", ui.Failure("the clone is gone from %s", v.Name).Hint("to make it again: limabean set %s --clone .", v.Name)
	}
	return "", ui.Failure("starting %s in %s: the guest says %.200q", t.Name, v.Name, state)
}

func (l launch) errBusy(v *vm.VM, t task) error {
	return ui.Conflict("%s is running already in %s, and takes no new arguments", t.Name, v.Name).
		Hint("to start this beside it, give it a name of its own: limabean agent %s --task NAME -- ...\nto attach: %s", l.agent.name, t.attachCommand())
}

// stopWait bounds the stopping of an agent whose caller was interrupted.
const stopWait = 30 * time.Second

// follow shows the task until it ends or the person leaves it, and returns its exit code.
func (l launch) follow(ctx context.Context, a *cli.App, m *vm.Manager, v *vm.VM, t task, state string, foreground bool) (int, error) {
	streams, verb := vm.Streams{In: a.In, Out: a.Out, Err: a.Err, Clipboard: l.clipboard}, "attach"
	if foreground {
		verb = "foreground"
		if ui.IsTerminal(a.In) {
			streams.In = nil // Agents would wait for the end of what is typed.
		}
	}
	code, err := m.Shell(ctx, v.Name, sessionCommand(verb, t.Name, state), streams)
	if foreground && (err != nil || code == lostConnection) {
		// The end of an ssh session that has no terminal leaves its processes running.
		stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopWait)
		defer cancel()
		if _, err := session(stopping, v.Name, "stop", t.Name); err != nil {
			a.Note("%s may still be at work; to stop it: limabean task stop %s", t.Agent, t.Name)
		}
	}
	return code, err
}

// lostConnection is ssh's own exit code.
const lostConnection = 255

// maxReported keeps a report from burying the agent's own output.
const maxReported = 25

// reportBlocks lists what the VM's network has refused since a time.
func reportBlocks(ctx context.Context, a *cli.App, m *vm.Manager, name string, t task, since time.Time) {
	entries, err := network.Log(ctx, m, name)
	blocked := slices.DeleteFunc(noteworthy(entries, t), func(e api.Entry) bool { return e.Last.Before(since) })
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
