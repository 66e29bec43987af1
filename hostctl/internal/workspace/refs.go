package workspace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/ui"
)

// A VM's branches are fetched to limabean/VM/. Its other work goes beside them, where no branch can be in the way.
const (
	uncommittedRefs = "+uncommitted/"
	detachedRefs    = "+detached/"
	leftRefs        = "+left/"
	stashRefs       = "+stash/"
	otherRefs       = "+refs/"
	// earlierRefs keep what a ref pointed at before. They are in refs/limabean/, so git branch doesn't list them.
	earlierRefs = "+earlier/"
)

// Update is a ref that was made or moved.
type Update struct {
	// Submodule is the path of the submodule that has the ref, or "".
	Submodule string
	// Ref is the ref's short name, such as limabean/VM/BRANCH.
	Ref      string
	Old, New string
	// Kept names the ref that Old has now, if it is no longer part of a branch.
	Kept string
}

// Uncommitted reports whether the ref holds a worktree's uncommitted files.
func (u Update) Uncommitted() bool { return strings.Contains(u.Ref, uncommittedRefs) }

// String returns the update as a line of output.
func (u Update) String() string {
	line := fmt.Sprintf("%.10s  %s", u.New, u.Ref)
	if u.Submodule != "" {
		line += ", in " + u.Submodule
	}
	if u.Kept != "" {
		line += fmt.Sprintf(" (rewritten: it was %.10s, kept as %s)", u.Old, u.Kept)
	}
	return ui.Printable(line)
}

func shortName(ref string) string {
	return strings.TrimPrefix(strings.TrimPrefix(ref, "refs/"), "remotes/")
}

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// label turns a name of the guest's into one that can be part of a ref's.
func label(name string) string {
	return cmp.Or(strings.Trim(fmt.Sprintf("%.60s", notInLabel.ReplaceAllString(name, "-")), "-"), "_")
}

// A refSet is refs that can exist together, also on a disk that ignores case.
type refSet struct {
	commits map[string]string
	// names and folders are in lower case.
	names, folders map[string]bool
}

func newRefSet() refSet { return refSet{map[string]string{}, map[string]bool{}, map[string]bool{}} }

// obstacle returns the length of the start of ref that can't exist beside the set's refs, or 0.
func (s refSet) obstacle(ref string) int {
	if key := strings.ToLower(ref); s.names[key] || s.folders[key] {
		return len(ref)
	}
	for dir := path.Dir(ref); len(dir) > 1; dir = path.Dir(dir) {
		if s.names[strings.ToLower(dir)] {
			return len(dir)
		}
	}
	return 0
}

// add changes the name if another ref is in its way.
func (s refSet) add(ref, commit string) {
	ref = path.Clean(ref)
	for _, suffix := range []string{"-2", "-" + commit} {
		if at := s.obstacle(ref); at > 0 {
			ref = ref[:at] + suffix + ref[at:]
		}
	}
	s.commits[ref], s.names[strings.ToLower(ref)] = commit, true
	for dir := path.Dir(ref); len(dir) > 1; dir = path.Dir(dir) {
		s.folders[strings.ToLower(dir)] = true
	}
}

// wanted returns the refs that hold the repository's work, by their names here.
func (g *guestRepo) wanted() refSet {
	refs, covered, names := newRefSet(), map[string]bool{}, slices.Sorted(maps.Keys(g.refs))
	add := func(prefix, name, commit string) {
		// A name can't lead out of its prefix.
		refs.add(g.prefix+prefix+strings.ReplaceAll(name, "..", "-"), commit)
	}
	for _, ref := range names {
		if branch, ok := strings.CutPrefix(ref, "refs/heads/"); ok && (g.unfetched(covered, g.refs[ref]) > 0 || !g.foreign || g.fetched[g.prefix+"/"+branch].commit != "") {
			add("/", branch, g.refs[ref])
		}
	}
	for _, t := range g.trees {
		name := cmp.Or(t.branch, label(path.Base(cmp.Or(t.within, t).dir)))
		if g.unfetched(covered, t.head) > 0 {
			add(detachedRefs, name, t.head)
		}
		if t.snapshot != "" {
			add(uncommittedRefs, name, t.snapshot)
		}
	}
	for _, commit := range g.stashes {
		if g.unfetched(covered, commit) > 0 {
			add(stashRefs, commit[:10], commit)
		}
	}
	for _, ref := range names {
		if isOwnRef(ref) && g.unfetched(covered, g.refs[ref]) > 0 {
			add(otherRefs, strings.TrimPrefix(ref, "refs/"), g.refs[ref])
		}
	}
	for _, t := range g.trees {
		for _, commit := range t.left {
			if g.unfetched(covered, commit) > 0 {
				add(leftRefs, commit[:10], commit)
			}
		}
	}
	return refs
}

// setRefs makes and moves refs. A ref that is rewritten, is in the way of another, or holds
// uncommitted files that are no longer so first leaves its commit to a ref under earlierRefs.
func (g *guestRepo) setRefs(ctx context.Context, refs refSet, retireSnapshots bool) (updates []Update, err error) {
	var keeps, deletes, moves []string
	keep := func(ref, commit string) string {
		name := "refs/" + shortName(g.prefix) + earlierRefs + label(strings.TrimPrefix(ref, g.prefix)) + "-" + commit[:12]
		if command := "update " + name + " " + commit; !slices.Contains(keeps, command) {
			keeps = append(keeps, command)
		}
		return shortName(name)
	}
	for ref, old := range g.fetched {
		outdated := retireSnapshots && strings.HasPrefix(ref, g.prefix+uncommittedRefs)
		if refs.commits[ref] == "" && (outdated || refs.obstacle(ref) > 0) {
			keep(ref, old.commit)
			deletes = append(deletes, "delete "+ref+" "+old.commit)
		}
	}
	for _, ref := range slices.Sorted(maps.Keys(refs.commits)) {
		u := Update{Submodule: g.here.name(), Ref: shortName(ref), Old: g.fetched[ref].commit, New: refs.commits[ref]}
		switch u.Old {
		case u.New:
			continue
		case "":
			moves = append(moves, "create "+ref+" "+u.New)
		default:
			moves = append(moves, "update "+ref+" "+u.New+" "+u.Old)
			if u.Uncommitted() {
				keep(ref, u.Old)
			} else if _, err := g.here.git(ctx, "", "merge-base", "--is-ancestor", u.Old, u.New); err != nil {
				u.Kept = keep(ref, u.Old)
			}
		}
		// A new branch with none of the VM's own commits is no news.
		if u.Old != "" || !g.kept[u.New] {
			updates = append(updates, u)
		}
	}
	if input := transactions(keeps, deletes, moves); input != "" {
		if _, err := g.here.git(ctx, input, "update-ref", "-m", "limabean fetch", "--no-deref", "--stdin"); err != nil {
			return nil, err
		}
	}
	return updates, nil
}
