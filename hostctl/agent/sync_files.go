package agent

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/ui"
)

// The most that one sync sends, apart from commits.
const (
	maxFiles = 10000
	maxBytes = 64 << 20
)

var errFull = fmt.Errorf("a sync takes at most %d files and %d MiB", maxFiles, maxBytes>>20)

// These are in the guest's home.
const (
	// copyDir has the project's copy: files, for a new worktree to take.
	copyDir = ".local/state/limabean/copy/"
	// sentRecord has the hash and the name of each file of the last sync, with a NUL after each name.
	sentRecord = ".local/state/limabean/sent-v1"
)

// A parcel is the files for a VM, by their names in its home.
type parcel struct {
	files   map[string]file
	leftOut []string
	// seen counts the entries of folders, and size the files' bytes.
	seen, size int
}

type file struct {
	data []byte
	mode fs.FileMode
}

func (f file) sum() string { return fmt.Sprintf("%x", sha256.Sum256(f.data)) }

func (p *parcel) add(name string, f file) {
	if p.files == nil {
		p.files = map[string]file{}
	}
	p.files[name], p.size = f, p.size+len(f.data)
}

// maxNotes keeps a folder of files that can't go in from filling the screen.
const maxNotes = 10

// leaveOut records why a file can't go in, unless err is nil.
func (p *parcel) leaveOut(name string, err error) {
	switch {
	case err == nil:
	case len(p.leftOut) < maxNotes:
		p.leftOut = append(p.leftOut, ui.OneLine(fmt.Sprintf("%s is left out: %v", name, err)))
	case len(p.leftOut) == maxNotes:
		p.leftOut = append(p.leftOut, "more files are left out")
	}
}

// read returns a plain file, if the parcel has room for it.
func (p *parcel) read(open func(string, int, fs.FileMode) (*os.File, error), name string) (file, error) {
	// Without O_NONBLOCK, opening a FIFO waits for a writer.
	f, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return file{}, cmp.Or(errors.Unwrap(err), err)
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return file{}, err
	case !info.Mode().IsRegular():
		return file{}, errors.New("it is not a plain file")
	case info.Size() > int64(maxBytes-p.size):
		return file{}, errFull
	}
	data, err := io.ReadAll(io.LimitReader(f, info.Size()))
	return file{data, info.Mode().Perm()&0o755 | 0o600}, err
}

// addCopies adds the files that a project lists. A link may lead only to another of
// them, since the person said yes to those names, and a commit can bring any link.
func (p *parcel) addCopies(dir string, names []string) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		p.leaveOut(dir, err)
		return
	}
	defer root.Close()
	for _, name := range names {
		real, _ := hostpath.Resolve(filepath.Join(dir, name))
		target, _ := filepath.Rel(dir, real)
		if !slices.Contains(names, target) {
			p.leaveOut(name, errors.New("a link leads from it to a file that `copy:` doesn't list"))
		} else if f, err := p.read(root.OpenFile, target); err != nil {
			p.leaveOut(name, err)
		} else {
			p.add(copyDir+name, f)
		}
	}
}
