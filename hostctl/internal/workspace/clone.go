package workspace

import (
	"cmp"
	"context"
	"path"
	"strings"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
)

// staging is where a clone is made, so that one that was interrupted never passes for whole.
const staging = ".limabean-clone"

// ownBranch is the branch of a clone whose source isn't on one, as a submodule rarely is.
const ownBranch = "limabean"

const (
	clonedMark = "limabean-cloned"
	// beginScript knows a clone of ours by the setting that initScript makes.
	beginScript = `! git config --file "$2/.git/config" receive.shallowUpdate || { echo ` + clonedMark + `; exit; }
[ ! -e "$2" ] || { echo "it has a ~/$2 already" >&2; exit 1; }; rm -rf "$1"`
	initScript = `git init -q --object-format="$4" --initial-branch="$2" "$1"; cd "$1"
git config receive.shallowUpdate true
[ -z "$3" ] || git remote add origin "$3"`
	// checkoutScript leaves LFS files as pointers: their content isn't among the commits.
	checkoutScript = `cd "$1"
GIT_LFS_SKIP_SMUDGE=1 git checkout -q --no-track -B "$2" refs/remotes/host/HEAD
git branch -q --set-upstream-to="origin/$2" 2>/dev/null || true
git submodule -q init 2>/dev/null || true`
)

// Clone gives the VM a clone in GuestDir, on the branch that is checked out
// here. The other branches are there as host/NAME. A clone that the VM has already is left as it is.
func (r Repo) Clone(ctx context.Context, notes ui.Reporter, vm string) error {
	if said, err := lima.Script(ctx, vm, beginScript, staging, r.GuestDir()); err != nil || strings.Contains(said, clonedMark) {
		return err
	}
	parts, missing := r.parts(ctx)
	for _, p := range parts {
		if err := p.clone(ctx, vm, path.Join(staging, p.path)); err != nil {
			return err
		}
	}
	for _, name := range missing {
		notes.Note("the submodule %s is not checked out here, so it is empty in the VM", name)
	}
	if changes, _ := r.git(ctx, "", "--no-optional-locks", "status", "--porcelain"); changes != "" {
		notes.Note("%s has uncommitted changes, which stay behind: the VM has only the commits", r.Dir)
	}
	_, err := lima.Script(ctx, vm, `mv "$1" "$2"`, staging, r.GuestDir())
	return err
}

func (p part) clone(ctx context.Context, vm, dir string) error {
	branch, _ := p.git(ctx, "", "branch", "--show-current")
	branch = cmp.Or(branch, ownBranch)
	format, err := p.git(ctx, "", "rev-parse", "--show-object-format")
	if err != nil {
		return err
	}
	if _, err := lima.Script(ctx, vm, initScript, dir, branch, p.Origin(ctx), format); err != nil || p.commit == "" {
		return err
	}
	refspecs := []string{p.commit + ":refs/remotes/host/HEAD"}
	// Git fails a push of several refs from a shallow repository.
	if shallow, _ := p.git(ctx, "", "rev-parse", "--is-shallow-repository"); shallow != "true" {
		refspecs = append(refspecs, "refs/heads/*:refs/remotes/host/*", "refs/remotes/origin/*:refs/remotes/origin/*", "refs/tags/*:refs/tags/*")
	}
	err = p.transfer(ctx, vm, dir, []string{"push", "--no-signed", "--no-follow-tags"}, refspecs...)
	if err == nil {
		_, err = lima.Script(ctx, vm, checkoutScript, dir, branch)
	}
	return err
}
