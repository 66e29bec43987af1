package agent

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/ui"
)

// A task is one of a VM's agent sessions. A main session has its agent's name.
// All of it is the guest's word.
type task struct {
	Name  string `json:"name"`
	Agent string `json:"agent"`
	// State is "running", "ended", "stopped", or "interrupted" if a restart ended it.
	State    string `json:"state"`
	ExitCode *int   `json:"exit_code,omitempty"`
	// Idle is the seconds since a running task's last output, or since the end of one that ended or was stopped.
	Idle int `json:"idle_seconds"`
	// Branch, Commits and Files describe its worktree, if it has one: the commits
	// that were neither fetched nor pushed, and the uncommitted files.
	Branch  string `json:"branch,omitempty"`
	Commits int    `json:"unfetched_commits"`
	Files   int    `json:"uncommitted_files"`
	// loss is the work that only the VM has, in words, or "".
	loss string
	// counted says that its worktree was found, so that loss is complete.
	counted bool
}

// The values of task.State.
const (
	running     = "running"
	ended       = "ended"
	stopped     = "stopped"
	interrupted = "interrupted"
)

// taskName matches what is plain text to a shell, tmux and git alike. The name of
// a run in the foreground has a plus, so that no person's task can have it.
var taskName = regexp.MustCompile(`^[A-Za-z0-9][\w+-]{0,31}$`)

func checkTask(name string) error {
	if !taskName.MatchString(name) {
		return ui.Usage("%.60q is not a task's name", name).Hint("use up to 32 letters, digits, - and _, as in fix-login")
	}
	return nil
}

func checkNewTask(name string) error {
	if isAgent(name) || strings.Contains(name, "+") {
		return ui.Usage("%.60q can't name a task", name).Hint("use letters, digits, - and _, as in fix-login, and no agent's name")
	}
	return checkTask(name)
}

// hasWorktree reports whether the task was made by --task.
func (t task) hasWorktree() bool { return checkNewTask(t.Name) == nil }

func (t task) attachCommand() string {
	if t.hasWorktree() {
		return "limabean agent " + t.Agent + " --task " + t.Name
	}
	return "limabean agent " + t.Agent
}

// session calls a function of session.sh in the VM, over a shell of its own, and returns its output.
func session(ctx context.Context, name string, args ...string) (string, error) {
	s, err := connect(ctx, name)
	if err != nil {
		return "", err
	}
	defer s.Close()
	return s.Script(sessionScript, args...)
}

// connect starts the one shell over which a command syncs, looks at the clone and calls session.sh.
func connect(ctx context.Context, name string) (*workspace.Session, error) {
	return workspace.Connect(ctx, name, syncFunctions)
}

// sessionCommand is the same call as a command for [vm.Manager.Shell].
func sessionCommand(args ...string) (words []string) {
	for _, word := range append([]string{"bash", "-c", sessionScript, "limabean"}, args...) {
		words = append(words, ui.Quote(word))
	}
	return words
}

// lastLine leaves out what git's hooks printed before a script's answer.
func lastLine(out string) string {
	out = strings.TrimSpace(out)
	return out[strings.LastIndexByte(out, '\n')+1:]
}

var taskLine = regexp.MustCompile(`(?m)^task (\S+) (\S+) (running|stopped|interrupted|\d{1,3}) (-?\d{1,9})$`)

// parseTasks returns the tasks in the output of session.sh's list, by name.
func parseTasks(out string) []task {
	tasks := []task{}
	for _, m := range taskLine.FindAllStringSubmatch(out, -1) {
		idle, _ := strconv.Atoi(m[4])
		t := task{Name: m[1], Agent: m[2], State: m[3], Idle: max(0, idle)}
		if code, err := strconv.Atoi(t.State); err == nil {
			t.State, t.ExitCode = ended, &code
		}
		if checkTask(t.Name) == nil && isAgent(t.Agent) {
			tasks = append(tasks, t)
		}
	}
	slices.SortFunc(tasks, func(a, b task) int { return strings.Compare(a.Name, b.Name) })
	return tasks
}

// addWork gives each task the unsaved work of its worktree in the clone of repo.
func addWork(tasks []task, repo workspace.Repo, worktrees []workspace.Worktree) {
	for i := range tasks {
		t := &tasks[i]
		for n, w := range worktrees {
			if t.hasWorktree() && strings.HasSuffix(w.Dir, "/"+repo.GuestDir()+".tasks/"+t.Name) || !t.hasWorktree() && n == 0 {
				t.Branch, t.Commits, t.Files, t.loss = ui.OneLine(w.Branch), w.Commits, w.Files, w.Loss()
				t.counted = !w.Absent
			}
		}
	}
}
