package workspace

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/lima"
)

const (
	hostRefs = "refs/remotes/host/"
	// HostHead is the ref, in a clone, of the commit that is checked out on the host.
	HostHead = hostRefs + "HEAD"
)

// Send makes host/* in the VM's clone, and in its submodules, match the branches here.
// It changes no other ref and no file. It returns the branches that it made or moved.
func (r Repo) Send(ctx context.Context, s *Session) (updates []Update, err error) {
	c, err := r.checkout(ctx)
	if err != nil {
		return nil, err
	}
	parts, _ := c.parts(ctx)
	for _, p := range parts {
		dir := path.Join(r.GuestDir(), p.path)
		if p.path != "." {
			if _, err := s.Call("", "enter", dir); err != nil {
				continue // The submodule is newer than the clone.
			}
		}
		refs, err := p.refsToSend(ctx)
		if err != nil {
			return updates, err
		}
		moved, err := p.send(ctx, s, dir, refs)
		if err != nil {
			return updates, err
		}
		for _, ref := range moved {
			updates = append(updates, Update{Submodule: p.name(), Ref: shortName(ref), New: refs[ref]})
		}
	}
	return updates, nil
}

// name returns a submodule's path, or "" for the repository itself.
func (p part) name() string {
	if p.path == "." {
		return ""
	}
	return p.path
}

// refsToSend returns the branches, and the refs under the patterns, by their names in a VM.
func (p part) refsToSend(ctx context.Context, patterns ...string) (map[string]string, error) {
	list, err := p.git(ctx, "", append([]string{"for-each-ref", "--format=%(objectname) %(refname)", "refs/heads"}, patterns...)...)
	refs := parseRefs(strings.ReplaceAll(list, " refs/heads/", " "+hostRefs))
	if p.commit != "" {
		refs[HostHead] = p.commit
	}
	return refs, err
}

// send sets refs in the VM's repository at dir, and deletes any other under host/. It returns those that it set.
func (p part) send(ctx context.Context, s *Session, dir string, refs map[string]string) (moved []string, err error) {
	said, err := s.Call("", "tips", dir)
	if err != nil {
		return nil, err
	}
	list, cut, _ := strings.Cut(said, "\x00")
	theirs := parseRefs(list)
	var deletes, updates, wants []string
	for ref := range theirs {
		if strings.HasPrefix(ref, hostRefs) && refs[ref] == "" {
			deletes = append(deletes, "delete "+ref)
		}
	}
	for _, ref := range slices.Sorted(maps.Keys(refs)) {
		if id := refs[ref]; id != theirs[ref] {
			moved, updates, wants = append(moved, ref), append(updates, "update "+ref+" "+id), append(wants, id)
		}
	}
	if len(wants) > 0 {
		err = p.sendHistory(ctx, s, dir, revisions(wants, slices.Collect(maps.Values(theirs))), objectIDs(cut))
	}
	if err == nil && p.filter() != "" && slices.Contains(moved, HostHead) {
		// The commit may have gone in earlier, before this computer had its files.
		var missing string
		if missing, err = s.Call("", "count_missing", dir, p.commit); missing != "0\n" {
			err = p.sendObjects(ctx, s, dir, p.commit+"^{tree}\n", nil)
		}
	}
	if input := transactions(deletes, updates); err == nil && input != "" {
		_, err = s.Call(input, "update_refs", dir)
	}
	return moved, err
}

// sendHistory sends revisions to a repository whose own history ends at the commits of theirCut.
func (c checkout) sendHistory(ctx context.Context, s *Session, dir, revs string, theirCut []string) error {
	ourCut := c.shallow()
	if len(theirCut)+len(ourCut) == 0 {
		return c.sendObjects(ctx, s, dir, revs, nil)
	}
	temp, err := lima.TempDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	cut := filepath.Join(temp, "shallow")
	if err := os.WriteFile(cut, []byte(revisions(slices.Concat(ourCut, theirCut), nil)), 0o600); err != nil {
		return err
	}
	c = c.with("GIT_SHALLOW_FILE", cut)
	commits, err := c.git(ctx, revs, "rev-list", "--ignore-missing", "--stdin")
	if err != nil {
		return err
	}
	return c.sendObjects(ctx, s, dir, revs, slices.DeleteFunc(ourCut, func(id string) bool { return !strings.Contains(commits, id) }))
}

// sendObjects leaves out what a partial clone doesn't have, and downloads nothing.
// cut lists the commits that go in without their parents.
func (c checkout) sendObjects(ctx context.Context, s *Session, dir, revs string, cut []string) error {
	missing := "--missing=error"
	if c.filter() != "" {
		missing = "--missing=allow-any"
	}
	list, err := c.spool(ctx, strings.NewReader(revs), "rev-list", "--objects", "--ignore-missing", missing, "--stdin")
	if err != nil {
		return err
	}
	defer list.Close()
	if list.Size() == 0 {
		return nil
	}
	pack, err := c.spool(ctx, list, "pack-objects", "-q", "--stdout", "--delta-base-offset")
	if err != nil {
		return err
	}
	defer pack.Close()
	return s.stream(pack.SectionReader, io.Discard, &s.text, "receive", append([]string{dir, c.filter()}, cut...)...)
}

// spooled is output that is kept in a file without a name.
type spooled struct {
	*io.SectionReader
	io.Closer
}

// spool runs git, for output that may be too large for memory.
func (c checkout) spool(ctx context.Context, in io.Reader, args ...string) (spooled, error) {
	temp, err := lima.TempDir()
	if err != nil {
		return spooled{}, err
	}
	f, err := os.CreateTemp(temp, "")
	if removeErr := os.RemoveAll(temp); err != nil || removeErr != nil {
		return spooled{}, errors.Join(err, removeErr, f.Close())
	}
	err = c.stream(ctx, in, f, args...)
	size, seekErr := f.Seek(0, io.SeekEnd)
	if err := errors.Join(err, seekErr); err != nil {
		f.Close()
		return spooled{}, err
	}
	return spooled{io.NewSectionReader(f, 0, size), f}, nil
}
