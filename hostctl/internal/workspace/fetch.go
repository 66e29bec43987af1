package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
)

// Update is a branch of the VM's that a fetch brought or moved.
type Update struct {
	// Submodule is the path of the submodule that has the branch, or "".
	Submodule string
	// Ref is the branch's name here, as limabean/VM/BRANCH.
	Ref      string
	Old, New string
	// Rewritten says that Old is no longer part of the branch.
	Rewritten bool
}

// String returns the update as a line of fetch's output.
func (u Update) String() string {
	line := fmt.Sprintf("%.10s  %s", u.New, u.Ref)
	if u.Submodule != "" {
		line += ", in " + u.Submodule
	}
	if u.Rewritten {
		line += fmt.Sprintf(" (rewritten: it was %.10s)", u.Old)
	}
	return ui.Printable(line)
}

// Fetch brings the VM's branches, and those of its submodules, to
// refs/remotes/limabean/VM/. The VM is a hostile remote: its objects are
// checked, and it can set no tag, delete no ref and name no submodule.
func (r Repo) Fetch(ctx context.Context, vm string) (updates []Update, err error) {
	prefix := "refs/remotes/limabean/" + vm + "/"
	fetch := []string{"fetch", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-auto-gc", "--refmap="}
	parts, _ := r.parts(ctx)
	for _, p := range parts {
		before := p.refs(ctx, prefix)
		if fetchErr := p.transfer(ctx, vm, path.Join(r.GuestDir(), p.path), fetch, "+refs/heads/*:"+prefix+"*"); fetchErr != nil {
			err = errors.Join(err, fmt.Errorf("fetching into %s: %w", p.Dir, fetchErr))
		}
		after := p.refs(ctx, prefix)
		for _, ref := range slices.Sorted(maps.Keys(after)) {
			u := Update{Ref: ref, Old: before[ref], New: after[ref]}
			if p.path != "." {
				u.Submodule = p.path
			}
			if u.Old == u.New || u.Old == "" && u.New == p.commit {
				continue
			}
			if u.Old != "" {
				_, notAncestor := p.git(ctx, "", "merge-base", "--is-ancestor", u.Old, u.New)
				u.Rewritten = notAncestor != nil
			}
			updates = append(updates, u)
		}
	}
	return updates, err
}

// refs returns the commits of the remote branches under prefix, by name.
func (r Repo) refs(ctx context.Context, prefix string) map[string]string {
	refs := map[string]string{}
	list, _ := r.git(ctx, "", "for-each-ref", "--format=%(objectname) %(refname:lstrip=2)", prefix) // The fetch reports a broken repository.
	for line := range strings.SplitSeq(list, "\n") {
		if commit, name, ok := strings.Cut(line, " "); ok {
			refs[name] = commit
		}
	}
	return refs
}

// Unsaved is the work that only a VM has, by its own account.
type Unsaved struct {
	VM string
	// Commits were neither fetched nor pushed.
	Commits int
	// Changes says that there are uncommitted ones.
	Changes bool
}

// String says what would be lost, and how to get it.
func (u Unsaved) String() string {
	if u.Commits == 0 {
		return u.VM + " has uncommitted changes in its clone"
	}
	what := "1 commit never fetched or pushed"
	if u.Commits > 1 {
		what = fmt.Sprintf("%d commits never fetched or pushed", u.Commits)
	}
	if u.Changes {
		what += ", and uncommitted changes"
	}
	return fmt.Sprintf("%s has %s; to get its branches: limabean fetch %[1]s", u.VM, what)
}

const (
	changesMark   = "limabean-uncommitted"
	unsavedScript = `[ -e "$1/.git" ] || exit 0; cd "$1"
git rev-list --max-count=1000 --all --not --remotes
[ -z "$(git status --porcelain)" ] || echo ` + changesMark
)

var commitLine = regexp.MustCompile(`(?m)^[0-9a-f]{40,64}\n`)

// Unsaved returns what would be lost with a running VM's disk.
func (r Repo) Unsaved(ctx context.Context, vm string) (Unsaved, error) {
	u := Unsaved{VM: vm}
	parts, _ := r.parts(ctx)
	for _, p := range parts {
		said, err := lima.Script(ctx, vm, unsavedScript, path.Join(r.GuestDir(), p.path))
		if err != nil {
			return u, err
		}
		commits := commitLine.FindAllString(said, -1)
		// If the repository here is gone, it has none of them.
		have, _ := p.git(ctx, strings.Join(commits, ""), "cat-file", "--batch-check=%(objecttype)")
		u.Commits += len(commits) - strings.Count(have, "commit")
		u.Changes = u.Changes || strings.Contains(said, changesMark)
	}
	return u, nil
}
