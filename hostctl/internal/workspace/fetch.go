package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// maxFetch bounds the packs and LFS content of one fetch. So does half of the disk's free space.
var maxFetch int64 = 8 << 30

// maxRetries bounds the refs that are tried one by one, once they have failed together.
const maxRetries = 100

// maxNamed is the most files that a snapshot names, since git compares each name with every file.
const maxNamed = 50

// Fetched is what a fetch brought.
type Fetched struct {
	Updates  []Update
	LFSFiles int
}

type fetcher struct {
	*survey
	// room is how many more bytes the guest may send, of limit.
	room, limit int64
}

// Fetch brings all of the work in a VM's clone: branches, detached commits, stashes, each
// worktree's uncommitted files, the same of its submodules, and LFS content. It brings
// what it can, and its error names the rest.
//
// The VM is a hostile remote. Its objects are checked before the repository gets
// them, it can set refs only under its own name, and no commit that was fetched
// loses its last ref.
func (r Repo) Fetch(ctx context.Context, vm string) (got Fetched, err error) {
	s, err := Connect(ctx, vm, "")
	if err != nil {
		return got, err
	}
	defer s.Close()
	top, err := r.checkout(ctx)
	if err != nil {
		return got, err
	}
	var disk syscall.Statfs_t
	if err := syscall.Statfs(top.commonDir, &disk); err != nil {
		return got, err
	}
	limit := min(maxFetch, int64(disk.Bavail/2*uint64(disk.Bsize)))
	f := &fetcher{room: limit, limit: limit}
	if f.survey, err = r.survey(ctx, s, top, false); err != nil {
		return got, err
	}
	failures := f.unseen
	for _, g := range f.repos {
		updates, err := f.fetchRepo(ctx, g)
		got.Updates, failures = append(got.Updates, updates...), append(failures, err)
		if s.broken == nil {
			n, err := f.fetchLFS(g)
			got.LFSFiles, failures = got.LFSFiles+n, append(failures, err)
		}
		if s.broken != nil {
			break
		}
	}
	return got, cmp.Or(ctx.Err(), errors.Join(failures...))
}

func (f *fetcher) fetchRepo(ctx context.Context, g *guestRepo) ([]Update, error) {
	var failures []error
	for _, t := range g.trees {
		if err := f.snapshot(t); err != nil {
			failures = append(failures, fmt.Errorf("the uncommitted files in %s stay in the VM: %w", brief(t.dir), err))
		}
	}
	refs := g.wanted()
	var wants []string
	for _, commit := range refs.commits {
		if !g.kept[commit] {
			wants = append(wants, commit)
		}
	}
	if err := f.fetchObjects(ctx, g, wants); err != nil {
		if f.broken != nil || len(wants) > maxRetries {
			return nil, err
		}
		// One bad branch doesn't keep the others in.
		good := newRefSet()
		for _, ref := range slices.Sorted(maps.Keys(refs.commits)) {
			commit := refs.commits[ref]
			if err = nil; !g.kept[commit] {
				err = f.fetchObjects(ctx, g, []string{commit})
			}
			if err == nil {
				good.add(ref, commit)
			} else if failures = append(failures, fmt.Errorf("%s stays in the VM: %w", brief(shortName(ref)), err)); f.broken != nil {
				break
			}
		}
		refs = good
	}
	updates, err := g.setRefs(ctx, refs, len(failures)+len(f.unseen) == 0)
	return updates, errors.Join(append(failures, err)...)
}

// snapshot has the guest commit a worktree's uncommitted files, unless they were fetched as they are.
func (f *fetcher) snapshot(t *guestTree) error {
	if len(t.files) == 0 || t.snapshot != "" {
		return nil
	}
	staged := ""
	if t.staged {
		staged = "staged"
	}
	args := []string{t.dir, "Uncommitted changes " + t.state, t.head, staged}
	for _, dir := range t.untrackedRepos {
		args = append(args, ":(exclude,literal)"+dir)
	}
	// Naming a few files saves git a second scan of the worktree. It fails if one has gone since.
	named := slices.Clone(args)
	for _, name := range t.unstaged {
		named = append(named, ":(literal)"+name)
	}
	if len(t.unstaged) > maxNamed {
		named = args
	}
	said, err := f.Call("", "snapshot", named...)
	if err != nil && len(named) > len(args) {
		said, err = f.Call("", "snapshot", args...)
	}
	if ids := objectIDs(said); err == nil && len(ids) == 1 {
		t.snapshot = ids[0]
		return nil
	}
	return cmp.Or(err, errors.New("the guest made no commit of them"))
}

// fetchObjects brings all that the commits need. The pack waits in a folder of its
// own until git has checked it, so one that is refused leaves nothing behind.
func (f *fetcher) fetchObjects(ctx context.Context, g *guestRepo, wants []string) error {
	if len(wants) == 0 {
		return nil
	}
	ours, err := g.here.git(ctx, "", "for-each-ref", "--format=%(objectname)", "refs/heads", "refs/remotes")
	if err != nil {
		return err
	}
	objects := filepath.Join(g.here.commonDir, "objects")
	quarantine, err := os.MkdirTemp(objects, "tmp_objdir-limabean-") // git prune deletes one that a kill leaves.
	if err != nil {
		return err
	}
	defer os.RemoveAll(quarantine)
	if err := cmp.Or(os.Mkdir(quarantine+"/pack", 0o700), os.Mkdir(quarantine+"/info", 0o700), os.WriteFile(quarantine+"/info/alternates", []byte("..\n"), 0o600)); err != nil {
		return err
	}
	base := quarantine + "/pack/pack-new"
	pack, err := os.OpenFile(base+".pack", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	revs := revisions(wants, slices.AppendSeq(lines(ours), maps.Keys(g.kept)))
	if err := errors.Join(f.download(revs, pack, "pack", append([]string{g.dir}, g.here.shallow()...)...), pack.Sync(), pack.Close()); err != nil {
		return err
	}
	partial := g.here.filter() != "" && !g.foreign
	hash, err := g.here.with("GIT_OBJECT_DIRECTORY", quarantine).checkPack(ctx, base+".pack", wants, partial)
	if err != nil && g.shallow {
		return fmt.Errorf("%w\nthe VM's history is shallow, and may start at commits that you don't have: run `git fetch` here, or `git fetch --unshallow` there", err)
	} else if err != nil {
		return err
	}
	final := filepath.Join(objects, "pack", "pack-"+hash)
	if err = os.MkdirAll(filepath.Dir(final), 0o755); err == nil && partial {
		err = os.WriteFile(final+".promisor", nil, 0o644)
	}
	if err == nil {
		err = os.Rename(base+".pack", final+".pack")
	}
	if err == nil {
		err = os.Rename(base+".idx", final+".idx") // Git sees a pack once it has its index.
	}
	return err
}

// checkPack indexes a pack, checks each object and that wants are whole commits, and
// returns the pack's hash. For a partial clone, the pack may leave out files and folders.
func (c checkout) checkPack(ctx context.Context, pack string, wants []string, partial bool) (hash string, err error) {
	check, walk := "--strict", []string{"rev-list", "--objects"}
	if partial {
		check, walk = "--fsck-objects", walk[:1]
	}
	// A small pack can claim an object of any size.
	said, err := c.with("GIT_ALLOC_LIMIT", "2g").git(ctx, "", "index-pack", check, pack)
	if err != nil {
		return "", err
	}
	hash, _, _ = strings.Cut(said, "\n")
	types, err := c.git(ctx, revisions(wants, nil), "cat-file", "--batch-check=%(objecttype)")
	if err != nil || slices.ContainsFunc(lines(types), func(kind string) bool { return kind != "commit" }) {
		return "", cmp.Or(err, errors.New("the guest didn't send the commit"))
	}
	_, err = c.git(ctx, revisions(wants, nil), append(walk, "--quiet", "--stdin", "--not", "--all")...)
	return hash, err
}

// download is Call for output that goes to the disk.
func (f *fetcher) download(input string, out io.Writer, function string, args ...string) error {
	err := f.stream(textInput(input), out, &f.room, function, args...)
	if errors.Is(err, errTooMuch) {
		return fmt.Errorf("%w: one fetch takes at most %d MiB, and never over half of the free space here\nif the VM has large files that git should ignore, ignore or delete them there", err, f.limit>>20)
	}
	return err
}
