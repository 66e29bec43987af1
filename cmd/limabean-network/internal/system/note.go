//go:build linux

package system

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/limabean/limabean/cmd/limabean-network/internal/lock"
	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

const (
	// shortName is the guest binary under the name that the agent is told.
	shortName = "/usr/local/bin/limabean"
	noteFile  = "/usr/local/share/limabean/sandbox.md"
	loginFile = "/etc/profile.d/limabean-note.sh"
	// claudeNote is Claude Code's file of instructions for every user of a machine.
	claudeNote  = "/etc/claude-code/CLAUDE.md"
	sudoWrapper = "/usr/local/bin/sudo"
)

// placeNote writes $1 where Codex and Gemini CLI read a user's instructions,
// unless a file is there that isn't the last note, $2. A folder on another
// device than $3, the home folder, is a mount of the person's.
const placeNote = `for file in "$3/.codex/AGENTS.md" "$3/.gemini/GEMINI.md"; do
	mkdir -p "${file%/*}"
	if [ "$(stat -Lc %d "${file%/*}")" != "$(stat -Lc %d "$3")" ] || [ -L "$file" ]; then continue; fi
	if [ ! -e "$file" ] || { [ -f "$file" ] && printf %s "$2" | cmp -s - "$file"; }; then printf %s "$1" >"$file"; fi
done`

// explainSandbox tells whoever works in the guest that it is a sandbox, and how to ask for more.
func (g *guest) explainSandbox(ctx context.Context, u machine.User) error {
	err := g.setOwnFile(loginFile, embedded("login.sh"))
	if !g.Exists(shortName) {
		err = errors.Join(err, os.Symlink(setup.BinaryName, g.Path(shortName)))
	}
	note := embedded("sandbox.md")
	last, readErr := g.Read(noteFile)
	if last == note {
		return err // The copies are the user's to change or delete.
	}
	if claude, readErr := g.Read(claudeNote); readErr == nil && claude == last {
		_, writeErr := g.Write(claudeNote, note, 0o644)
		err = errors.Join(err, writeErr)
	}
	err = errors.Join(err, readErr, g.asUser(ctx, u, placeNote, note, last, g.Path(u.Home)))
	_, writeErr := g.Write(noteFile, note, 0o644)
	return errors.Join(err, writeErr)
}

// explainSudo puts a script before sudo on the path, which adds the reason to
// its refusals while the VM is locked. It is no part of the lock, and it stays
// after an unlock because open shells remember where they found sudo.
func (g *guest) explainSudo(u machine.User) error {
	if !g.Exists("/usr/bin/sudo") {
		return nil
	}
	return g.setWrapper(sudoWrapper, fmt.Sprintf(embedded("sudo.sh"), lock.StateFile, u.UID))
}
