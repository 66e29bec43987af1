// Package workspace gives a VM its own clone of a git repository, and brings the
// VM's work back. Only packs, names of refs and LFS content cross between the two,
// so no ignored file goes in and no hook comes out.
package workspace

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/ui"
)

// Repo is a working tree on this computer: a clone or a worktree.
type Repo struct{ Dir string }

// Open returns the working tree that holds dir.
func Open(ctx context.Context, dir string) (Repo, error) {
	c, err := find(ctx, dir)
	if err != nil {
		return Repo{}, ui.Usage("%s can't be cloned: %w", dir, err).Hint("a clone needs a git repository; any other folder can be mounted")
	}
	return Repo{c.dir}, nil
}

// checkout fails if the folder is no longer the top of a working tree, so that
// a repository above it is never taken for it.
func (r Repo) checkout(ctx context.Context) (checkout, error) {
	c, err := find(ctx, r.Dir)
	if err == nil && !hostpath.Same(c.dir, r.Dir) {
		err = ErrNoRepository
	}
	if err != nil {
		return checkout{}, fmt.Errorf("%s: %w", r.Dir, err)
	}
	return c, nil
}

var unusual = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// GuestDir returns the clone's folder in the guest's home. It needs no quotes in a shell.
func (r Repo) GuestDir() string {
	return cmp.Or(strings.Trim(unusual.ReplaceAllString(filepath.Base(r.Dir), "-"), ".-"), "workspace")
}

// Identity returns who commits in the repository, or nothing if git isn't told.
func (r Repo) Identity(ctx context.Context) (name, email string) {
	c, _ := r.checkout(ctx)
	if name, email = c.setting("user.name"), c.setting("user.email"); name == "" || email == "" {
		return "", ""
	}
	return name, email
}

// A part is the repository itself or one of its submodules, at any depth.
type part struct {
	checkout
	path   string // from the top of the repository, which is "."
	commit string // empty before the first commit
}

// parts returns the repository and then its submodules, and the paths of the
// submodules whose commit this computer doesn't have.
func (c checkout) parts(ctx context.Context) (parts []part, missing []string) {
	head, _ := c.git(ctx, "", "rev-parse", "--quiet", "--verify", "HEAD")
	parts = []part{{c, ".", head}}
	for i := 0; i < len(parts); i++ {
		parent := parts[i]
		tree, _ := parent.git(ctx, "", "ls-tree", "-r", "-d", "-z", parent.commit)
		for _, entry := range records(tree) {
			if link, ok := strings.CutPrefix(entry, "160000 commit "); ok {
				commit, name, _ := strings.Cut(link, "\t")
				if sub, ok := parent.submodule(ctx, name, commit); ok {
					parts = append(parts, part{sub, path.Join(parent.path, name), commit})
				} else {
					missing = append(missing, path.Join(parent.path, name))
				}
			}
		}
	}
	return parts, missing
}

// submodule follows no link, which could lead to another of the person's repositories.
func (c checkout) submodule(ctx context.Context, name, commit string) (sub checkout, ok bool) {
	dir := filepath.Join(c.dir, name)
	if real, _ := hostpath.Resolve(dir); real != dir || !filepath.IsLocal(name) || dir == c.dir {
		return sub, false
	}
	sub, err := Repo{dir}.checkout(ctx)
	if err == nil {
		_, err = sub.git(ctx, "", "cat-file", "-e", commit)
	}
	return sub, err == nil
}

// filter returns what a partial clone leaves out, or "" for a whole one.
func (c checkout) filter() string {
	for key := range c.settings {
		remote, ok := strings.CutSuffix(key, ".promisor")
		if ok && strings.HasPrefix(key, "remote.") && c.setting(key) == "true" {
			return cmp.Or(c.setting(remote+".partialclonefilter"), "blob:none")
		}
	}
	if c.setting("extensions.partialclone") != "" {
		return "blob:none"
	}
	return ""
}

// gitFile returns one of git's own files, or "". It follows no link out of dir.
func gitFile(dir, name string) string {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return ""
	}
	defer root.Close()
	data, _ := root.ReadFile(name)
	return string(data)
}

// shallow returns the commits at which a shallow clone's history is cut.
func (c checkout) shallow() []string { return objectIDs(gitFile(c.commonDir, "shallow")) }

var objectID = regexp.MustCompile(`^[0-9a-f]{40}([0-9a-f]{24})?$`)

// objectIDs returns those words of text that are the full names of objects. Any
// other word could be an option or an expression to git.
func objectIDs(text string) []string {
	return slices.DeleteFunc(strings.Fields(text), func(word string) bool { return !objectID.MatchString(word) })
}

// parseRefs reads lines that each have an object and the name of a ref.
func parseRefs(text string) map[string]string {
	refs := map[string]string{}
	for _, line := range lines(text) {
		if id, name, _ := strings.Cut(line, " "); objectID.MatchString(id) && refName.MatchString(name) {
			refs[name] = id
		}
	}
	return refs
}

// refName matches what stays one word in git's input. Git checks the rest.
var refName = regexp.MustCompile(`^refs/[^\x00-\x20\x7f]+$`)

// revisions returns git's input for all that wants lead to and haves don't.
func revisions(wants, haves []string) string {
	var text strings.Builder
	for _, id := range wants {
		text.WriteString(id + "\n")
	}
	for _, id := range haves {
		text.WriteString("^" + id + "\n")
	}
	return text.String()
}

// transactions returns the input of git update-ref for steps that must follow one another.
// A ref can't be made in the step that deletes one that is in its way.
func transactions(steps ...[]string) string {
	var text strings.Builder
	for _, commands := range steps {
		if len(commands) > 0 {
			text.WriteString("start\n" + strings.Join(commands, "\n") + "\ncommit\n")
		}
	}
	return text.String()
}
