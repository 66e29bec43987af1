package workspace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/ui"
)

// An Account is the work that only a VM has, by the guest's own word.
type Account struct {
	// Worktrees has the clone itself first.
	Worktrees []Worktree
	// Other names the work that is in no worktree, and what couldn't be looked at.
	Other []string
}

// A Worktree counts the work in one of the clone's worktrees, and in the repositories inside it.
type Worktree struct {
	// Dir and Branch are the guest's text. Branch is empty for a detached HEAD.
	Dir, Branch string
	// Commits were neither fetched nor pushed.
	Commits int
	// Files are uncommitted. FilesFetched says that a fetch has brought them as they are now.
	Files        int
	FilesFetched bool
	// Absent says that git finds no worktree in Dir any longer, so no files there were counted.
	Absent bool

	// examples are some of the files that weren't fetched, and unseen says that there may be more work.
	examples []string
	unseen   bool
	// ignored are files that somebody wrote and that git ignores, so no fetch brings them.
	ignored []string
}

// Loss says what would go with the worktree and its branch, or returns "" if nothing would.
func (w Worktree) Loss() string {
	var lost []string
	if w.Commits > 0 {
		lost = append(lost, unfetchedCommits(w.Commits))
	}
	if w.Files > 0 && !w.FilesFetched {
		lost = append(lost, count(w.Files, "uncommitted file")+someOf(w.Files, w.examples))
	}
	if n := len(w.ignored); n > 0 {
		lost = append(lost, count(n, "ignored file")+" that fetch leaves behind"+someOf(n, w.ignored[:min(n, maxExamples)]))
	}
	if w.unseen {
		lost = append(lost, "files that limabean couldn't look at")
	}
	return strings.Join(lost, ", and ")
}

// maxExamples is how many files of a kind are named for one worktree.
const maxExamples = 3

// someOf returns the names, which are some of n, in brackets after a space.
func someOf(n int, names []string) string {
	if n > len(names) {
		names = append(slices.Clone(names), "...")
	}
	return " (" + strings.Join(names, ", ") + ")"
}

// Losses names all that would go with the VM's disk, in lines that are safe to print.
func (a Account) Losses() (lost []string) {
	for _, w := range a.Worktrees {
		if loss := w.Loss(); loss != "" {
			lost = append(lost, fmt.Sprintf("%s, on %s: %s", brief(path.Base(w.Dir)), brief(cmp.Or(w.Branch, "no branch")), loss))
		}
	}
	return append(lost, a.Other...)
}

// Worktrees is the part of Account that is quick to find. It looks at no ignored file.
func (r Repo) Worktrees(ctx context.Context, s *Session) ([]Worktree, error) {
	top, _ := r.checkout(ctx)
	sv, err := r.survey(ctx, s, top, false)
	if err != nil {
		return nil, err
	}
	return sv.worktrees(), nil
}

func (sv *survey) worktrees() (all []Worktree) {
	clone := sv.repos[0]
	for _, t := range clone.trees {
		w := Worktree{Dir: t.dir, Branch: t.branch, Absent: t.absent, Commits: clone.unfetched(map[string]bool{}, t.tips()...)}
		w.addFiles(t, ".")
		for _, g := range sv.repos {
			w.addRepo(g, t)
		}
		w.FilesFetched = w.Files > 0 && len(w.examples) == 0
		all = append(all, w)
	}
	return all
}

// Account looks at a VM's clone. If the repository here is gone, it has none of the work.
func (r Repo) Account(ctx context.Context, s *Session) (a Account, err error) {
	top, _ := r.checkout(ctx)
	sv, err := r.survey(ctx, s, top, true)
	if err != nil {
		return a, err
	}
	clone := sv.repos[0]
	a.Worktrees, a.Other = sv.worktrees(), clone.otherWork()
	if top.dir == "" {
		a.Other = append(a.Other, "the whole history, of which this may be the only copy: "+ui.OneLine(r.Dir)+" is no longer a repository")
	}
	for _, g := range sv.repos {
		if g.owner != nil && !slices.Contains(clone.trees, g.owner) {
			var w Worktree
			if w.addRepo(g, g.owner); w.Loss() != "" {
				a.Other = append(a.Other, fmt.Sprintf("the submodule %s, which is not checked out: %s", brief(g.path), w.Loss()))
			}
		}
		missing, err := sv.missingLFS(g)
		if err != nil {
			return a, err
		} else if len(missing) > 0 {
			a.Other = append(a.Other, "the content of "+count(len(missing), "LFS file"))
		}
	}
	for _, err := range sv.unseen {
		a.Other = append(a.Other, ui.OneLine(err.Error()))
	}
	return a, nil
}

// addRepo adds the work of an inner repository that lies within one of the clone's worktrees.
func (w *Worktree) addRepo(g *guestRepo, within *guestTree) {
	counted := map[string]bool{}
	for _, t := range g.trees {
		if t.within == within {
			w.Commits += g.unfetched(counted, t.tips()...)
			w.addFiles(t, g.path)
		}
	}
	if g.owner != within {
		return
	}
	for _, t := range g.trees {
		g.unfetched(counted, t.tips()...) // Other worktrees count these.
	}
	w.Commits += g.unfetched(counted, g.tips()...)
}

func (w *Worktree) addFiles(t *guestTree, dir string) {
	for _, name := range t.ignored {
		w.ignored = append(w.ignored, brief(name))
	}
	w.Files, w.unseen = w.Files+len(t.files), w.unseen || t.unseen
	for _, name := range t.files {
		if t.snapshot == "" && len(w.examples) < maxExamples {
			w.examples = append(w.examples, brief(path.Join(dir, name)))
		}
	}
}

// otherWork names the commits that no worktree has checked out.
func (g *guestRepo) otherWork() (work []string) {
	counted := map[string]bool{}
	for _, t := range g.trees {
		g.unfetched(counted, t.tips()...)
	}
	for _, ref := range slices.Sorted(maps.Keys(g.refs)) {
		if !isOwnRef(ref) || ref == stashRef {
			continue
		}
		if n := g.unfetched(counted, g.refs[ref]); n > 0 {
			name := strings.NewReplacer("refs/heads/", "the branch ", "refs/tags/", "the tag ").Replace(ref)
			work = append(work, brief(name)+": "+unfetchedCommits(n))
		}
	}
	switch n := len(slices.DeleteFunc(slices.Clone(g.stashes), func(id string) bool { return g.kept[id] })); {
	case n == 1:
		work = append(work, "1 stash")
	case n > 1:
		work = append(work, fmt.Sprintf("%d stashes", n))
	}
	return work
}

func unfetchedCommits(n int) string { return count(n, "commit") + " never fetched or pushed" }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// brief makes a name of the guest's safe to print.
func brief(name string) string { return fmt.Sprintf("%.100s", ui.OneLine(name)) }
