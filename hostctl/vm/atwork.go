package vm

import (
	"context"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
)

// atWorkWait keeps a guest that hangs from holding up its own stop.
const atWorkWait = 15 * time.Second

// NoteAtWork names the agents' sessions that a stop would end, and reports whether
// there are any. The agent command keeps each in the guest's tmux server "limabean".
// A VM that is stopped, or doesn't answer, has none.
func NoteAtWork(ctx context.Context, r ui.Reporter, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, atWorkWait)
	defer cancel()
	if checkName(name) != nil {
		return false
	}
	out, _ := lima.Script(ctx, name, `tmux -L limabean list-sessions -F 'at work: #S'`)
	var sessions []string
	for line := range strings.Lines(out) {
		if session, ok := strings.CutPrefix(line, "at work: "); ok {
			sessions = append(sessions, ui.OneLine(session))
		}
	}
	if len(sessions) > 0 {
		r.Note("an agent is at work in %s, and would be cut off: %.200s", name, strings.Join(sessions, ", "))
	}
	return len(sessions) > 0
}
