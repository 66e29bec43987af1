package words

import (
	"github.com/limabean/limabean/hostctl/internal/agents"
	"github.com/limabean/limabean/hostctl/internal/report"
)

var keySources = map[string]string{
	"claude": "a key from https://platform.claude.com/settings/keys as ANTHROPIC_API_KEY, or the token of `claude setup-token` as CLAUDE_CODE_OAUTH_TOKEN",
	"codex":  "a key from https://platform.openai.com/api-keys as OPENAI_API_KEY",
	"gemini": "a key from https://aistudio.google.com/apikey as GEMINI_API_KEY",
}

func agentText(m report.Message) string {
	if m, ok := m.(agents.NoKey); ok {
		return m.VM + " has no key for " + m.Agent.Name + ", which will ask you to log in unless you have; the VM can read that login\n" +
			"for a key that it can't read, " + when(!m.Gateway, "put the VM behind the gateway, ") + "export " + keySources[m.Agent.Name] + ", and run this again"
	}
	return ""
}
