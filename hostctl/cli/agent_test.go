package cli_test

import (
	"os"
	"strings"
	"testing"
)

// typedAgent runs its prompt as a script, and then each line that is typed.
const typedAgent = `#!/bin/bash
[ "$1" != --version ] || exit 0
shift
talks=~/.claude/projects/${PWD//[^A-Za-z0-9]/-}
mkdir -p "$talks" && touch "$talks/1.jsonl"
[ "$1" != --continue ] || { echo "conversation resumed"; shift; }
eval "$1"
echo "agent ready"
while read -r line; do eval "$line"; done
`

func TestAgentOnATerminal(t *testing.T) {
	s := screen{newAgent(t)}
	home := s.env["HOME"]
	s.env["PATH"], s.env["LANG"], s.env["TMUX_TMPDIR"] = home+"/bin:"+os.Getenv("PATH"), "C.UTF-8", home
	s.env["ANTHROPIC_API_KEY"], s.env["TEXT"] = "made-up-key-0123456789", typedAgent
	// A session starts in a login shell, which here would forget the test's PATH.
	s.person(`cd && mkdir bin app && printf %s "$TEXT" >bin/claude && chmod +x bin/claude && cd app && git init -q &&
		limabean agent claude --yes -- 'echo "PATH=\"$PATH\"" >~/.profile' </dev/null`)
	s.tmux("new-session", "-d", "-x", "100", "-y", "40", "-c", home+"/app", "unset TMUX; exec bash --norc")
	s.Cleanup(func() {
		s.tmux("kill-server")
		_ = s.command("tmux", "-L", "limabean", "kill-server").Run() // It may have ended by itself.
	})
	run := func(line string) { s.press("clear; "+line+`; echo "code $?."`, "Enter") }

	// An answer stays on the screen, and the exit code is the agent's.
	run(`limabean agent claude -- 'echo the answer is $((6*7)); exit 3'`)
	if shown := s.shows("code 3.", "the answer is 42"); strings.Contains(shown, "exited") {
		t.Error("tmux had the last word")
	}

	// With its output in a file it doesn't wait for what is typed, and Ctrl-C stops it.
	run(`limabean agent claude >~/night.log`)
	s.shows("code 0.")
	run(`limabean agent claude -- 'trap "touch ~/stopped; exit" TERM; echo working $((1+1)) >&2; sleep 300 & wait' >~/night.log`)
	s.shows("working 2")
	s.press("C-c")
	s.eventually("the agent to stop", func() bool {
		_, err := os.Stat(s.env["LIMA_HOME"] + "/app/home/stopped")
		return err == nil
	})

	// Shift-Enter and focus events reach an agent that asks for them.
	run(`limabean agent claude`)
	s.shows("agent ready")
	s.press(`tmux show -s | grep -e extended-keys -e focus-events -e extkeys:`, "Enter")
	s.shows("extended-keys on", "focus-events on", "xterm*:extkeys")
	s.press("C-b", "d")
	s.shows("code 0.", "claude is still running")

	run(`limabean agent claude -- 'second task'`)
	s.shows("code 5.", "--task NAME")
	run(`limabean agent claude`)
	s.shows("focus-events on")

	// A restart cuts the session off, and the same command goes on with the conversation.
	s.press("tmux kill-server", "Enter")
	s.shows("to get its work")
	run(`limabean agent claude`)
	s.shows("conversation resumed")
	s.press("exit", "Enter")
	s.shows("code 0.")
	run(`limabean agent claude`)
	if shown := s.shows("Ctrl-B then D", "agent ready"); strings.Contains(shown, "resumed") {
		t.Error("a conversation that had ended was resumed")
	}
}
