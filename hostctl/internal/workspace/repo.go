// Package workspace gives a VM its own clone of a git repository, and brings the
// VM's commits back. Only git's protocol crosses between the two, so no ignored
// file goes in and no hook comes out.
package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/ui"
)

// Repo is a working tree on this computer: a clone or a worktree.
type Repo struct{ Dir string }

// Open returns the working tree that holds dir.
func Open(ctx context.Context, dir string) (Repo, error) {
	top, err := Repo{dir}.git(ctx, "", "rev-parse", "--show-toplevel")
	if err != nil {
		return Repo{}, ui.Usage("%s can't be cloned: %w", dir, err).Hint("a clone needs a git repository; any other folder can be mounted")
	}
	return Repo{top}, nil
}

var unusual = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// GuestDir returns the clone's folder in the guest's home. It needs no quotes in a shell.
func (r Repo) GuestDir() string {
	return cmp.Or(strings.Trim(unusual.ReplaceAllString(filepath.Base(r.Dir), "-"), ".-"), "workspace")
}

// Identity returns who commits in the repository, or nothing if git isn't told.
func (r Repo) Identity(ctx context.Context) (name, email string) {
	name, nameErr := r.git(ctx, "", "config", "user.name")
	email, emailErr := r.git(ctx, "", "config", "user.email")
	if nameErr != nil || emailErr != nil {
		return "", ""
	}
	return name, email
}

// Origin returns the origin's URL as https and without credentials, or "" if it
// has none or is a folder.
func (r Repo) Origin(ctx context.Context) string {
	remote, _ := r.git(ctx, "", "remote", "get-url", "origin")
	return httpsURL(remote)
}

var scpLike = regexp.MustCompile(`^(?:[^/]*@)?([^/:@]+):/?([^:].*)$`)

func httpsURL(remote string) string {
	if m := scpLike.FindStringSubmatch(remote); m != nil && !strings.Contains(remote, "://") {
		return "https://" + m[1] + "/" + m[2]
	}
	u, err := url.Parse(remote)
	if err != nil || u.Host == "" {
		return ""
	}
	if u.Scheme != "https" { // The port is another protocol's.
		u.Host = strings.TrimSuffix(u.Host, ":"+u.Port())
	}
	return (&url.URL{Scheme: "https", Host: u.Host, Path: u.Path}).String()
}

// A part is the repository itself or one of its submodules, at any depth.
type part struct {
	Repo
	path   string // from the top of the repository, which is "."
	commit string // empty before the first commit
}

// parts returns the repository and then its submodules, and the paths of the
// submodules whose commit this computer doesn't have.
func (r Repo) parts(ctx context.Context) (parts []part, missing []string) {
	head, _ := r.git(ctx, "", "rev-parse", "--quiet", "--verify", "HEAD")
	parts = []part{{r, ".", head}}
	for i := 0; i < len(parts); i++ {
		parent := parts[i]
		tree, _ := parent.git(ctx, "", "ls-tree", "-r", "-d", "-z", parent.commit)
		for entry := range strings.SplitSeq(tree, "\x00") {
			if link, ok := strings.CutPrefix(entry, "160000 commit "); ok {
				commit, name, _ := strings.Cut(link, "\t")
				sub := part{Repo{filepath.Join(parent.Dir, name)}, path.Join(parent.path, name), commit}
				if _, err := sub.git(ctx, "", "--git-dir=.git", "cat-file", "-e", commit); err == nil && filepath.IsLocal(name) {
					parts = append(parts, sub)
				} else {
					missing = append(missing, sub.path)
				}
			}
		}
	}
	return parts, missing
}

// git returns a command's output without its last newline. It runs no hook, and
// nothing that a remote says reaches the terminal as it is.
func (r Repo) git(ctx context.Context, input string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"-C", r.Dir, "-c", "core.hooksPath=" + os.DevNull, "-c", "core.fsmonitor=false"}, args...)...)
	cmd.Stdin, cmd.WaitDelay = strings.NewReader(input), time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // git then removes its lock files.
	out, err := cmd.Output()
	if exit := new(exec.ExitError); errors.As(err, &exit) && len(exit.Stderr) > 0 {
		err = fmt.Errorf("%.2000s", strings.TrimPrefix(strings.TrimSpace(ui.Printable(string(exit.Stderr))), "fatal: "))
	}
	return strings.TrimSuffix(string(out), "\n"), cmp.Or(ctx.Err(), err)
}

var extEscaper = strings.NewReplacer("%", "%%", " ", "% ")

// transfer runs git push or git fetch with the repository at dir in a VM's home.
func (r Repo) transfer(ctx context.Context, vm, dir string, command []string, refspecs ...string) error {
	remote := "ext::limactl shell --workdir . " + vm + " git %s ./" + extEscaper.Replace(dir) + "/.git"
	args := []string{"-c", "protocol.ext.allow=always", "-c", "protocol.version=0", "-c", "fetch.fsckObjects=true", "-c", "push.pushOption="}
	args = append(append(args, command...), "--quiet", "--recurse-submodules=no", remote)
	_, err := r.git(ctx, "", append(args, refspecs...)...)
	return err
}
