package mcp

import (
	"context"
	"errors"
	"math"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

// untilOutputEnds runs its argument, and lasts until every process has closed
// the command's output, as the ssh session does. So timeout, its parent, is
// still there to end what the command left running.
const untilOutputEnds = `trap 'sleep 1; kill -KILL 0' TERM; set -o pipefail
{ { bash -c -- "$1" 2>&3 3>&- 4>&- | cat >&4; } 3>&1 | cat >&2; } 4>&1`

// killWait is how long past a deadline the guest has to end a command itself.
const killWait = 5 * time.Second

// Exec runs a command line with bash, with a login shell's environment and no
// terminal, and returns its exit code. dir may be relative to the guest's home,
// which an empty one means, and s.In may be nil. When ctx ends it returns ctx's
// error. ctx's deadline also ends the command in the guest, with the background
// jobs that hold its output open.
func Exec(ctx context.Context, m *vm.Manager, name, dir, command string, s vm.Streams) (exit int, err error) {
	if _, err := m.FindUsable(ctx, name); err != nil {
		return 0, err
	}
	if dir != "" {
		if dir == "~" || strings.HasPrefix(dir, "~/") {
			dir = "." + dir[1:]
		} else if !path.IsAbs(dir) {
			dir = "./" + dir
		}
		command = "cd " + ui.Quote(dir) + " || exit; " + command
	}
	deadline, ok := ctx.Deadline()
	if !ok {
		return lima.Shell(ctx, name, "", []string{"bash", "-c", "--", command}, s.In, s.Out, s.Err)
	}
	// Closing an ssh session that has no terminal leaves its processes running,
	// so the guest keeps the time, and the session waits for it.
	session, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(killWait))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	seconds := strconv.Itoa(max(1, int(math.Ceil(time.Until(deadline).Seconds()))))
	argv := []string{"timeout", "--kill-after=2", seconds, "bash", "-c", untilOutputEnds, "bash", command}
	if exit, err = lima.Shell(session, name, "", argv, s.In, s.Out, s.Err); ctx.Err() != nil {
		return 0, ctx.Err()
	}
	return exit, err
}
