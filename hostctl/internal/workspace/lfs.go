package workspace

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// lfsStore returns the folder in which git-lfs keeps content. limabean never runs git-lfs.
func (c checkout) lfsStore() string {
	dir := cmp.Or(c.setting("lfs.storage"), "lfs")
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(c.commonDir, dir)
	}
	return dir
}

func lfsFile(id string) string { return filepath.Join("objects", id[:2], id[2:4], id) }

// missingLFS returns the LFS objects that the repository's work needs, and that only the VM has.
func (sv *survey) missingLFS(g *guestRepo) (missing []string, err error) {
	stored, err := sv.Call("", "lfs_objects", g.dir, g.commonDir)
	absent := map[string]bool{}
	for _, id := range objectIDs(stored) {
		if _, err := os.Stat(filepath.Join(g.here.lfsStore(), lfsFile(id))); err != nil || g.here.dir == "" {
			absent[id] = true
		}
	}
	if err != nil || len(absent) == 0 {
		return nil, err
	}
	tips := g.tips()
	for _, t := range g.trees {
		if t.snapshot != "" {
			tips = append(tips, t.snapshot)
		}
	}
	said, err := sv.Call(revisions(tips, nil), "lfs_pointers", g.dir)
	needed := slices.Compact(slices.Sorted(slices.Values(objectIDs(said))))
	return slices.DeleteFunc(needed, func(id string) bool { return !absent[id] }), err
}

// fetchLFS returns how many objects it brought.
func (f *fetcher) fetchLFS(g *guestRepo) (n int, err error) {
	missing, err := f.missingLFS(g)
	if err != nil || len(missing) == 0 {
		return 0, err
	}
	if err := os.MkdirAll(g.here.lfsStore(), 0o755); err != nil {
		return 0, err
	}
	store, err := os.OpenRoot(g.here.lfsStore())
	if err != nil {
		return 0, err
	}
	defer store.Close()
	for _, id := range missing {
		if failure := f.fetchLFSObject(g, store, id); failure != nil {
			err = cmp.Or(err, fmt.Errorf("the content of the LFS file %.10s stays in the VM: %w", id, failure))
		} else {
			n++
		}
	}
	return n, err
}

func (f *fetcher) fetchLFSObject(g *guestRepo, store *os.Root, id string) error {
	partial := "limabean-" + rand.Text()
	file, err := store.Create(partial)
	if err != nil {
		return err
	}
	defer func() { _ = store.Remove(partial) }()
	sum := sha256.New()
	if err := errors.Join(f.download("", io.MultiWriter(file, sum), "lfs_content", g.dir, g.commonDir, id), file.Sync(), file.Close()); err != nil {
		return err
	}
	if fmt.Sprintf("%x", sum.Sum(nil)) != id {
		return errors.New("it doesn't match its hash")
	}
	return cmp.Or(store.MkdirAll(filepath.Dir(lfsFile(id)), 0o755), store.Rename(partial, lfsFile(id)))
}
