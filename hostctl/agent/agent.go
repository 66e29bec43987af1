// Package agent installs a coding agent in a VM, and runs it there in a tmux
// session that outlives the terminal.
package agent

import (
	"context"
	_ "embed"
	"os"
	"slices"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

// Agent is a coding agent that npm installs.
type Agent struct {
	// Name is its command, and its tmux session.
	Name string
	// Preset has the domains of its API and its login.
	Preset string
	// Keys are the known secrets that it can use, in its own order of preference.
	Keys []string

	npmPackage string
	// keySource says where a person gets a key.
	keySource string
}

// All lists the agents. start.sh has the flags and first-run answers of each.
var All = []Agent{
	{"claude", "claude", []string{"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"}, "@anthropic-ai/claude-code",
		"a key from https://platform.claude.com/settings/keys as ANTHROPIC_API_KEY, or the token of `claude setup-token` as CLAUDE_CODE_OAUTH_TOKEN"},
	{"codex", "openai", []string{"OPENAI_API_KEY"}, "@openai/codex", "a key from https://platform.openai.com/api-keys as OPENAI_API_KEY"},
	{"gemini", "gemini", []string{"GEMINI_API_KEY"}, "@google/gemini-cli", "a key from https://aistudio.google.com/apikey as GEMINI_API_KEY"},
}

// Key returns the first of the agent's keys that this process's environment has, or "".
func (a Agent) Key() string {
	if i := slices.IndexFunc(a.Keys, func(key string) bool { return os.Getenv(key) != "" }); i >= 0 {
		return a.Keys[i]
	}
	return ""
}

// HasKey reports whether a VM with these settings has one of the agent's keys, as a secret or a variable.
func (a Agent) HasKey(s spec.Environment) bool {
	return slices.ContainsFunc(a.Keys, func(key string) bool {
		return s.Env[key] != "" || slices.ContainsFunc(s.Secrets, func(secret control.Secret) bool { return secret.Name == key })
	})
}

// installScript installs the package $2, unless the command $1 is there. Debian
// 12 and Ubuntu 24.04 have Node 18, which Gemini CLI refuses.
const installScript = `! command -v "$1" || exit 0
newer=; [ "$1" != gemini ] || [ "$(node -p 'parseInt(process.versions.node)')" -ge 20 ] || newer=node@22
npm install --global --prefix ~/.local --no-audit --no-fund --loglevel=error $newer "$2"`

// Install gives a running VM the agent and tmux, unless its disk has had them.
func (a Agent) Install(ctx context.Context, m *vm.Manager, name string) error {
	if _, err := lima.Script(ctx, name, "command -v tmux"); err != nil {
		if _, err := m.Set(ctx, name, spec.Patch{Add: spec.Spec{Packages: []string{"tmux"}}}, nil); err != nil {
			return err
		}
	}
	return m.InstallTool(ctx, name, a.Name, []policy.Name{"registry.npmjs.org"}, installScript, a.Name, a.npmPackage)
}

// Running reports whether the agent has a session in the VM.
func (a Agent) Running(ctx context.Context, name string) bool {
	_, err := lima.Script(ctx, name, `tmux -L limabean has-session -t "=$1"`, a.Name)
	return err == nil
}

var (
	//go:embed start.sh
	startScript string
	//go:embed session.sh
	sessionScript string
)

// Command returns the guest's command that runs the agent with args. With a
// terminal it does so in the agent's session, or attaches to the one there is.
func (a Agent) Command(args []string, terminal bool) []string {
	command := append([]string{"bash", "-c", startScript, "limabean", a.Name}, args...)
	if terminal {
		return append([]string{"bash", "-c", sessionScript, "limabean", a.Name}, command...)
	}
	return command
}
