package workspace

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"
)

// tips returns the commits that hold the repository's work.
func (g *guestRepo) tips() []string {
	tips := slices.Clone(g.stashes)
	for ref, commit := range g.refs {
		if isOwnRef(ref) {
			tips = append(tips, commit)
		}
	}
	for _, t := range g.trees {
		tips = append(tips, t.tips()...)
	}
	return tips
}

// isOwnRef leaves out the copies of other repositories' refs.
func isOwnRef(ref string) bool {
	return !strings.HasPrefix(ref, "refs/remotes/") && !strings.HasPrefix(ref, "refs/prefetch/")
}

// compare finds out how much of the repository's work this computer has.
func (sv *survey) compare(ctx context.Context, g *guestRepo) error {
	said, err := sv.Call(revisions(g.tips(), nil), "unpushed", g.dir)
	if err != nil {
		return err
	}
	g.parents = map[string][]string{}
	for _, line := range lines(said) {
		if ids := objectIDs(line); len(ids) > 0 {
			g.parents[ids[0]] = ids[1:]
		}
	}
	g.narrowLeft()
	if sv.place(ctx, g); g.here.dir == "" {
		return nil
	}
	if g.kept, err = g.here.reachable(ctx, slices.Concat(g.tips(), slices.Collect(maps.Values(g.refs)), slices.Collect(maps.Keys(g.parents)))); err != nil {
		return err
	}
	list, err := g.here.git(ctx, "", "for-each-ref", "--format=%(objectname) %(refname) %(subject)", g.prefix, g.prefix+"+*/**")
	g.fetched = map[string]fetchedRef{}
	for _, line := range lines(list) {
		commit, rest, _ := strings.Cut(line, " ")
		ref, subject, _ := strings.Cut(rest, " ")
		g.fetched[ref] = fetchedRef{commit, subject}
		for _, t := range g.trees {
			if t.state != "" && strings.HasSuffix(subject, t.state) && strings.HasPrefix(ref, g.prefix+uncommittedRefs) {
				t.snapshot, g.kept[commit] = commit, true
			}
		}
	}
	return err
}

// narrowLeft keeps only those of the commits that checkouts left which no ref, stash, HEAD or origin has.
func (g *guestRepo) narrowLeft() {
	left, covered := map[*guestTree][]string{}, map[string]bool{}
	for _, t := range g.trees {
		left[t], t.left = t.left, nil
	}
	g.unfetched(covered, g.tips()...)
	for t, commits := range left {
		t.left = slices.DeleteFunc(commits, func(id string) bool {
			_, unpushed := g.parents[id]
			return !unpushed || covered[id]
		})
	}
}

// place chooses where a repository's work goes. The guest's paths only choose among this computer's own submodules.
func (sv *survey) place(ctx context.Context, g *guestRepo) {
	g.here, g.prefix = part{checkout: sv.top, path: "."}, "refs/remotes/limabean/"+sv.vm
	if g.owner == nil || sv.top.dir == "" {
		return
	}
	if sv.parts == nil {
		sv.parts, _ = sv.top.parts(ctx)
	}
	if g.owner != sv.repos[0].trees[0] {
		g.prefix += "@" + label(path.Base(g.owner.dir))
	}
	if i := slices.IndexFunc(sv.parts, func(p part) bool { return p.path == g.path }); i > 0 {
		g.here = sv.parts[i]
	} else {
		g.prefix, g.foreign = g.prefix+"@"+label(g.path), true
	}
	for slices.ContainsFunc(sv.repos, func(o *guestRepo) bool {
		return o != g && o.here.path == g.here.path && strings.EqualFold(o.prefix, g.prefix)
	}) {
		g.prefix += "_"
	}
}

// reachable returns those of the commits that a ref here leads to. Git may delete any other.
func (c checkout) reachable(ctx context.Context, commits []string) (map[string]bool, error) {
	kept := map[string]bool{}
	found, err := c.git(ctx, revisions(commits, nil), "cat-file", "--batch-check=%(objecttype) %(objectname)")
	for _, line := range lines(found) {
		if id, ok := strings.CutPrefix(line, "commit "); ok {
			kept[id] = true
		}
	}
	if err != nil || len(kept) == 0 {
		return kept, err
	}
	loose, err := c.git(ctx, revisions(slices.Collect(maps.Keys(kept)), nil), "rev-list", "--stdin", "--not", "--all")
	for _, id := range lines(loose) {
		delete(kept, id)
	}
	return kept, err
}

// unfetched counts the commits that tips lead to and that only the VM has, apart from those in counted, to which it adds them.
func (g *guestRepo) unfetched(counted map[string]bool, tips ...string) (n int) {
	for queue := slices.Clone(tips); len(queue) > 0; queue = queue[1:] {
		id := queue[0]
		if parents, unpushed := g.parents[id]; unpushed && !g.kept[id] && !counted[id] {
			counted[id], queue = true, append(queue, parents...)
			n++
		}
	}
	return n
}
