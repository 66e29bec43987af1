package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn/api"
)

// A status is how a VM's work stands.
type status struct {
	Name    string `json:"name"`
	Status  string `json:"status"`
	Network string `json:"network"`
	// Tasks is nil if the VM can't be asked. It and Requests are the guest's word.
	Tasks    []task            `json:"tasks"`
	Requests []network.Request `json:"requests"`
	// Blocked and Pushes are those of the last day. Behind a gateway they are this computer's own record.
	Blocked []api.Entry `json:"blocked"`
	Pushes  []push      `json:"pushes"`

	gateway bool
}

// A push counts the git pushes to one repository that carried a secret.
type push struct {
	Repository string    `json:"repository"`
	Count      int       `json:"count"`
	Last       time.Time `json:"last"`
}

const (
	recent = 24 * time.Hour
	// statusWait keeps a guest that hangs from holding back what this computer knows.
	statusWait = time.Minute
	// maxRows is how many requests, blocks or pushes are printed.
	maxRows = 5
)

func statusCommand(a *cli.App) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Show the agent's tasks, their work, and what waits for you",
		Long: `Show each task of a VM, with its commits that you haven't fetched and its
uncommitted files. Then come the agent's requests, and the last day's blocks and
pushes. Without a NAME, the VM is this project's.`,
		Example: "  limabean status\n  limabean status app --json",
	}
	onVM(a, cmd, func(ctx context.Context, m *vm.Manager, v *vm.VM) error {
		s, err := statusOf(ctx, m, v)
		if asJSON {
			return cmp.Or(a.PrintJSON(s), err)
		}
		return cmp.Or(s.print(a), err)
	})
	cli.JSONFlag(cmd, &asJSON)
	return cmd
}

// statusOf returns what it could find, also with an error.
func statusOf(ctx context.Context, m *vm.Manager, v *vm.VM) (status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusWait)
	defer cancel()
	s := status{Name: v.Name, Status: v.Status, Network: v.Network, Requests: []network.Request{}, gateway: v.Gateway}
	var errs [4]error
	var wg sync.WaitGroup
	if v.Status == vm.Running {
		wg.Go(func() { s.Tasks, errs[0] = tasksWithWork(ctx, v) })
		wg.Go(func() {
			var all []network.Request
			all, errs[1] = network.RequestsOf(ctx, m, v)
			s.Requests = append(s.Requests, slices.DeleteFunc(all, func(r network.Request) bool { return r.State != api.RequestPending })...)
		})
	}
	var entries []api.Entry
	entries, errs[2] = network.LogSince(ctx, m, v, time.Now().Add(-recent))
	s.Pushes, errs[3] = recentPushes(m, v)
	wg.Wait()
	s.Blocked = append([]api.Entry{}, noteworthy(entries, s.Tasks...)...)
	slices.SortStableFunc(s.Blocked, func(a, b api.Entry) int { return b.Last.Compare(a.Last) })
	return s, errors.Join(errs[:]...)
}

// tasksWithWork returns the tasks also if their work can't be found.
func tasksWithWork(ctx context.Context, v *vm.VM) ([]task, error) {
	s, err := connect(ctx, v.Name)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	out, err := s.Script(sessionScript, "list")
	tasks := parseTasks(out)
	repo, cloned := v.Workspace()
	if err != nil || !cloned {
		return tasks, err
	}
	worktrees, err := repo.Worktrees(ctx, s)
	addWork(tasks, repo, worktrees)
	return tasks, err
}

func recentPushes(m *vm.Manager, v *vm.VM) ([]push, error) {
	uses, err := m.SecretUses(v)
	pushes, index := []push{}, map[string]int{}
	for _, u := range slices.Backward(uses) {
		path, isPush := strings.CutSuffix(u.Path, "/git-receive-pack")
		if !isPush || time.Since(u.Time) > recent {
			continue
		}
		repository := string(u.Host) + strings.TrimSuffix(path, ".git")
		if _, seen := index[repository]; !seen {
			index[repository], pushes = len(pushes), append(pushes, push{Repository: repository, Last: u.Time})
		}
		pushes[index[repository]].Count++
	}
	return pushes, err
}

// print fits 80 columns, but for a command that names a long VM or task.
func (s status) print(a *cli.App) error {
	fmt.Fprintf(a.Out, "%s is %s\n", s.Name, s.Status)
	var errs []error
	table := func(heading []string, rows [][]string, limit int) {
		if len(rows) > limit {
			rows = append(rows[:limit], []string{fmt.Sprintf("and %d more", len(rows)-limit)})
		}
		if len(rows) > 0 {
			fmt.Fprintln(a.Out)
			errs = append(errs, a.PrintTable(append([][]string{heading}, rows...)))
		}
	}
	table([]string{"TASK", "STATE", "UNFETCHED", "UNCOMMITTED"}, rowsOf(s.Tasks, func(t task) []string {
		return []string{t.Name, t.describe(), counted(t.Commits, "commit"), counted(t.Files, "file")}
	}), len(s.Tasks))
	table([]string{"REQUEST", "REASON"}, rowsOf(s.Requests, func(r network.Request) []string {
		return []string{cell(cmp.Or(r.Grant, r.Target), 36), cell(r.Reason, 42)}
	}), maxRows)
	table([]string{"BLOCKED", "LAST", "WHY"}, rowsOf(s.Blocked, func(e api.Entry) []string {
		return []string{cell(e.Method+" "+e.Name+e.Path, 40), ago(e.Last), cell(string(e.Reason), 28)}
	}), maxRows)
	table([]string{"PUSHED TO", "LAST", "REQUESTS"}, rowsOf(s.Pushes, func(p push) []string {
		return []string{cell(p.Repository, 56), ago(p.Last), strconv.Itoa(p.Count)}
	}), maxRows)
	fmt.Fprintln(a.Out)
	for _, line := range s.advice() {
		a.Say("%s", line)
	}
	return errors.Join(errs...)
}

// advice says how far to trust the tables, and what to do next.
func (s status) advice() (lines []string) {
	add := func(when bool, format string, a ...any) {
		if when {
			lines = append(lines, fmt.Sprintf(format, a...))
		}
	}
	add(s.Status != vm.Running, "its tasks are on its disk; to see them: limabean up %s", s.Name)
	add(s.Tasks != nil && len(s.Tasks) == 0, "it has no task; to start one: limabean agent claude")
	if len(s.Tasks)+len(s.Requests) > 0 {
		add(s.gateway, "tasks and requests are the VM's own word; blocks and pushes are the gateway's")
		add(!s.gateway, "all of this is the VM's own word")
	}
	first := func(state string) int {
		return slices.IndexFunc(s.Tasks, func(t task) bool { return t.State == state })
	}
	if i := first(interrupted); i >= 0 {
		add(true, "to resume:        %s", s.Tasks[i].attachCommand())
	} else if i := first(running); i >= 0 {
		add(true, "to attach:        %s", s.Tasks[i].attachCommand())
	}
	if i := first(ended); i >= 0 {
		add(true, "to read output:   limabean task log %s", s.Tasks[i].Name)
	}
	add(slices.ContainsFunc(s.Tasks, func(t task) bool { return t.loss != "" }), "to get the work:  limabean fetch %s", s.Name)
	add(len(s.Requests) > 0, "to answer:        limabean watch %s", s.Name)
	add(len(s.Blocked) > 0, "to see blocks:    %s --blocked --since 24h", spec.NetworkCommand("log", s.Name))
	return lines
}

func (t task) describe() string {
	idle := brief(time.Duration(t.Idle) * time.Second)
	switch t.State {
	case running:
		return "running, quiet " + idle
	case ended:
		return fmt.Sprintf("exit %d, %s ago", *t.ExitCode, idle)
	case stopped:
		return "stopped " + idle + " ago"
	}
	return t.State
}

func rowsOf[T any](items []T, row func(T) []string) (rows [][]string) {
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return rows
}

// cell returns a stranger's text as at most width characters.
func cell(text string, width int) string {
	if letters := []rune(ui.OneLine(text)); len(letters) > width {
		return string(letters[:width-1]) + "…"
	}
	return ui.OneLine(text)
}

func counted(n int, noun string) string {
	switch n {
	case 0:
		return "-"
	case 1:
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

func ago(t time.Time) string { return brief(max(0, time.Since(t))) + " ago" }

func brief(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}
