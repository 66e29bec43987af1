package workspace

import (
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// statusFields says which field is the path, in each kind of record of git status --porcelain=v2.
var statusFields = map[byte]int{'1': 9, 'u': 11, '?': 2}

// envFile matches the ignored files that are written by hand. Most others can be made again.
var envFile = regexp.MustCompile(`(^|/)\.env(rc|\.[^/]+)?$`)

// findChanges looks at the files of each worktree that has any.
func (sv *survey) findChanges(g *guestRepo) {
	withIgnored, ignored := sv.withIgnored && g.owner == nil, "no"
	if withIgnored {
		ignored = "matching" // An ignored folder is one entry.
	}
	trees := slices.DeleteFunc(slices.Clone(g.trees), func(t *guestTree) bool { return t.absent })
	var calls [][]string
	for _, t := range trees {
		calls = append(calls, []string{t.dir, ignored})
	}
	errs := make([]error, len(trees))
	sv.callEach("changes", calls, func(i int, said string, err error) {
		if errs[i] = err; err == nil {
			trees[i].parseChanges(said)
		}
	})
	for i, t := range trees {
		err := errs[i]
		if withIgnored && err == nil {
			var said string
			said, err = sv.Call("", "edited", append([]string{t.dir}, t.ignored...)...)
			t.ignored = slices.Compact(slices.Sorted(slices.Values(records(said))))
		}
		if err != nil {
			t.unseen, t.files = true, nil
			sv.unseen = append(sv.unseen, fmt.Errorf("can't look at %s: %w", t.dir, err))
		}
	}
}

func (t *guestTree) parseChanges(said string) {
	left, status, _ := strings.Cut(said, "\x00")
	t.left = objectIDs(left)
	for _, record := range records(status) {
		if name, ok := strings.CutPrefix(record, "! "); ok && envFile.MatchString(name) && len(t.ignored) < MaxPaths {
			t.ignored = append(t.ignored, name)
		}
		fields := strings.SplitN(record, " ", statusFields[record[0]])
		if len(fields) < 2 {
			continue
		}
		name := fields[len(fields)-1]
		if strings.HasSuffix(name, "/") {
			t.untrackedRepos = append(t.untrackedRepos, path.Clean(name))
			continue
		}
		t.files, t.status = append(t.files, name), append(t.status, record)
		t.staged = t.staged || record[0] == '1' && !strings.Contains(fields[1], ".")
		if record[0] != '1' || !strings.HasSuffix(fields[1], ".") {
			t.unstaged = append(t.unstaged, name)
		}
		if len(fields) > 2 && strings.HasPrefix(fields[2], "S") {
			t.submodules = append(t.submodules, name)
		}
	}
}

// findStates gives a state to each worktree that has uncommitted files.
func (sv *survey) findStates(g *guestRepo) error {
	var paths []string
	for _, t := range g.trees {
		for _, name := range t.files {
			paths = append(paths, t.dir+"/"+name)
		}
	}
	times := map[string]string{}
	for some := range slices.Chunk(paths, MaxPaths) {
		said, err := sv.Call("", "file_times", some...)
		if err != nil {
			return err
		}
		for _, record := range records(said) {
			facts, name, _ := strings.Cut(record, "\t")
			times[name] = facts
		}
	}
	for _, t := range g.trees {
		if len(t.files) == 0 {
			continue
		}
		state := sha256.New()
		fmt.Fprintln(state, t.dir, t.head)
		for i, name := range t.files {
			fmt.Fprintln(state, t.status[i], times[t.dir+"/"+name])
		}
		t.state = fmt.Sprintf("(state %.12x)", state.Sum(nil))
	}
	return nil
}

// submodulePaths returns each path at which some worktree's HEAD has a submodule. That
// takes one call however many worktrees there are, and it needs no .gitmodules file.
func (sv *survey) submodulePaths(g *guestRepo) (paths []string, err error) {
	var heads []string
	for _, t := range g.trees {
		if t.head != "" && !t.absent && !t.unseen && !slices.Contains(heads, t.head) {
			heads = append(heads, t.head)
		}
	}
	if len(heads) == 0 {
		return nil, nil
	}
	said, err := sv.Call("", "submodule_paths", append([]string{g.dir}, heads...)...)
	for _, line := range lines(said) {
		_, name, _ := strings.Cut(line, "\t")
		if plain, err := strconv.Unquote(name); err == nil && name[0] == '"' {
			name = plain
		}
		paths = append(paths, name)
	}
	slices.Sort(paths)
	return slices.Compact(paths), err
}
