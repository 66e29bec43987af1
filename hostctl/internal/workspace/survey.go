package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// The most that limabean looks at in one VM.
const (
	maxFolders = 1000   // worktrees, with those of submodules
	maxRefs    = 200000 // in one repository
)

const stashRef = "refs/stash"

// A survey finds the work in a VM's clone, by the guest's own word, and compares it
// with what this computer has. Fetch and Account both begin with one.
type survey struct {
	*Session
	// top is the repository here. It is the zero checkout if that is gone.
	top checkout
	// parts are its submodules. They are looked for when the guest first names one.
	parts []part
	// withIgnored asks for the ignored files of the clone's own worktrees too, which only an Account names.
	withIgnored bool
	// repos has the clone first.
	repos []*guestRepo
	// seen has the folders of all worktrees and repositories so far.
	seen map[string]bool
	// folders counts the worktrees.
	folders int
	// unseen says what couldn't be looked at.
	unseen []error
}

// A guestRepo is the clone, or a repository inside one of its worktrees.
type guestRepo struct {
	dir, commonDir string
	// path leads from the top of the clone's worktree to the repository. It is "." for the clone.
	path string
	// owner is that worktree, or nil for the clone.
	owner   *guestTree
	shallow bool

	trees   []*guestTree
	refs    map[string]string
	stashes []string
	modules []string // git folders of submodules, checked out or not
	// parents has each commit that is neither the host's nor the origin's.
	parents map[string][]string

	// here takes the repository's work, under refs that start with prefix. The work of a
	// foreign repository, which this computer doesn't have, goes to the top one.
	here    part
	prefix  string
	foreign bool
	// fetched has the refs that earlier fetches made, and kept has the commits that some ref here leads to.
	fetched map[string]fetchedRef
	kept    map[string]bool
}

type fetchedRef struct{ commit, subject string }

// A guestTree is a worktree in the guest.
type guestTree struct {
	dir, branch string
	head        string // empty before the first commit
	// within is the clone's worktree that this one lies in, or nil for those of the clone itself.
	// A task's submodules are worktrees of the clone's.
	within *guestTree
	// absent says that the worktree's files are gone, and unseen that they couldn't be looked at.
	absent, unseen bool
	// files are uncommitted, and status has git's record of each. Repositories in untracked folders are listed apart.
	files, status, untrackedRepos []string
	// unstaged are those of the files that differ from the index, and submodules those that are submodules.
	unstaged, submodules []string
	// ignored are the files that git ignores and that somebody wrote, as opposed to what tools make.
	ignored []string
	// left are commits that were made on a detached HEAD, and that only the worktree's reflog has now.
	left []string
	// staged says that the index has a version of a file that is neither committed nor in the worktree.
	staged bool
	// state changes whenever the uncommitted files do. snapshot is a commit of that state, if there is one.
	state, snapshot string
}

// tips returns the commits that go with the worktree.
func (t *guestTree) tips() []string {
	if t.head == "" {
		return t.left
	}
	return append([]string{t.head}, t.left...)
}

func (r Repo) survey(ctx context.Context, s *Session, top checkout, withIgnored bool) (*survey, error) {
	sv := &survey{Session: s, top: top, withIgnored: withIgnored, seen: map[string]bool{}}
	clone := &guestRepo{dir: r.GuestDir(), path: "."}
	if err := sv.visit(ctx, clone); err != nil {
		return nil, err
	}
	for _, dir := range clone.modules {
		_, name, _ := strings.Cut(strings.TrimPrefix(dir, clone.commonDir), "/modules/")
		sv.visitInner(ctx, &guestRepo{dir: dir, path: strings.ReplaceAll(name, "/modules/", "/"), owner: &guestTree{dir: "removed"}})
	}
	for _, g := range sv.repos[1:] {
		for _, t := range g.trees {
			if t.within = g.owner; !t.absent {
				t.within = cmp.Or(clone.holder(t.dir), g.owner)
			}
		}
	}
	return sv, cmp.Or(ctx.Err(), s.broken)
}

// holder returns the innermost worktree that dir lies in, or nil.
func (g *guestRepo) holder(dir string) (found *guestTree) {
	for _, t := range g.trees {
		if strings.HasPrefix(dir, t.dir+"/") && (found == nil || len(t.dir) > len(found.dir)) {
			found = t
		}
	}
	return found
}

func (sv *survey) visitInner(ctx context.Context, g *guestRepo) {
	if sv.seen[g.dir] || sv.broken != nil {
		return
	}
	if err := sv.visit(ctx, g); err != nil && !errors.Is(err, errNotCheckedOut) {
		sv.unseen = append(sv.unseen, fmt.Errorf("can't look at %s: %w", g.dir, err))
	}
}

// visit looks at a repository, and then at those inside it.
func (sv *survey) visit(ctx context.Context, g *guestRepo) error {
	if err := sv.describe(g); err != nil {
		return err
	}
	sv.repos = append(sv.repos, g)
	sv.findChanges(g)
	if err := sv.findStates(g); err != nil {
		return err
	}
	if err := sv.compare(ctx, g); err != nil {
		return err
	}
	committed, err := sv.submodulePaths(g)
	if err != nil {
		sv.unseen = append(sv.unseen, fmt.Errorf("can't look for submodules in %s: %w", g.dir, err))
	}
	for _, t := range g.trees {
		if t.unseen = t.unseen || err != nil; t.absent {
			continue
		}
		for _, name := range slices.Concat(committed, t.submodules, t.untrackedRepos) {
			sv.visitInner(ctx, &guestRepo{dir: path.Join(t.dir, name), path: path.Join(g.path, name), owner: cmp.Or(g.owner, t)})
		}
	}
	return nil
}

var errNotCheckedOut = errors.New("the repository isn't checked out")

func (sv *survey) describe(g *guestRepo) error {
	inner := ""
	if g.owner != nil {
		inner = "inner"
	}
	said, err := sv.Call("", "describe", g.dir, inner)
	if err != nil || said == "" {
		return cmp.Or(err, errNotCheckedOut)
	}
	sections := strings.Split(said, "\x00")
	facts := lines(sections[0])
	if len(sections) != 5 || len(facts) < 2 {
		return errors.New("the guest's answer makes no sense")
	}
	g.dir, g.commonDir, g.shallow = facts[0], facts[1], len(facts) > 2
	g.trees, g.stashes, g.modules = parseWorktrees(sections[1]), objectIDs(sections[3]), lines(sections[4])
	g.refs = map[string]string{}
	for _, line := range lines(sections[2]) {
		if ref, ok := strings.CutPrefix(line, "commit "); ok {
			maps.Copy(g.refs, parseRefs(ref))
		}
	}
	if id := g.refs[stashRef]; id != "" && !slices.Contains(g.stashes, id) {
		g.stashes = append(g.stashes, id) // Its log has expired.
	}
	if len(g.trees) == 0 {
		g.trees = []*guestTree{{dir: g.dir}}
	} else if g.trees[0].dir == g.commonDir {
		// Git names a submodule's git folder as its first worktree.
		g.trees[0].dir, g.trees[0].absent = g.dir, g.trees[0].absent || g.dir == g.commonDir
	}
	sv.seen[g.dir], sv.seen[g.commonDir] = true, true
	for _, t := range g.trees {
		sv.seen[t.dir] = true
	}
	if sv.folders += len(g.trees); sv.folders > maxFolders || len(g.refs)+len(g.stashes) > maxRefs {
		sv.broken = fmt.Errorf("%s has over %d worktrees and submodules, or over %d refs in one", sv.vm, maxFolders, maxRefs)
	}
	return sv.broken
}

func parseWorktrees(text string) (trees []*guestTree) {
	t := new(guestTree)
	for _, line := range lines(text) {
		switch key, value, _ := strings.Cut(line, " "); key {
		case "worktree":
			t = &guestTree{dir: value}
			trees = append(trees, t)
		case "HEAD":
			if objectID.MatchString(value) && strings.Trim(value, "0") != "" {
				t.head = value
			}
		case "branch":
			if refName.MatchString(value) {
				t.branch = strings.TrimPrefix(value, "refs/heads/")
			}
		case "prunable", "bare":
			t.absent = true
		}
	}
	return trees
}
