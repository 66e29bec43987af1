// Package agent runs coding agents in a project's VM, and moves their work in and
// out. Each run is a task: a tmux session in the guest that outlives the terminal.
package agent

import (
	_ "embed"
	"fmt"
	"slices"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// An agent is a coding agent that npm installs.
type agent struct {
	// name is its command, and the name of its main session.
	name       string
	npmPackage string
	// preset has the domains of its API and its login, and api is the API's host.
	preset string
	api    policy.Name
	key    credential
	// noLogin is why logging in may not work.
	noLogin string
	// unasked is a host that it looks up at each start, whatever its settings say.
	unasked string
}

// agents lists the agents. start.sh has the flags and first-run answers of each.
var agents = []agent{
	{
		name: "claude", npmPackage: "@anthropic-ai/claude-code", preset: "claude", api: "api.anthropic.com",
		key: credential{
			names:  []string{"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"},
			source: "make one at https://platform.claude.com/settings/keys, or for a subscription run: claude setup-token",
		},
	},
	{
		name: "codex", npmPackage: "@openai/codex", preset: "openai", api: "api.openai.com",
		key:     credential{names: []string{"OPENAI_API_KEY"}, source: "make one at https://platform.openai.com/api-keys"},
		unasked: "raw.githubusercontent.com",
	},
	{
		name: "gemini", npmPackage: "@google/gemini-cli", preset: "gemini", api: "generativelanguage.googleapis.com",
		key:     credential{names: []string{"GEMINI_API_KEY"}, source: "make one at https://aistudio.google.com/apikey"},
		noLogin: "Gemini CLI no longer takes a personal Google login, only an organisation's",
	},
}

func agentNames() (names []string) {
	for _, g := range agents {
		names = append(names, g.name)
	}
	return names
}

// noteworthy returns the blocks among entries, but for the lookups that the tasks'
// agents make unasked. The log still has those.
func noteworthy(entries []api.Entry, tasks ...task) []api.Entry {
	return slices.DeleteFunc(learn.Blocked(entries), func(e api.Entry) bool {
		return e.Method == "" && slices.ContainsFunc(agents, func(g agent) bool {
			return g.unasked == e.Name && slices.ContainsFunc(tasks, func(t task) bool { return t.Agent == g.name })
		})
	})
}

func isAgent(name string) bool { return slices.Contains(agentNames(), name) }

var (
	//go:embed install.sh
	installScript string
	//go:embed start.sh
	startScript string
	//go:embed session.sh
	sessionScript string
)

// registry is all that an installation may reach beyond the VM's own rules.
const registry policy.Name = "registry.npmjs.org"

// installer returns the script that installs the agent. One that works is kept, unless newest is set.
func (g agent) installer(newest bool) string {
	return fmt.Sprintf("agent=%s package=%s newest=%t\n%s", g.name, g.npmPackage, newest, installScript)
}
