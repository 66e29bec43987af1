//go:build linux

package system

import (
	"context"
	"errors"
	"strings"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

const noPushHelper = "/usr/local/bin/git-remote-nopush"

// configureUser sets up what the user works with. It runs again only when the
// host changes the git settings, so the user may change any of it.
func (g *guest) configureUser(ctx context.Context, u machine.User, want setup.Setup) error {
	err := errors.Join(g.configurePath(), g.SetBlock("/etc/gitconfig", gitConfig(want), 0o644))
	rules := g.Path(u.Home + "/.codex/rules")
	if err != nil || !want.NoPush && !g.Exists(noPushHelper) {
		return err
	}
	if !want.NoPush {
		_, err := g.Remove(noPushHelper)
		return errors.Join(err, g.asUser(ctx, u, `rm -f "$1/limabean.rules"`, rules))
	}
	if _, err := g.Write(noPushHelper, embedded("git-remote-nopush"), 0o755); err != nil {
		return err
	}
	return g.asUser(ctx, u, `mkdir -p "$1"; printf %s "$2" >"$1/limabean.rules"`, rules, embedded("codex.rules"))
}

// configurePath also does the job of the lines that Lima would have added to
// the user's dotfiles.
func (g *guest) configurePath() error {
	_, err := g.Write("/etc/profile.d/limabean.sh", machine.Marker+embedded("profile.sh"), 0o644)
	return err
}

// configureNpm makes npm install -g work without sudo, unless npm has been
// given a prefix already.
func (g *guest) configureNpm(ctx context.Context, u machine.User) error {
	return g.asUser(ctx, u, `mkdir -p "$1/.local/bin" "$1/.local/lib"
grep -qs '^ *prefix *=' "$1/.npmrc" || printf '\nprefix=${HOME}/.local\n' >>"$1/.npmrc"`, g.Path(u.Home))
}

var gitEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// gitConfig returns the settings for /etc/gitconfig. Every URL starts with the
// empty string, so each push goes to noPushHelper, and fetches are untouched.
func gitConfig(want setup.Setup) string {
	var text string
	if want.GitName != "" {
		text += "[user]\n\tname = \"" + gitEscaper.Replace(want.GitName) + "\"\n"
		text += "\temail = \"" + gitEscaper.Replace(want.GitEmail) + "\"\n"
	}
	if want.NoPush {
		text += "[url \"nopush::\"]\n\tpushInsteadOf = \"\"\n"
	}
	return text
}
