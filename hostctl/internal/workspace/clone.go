package workspace

import (
	"cmp"
	"context"
	"path"

	"github.com/limabean/limabean/hostctl/ui"
)

// staging is where a clone is made, so that one that was interrupted never passes for whole.
const staging = ".limabean-clone"

// ownBranch is the branch of a clone whose source isn't on one, as a submodule rarely is.
const ownBranch = "limabean"

// Clone gives the VM a clone in GuestDir, on the branch that is checked out
// here. The other branches are there as host/NAME. A clone that the VM has already is left as it is.
func (r Repo) Clone(ctx context.Context, notes ui.Reporter, vm string) error {
	s, err := Connect(ctx, vm, "")
	if err != nil {
		return err
	}
	defer s.Close()
	if cloned, err := s.Call("", "begin_clone", r.GuestDir(), staging); err != nil || cloned != "" {
		return err
	}
	c, err := r.checkout(ctx)
	if err != nil {
		return err
	}
	parts, missing := c.parts(ctx)
	uncommitted := false
	for _, p := range parts {
		if err := p.clone(ctx, s, path.Join(staging, p.path)); err != nil {
			return err
		}
		uncommitted = uncommitted || p.hasChanges(ctx)
	}
	for _, name := range missing {
		notes.Note("the submodule %s is not checked out here, so it is empty in the VM", name)
	}
	if uncommitted {
		notes.Note("%s has uncommitted changes, which stay behind: the VM has only the commits", r.Dir)
	}
	_, err = s.Call("", "mv", staging, r.GuestDir())
	return err
}

// hasChanges doesn't let git look into submodules, where it would read their settings.
func (c checkout) hasChanges(ctx context.Context) bool {
	changes, _ := c.git(ctx, "", "status", "--porcelain", "--no-renames", "--ignore-submodules=dirty")
	return changes != ""
}

func (p part) clone(ctx context.Context, s *Session, dir string) error {
	branch, _ := p.git(ctx, "", "branch", "--show-current")
	branch = cmp.Or(branch, ownBranch)
	format := cmp.Or(p.setting("extensions.objectformat"), "sha1")
	if _, err := s.Call("", "create", dir, branch, format, p.origin(ctx), p.filter()); err != nil || p.commit == "" {
		return err
	}
	refs, err := p.refsToSend(ctx, "refs/remotes/origin", "refs/tags")
	if err != nil {
		return err
	}
	delete(refs, originHead)
	if _, err := p.send(ctx, s, dir, refs); err != nil {
		return err
	}
	// A partial clone has only the files that it has checked out.
	var patterns string
	if p.filter() != "" && p.setting("core.sparsecheckout") == "true" {
		patterns = gitFile(p.gitDir, "info/sparse-checkout")
	}
	_, err = s.Call(patterns, "check_out", dir, branch, p.defaultBranch(ctx, refs))
	return err
}

const originHead = "refs/remotes/origin/HEAD"

// defaultBranch returns the ref of the origin's default branch, or "". Only a
// repository that was made by cloning knows it, so for others it is a guess.
func (c checkout) defaultBranch(ctx context.Context, refs map[string]string) string {
	known, _ := c.git(ctx, "", "symbolic-ref", "--quiet", originHead)
	for _, ref := range []string{known, "refs/remotes/origin/main", "refs/remotes/origin/master"} {
		if refs[ref] != "" {
			return ref
		}
	}
	return ""
}
