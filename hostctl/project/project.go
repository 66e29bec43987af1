// Package project reads .limabean.yaml and makes a VM follow it. The file comes
// from a repository and an agent can write it, so it is read once, compared with
// what a person approved, and given effect only from that reading.
package project

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/regular"
)

// FileName is the name of a project file.
const FileName = ".limabean.yaml"

// The values of the workspace key.
const (
	Clone = "clone"
	Mount = "mount"
)

// maxFileSize bounds a project file.
const maxFileSize = 256 << 10

// ErrNone means that neither a folder nor one above it holds a project.
var ErrNone = errors.New("there is no " + FileName + " in this folder or above it")

// Project is one reading of a project file.
type Project struct {
	// Dir is the folder, free of symbolic links.
	Dir string
	// Source is the file's path, or Dir if the settings come from no file.
	Source string
	Name   string
	// Policy has the file's rules. Each that can ends in `public`.
	Policy *policy.File
	store.Machine
	template string // relative to Dir
	// originPushes are the items of `push` that stand for the repository's remote. Policy lacks them at first.
	originPushes []string
	// namesVM says that the file has a name.
	namesVM bool
	// namesMode says that the file has an allowlist, even an empty one, or `open: true`.
	namesMode bool
}

// Find returns the project that holds the current folder. Where there is no
// file, that is the project for which a VM was made from guessed settings.
func Find(s *store.Store) (*Project, error) {
	cwd, err := CurrentDir()
	if err != nil {
		return nil, err
	}
	for _, dir := range hostpath.Ancestors(cwd) {
		if _, err := os.Lstat(filepath.Join(dir, FileName)); err == nil {
			p, err := read(dir)
			if err == nil {
				p.nameForWorktree(s)
			}
			return p, err
		}
	}
	for _, dir := range hostpath.Ancestors(cwd) {
		for _, name := range s.Names() {
			if a, _ := store.LoadApproval(s.VMApproval(name)); a != nil && hostpath.Same(a.Dir, dir) {
				f, err := approvedPolicy(a)
				return &Project{Dir: dir, Source: dir, Name: name, Policy: f, Machine: a.Machine, namesMode: true}, err
			}
		}
	}
	return nil, ui.Usage("%w", ErrNone).Hint("give a VM's name, or write the file with: limabean init")
}

// nameForWorktree gives a linked git worktree a VM of its own, since it has the same
// file, and so the same name, as the main one. One that has the plain name keeps it.
func (p *Project) nameForWorktree(s *store.Store) {
	link, _ := readInside(p.Dir, ".git", 4096) // In the main worktree it is a folder.
	if a, _ := p.approval(s); a != nil || filepath.Base(filepath.Dir(strings.TrimSpace(string(link)))) != "worktrees" {
		return
	}
	own := DefaultName(p.Dir)
	if name := p.Name + "-" + strings.TrimPrefix(own, p.Name+"-"); p.namesVM && store.ValidateName(name) == nil {
		p.Name = name
	}
}

// CurrentDir returns the current folder, free of symbolic links.
func CurrentDir() (string, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(cwd)
}

// IsFile reports whether path is named as a project file is.
func IsFile(path string) bool { return filepath.Base(path) == FileName }

// Read returns the project whose file is at path.
func Read(path string) (*Project, error) {
	dir, _ := hostpath.Resolve(filepath.Dir(path))
	return read(dir)
}

func read(dir string) (*Project, error) {
	path := filepath.Join(dir, FileName)
	data, err := readInside(dir, FileName, maxFileSize)
	if err != nil {
		return nil, ui.Usage("%s: %w", path, err)
	}
	p, err := Parse(data)
	if err != nil {
		return nil, ui.Usage("%s: %w", path, err)
	}
	p.Dir, p.Source, p.namesVM, p.Name = dir, path, p.Name != "", cmp.Or(p.Name, DefaultName(dir))
	return p, nil
}

// readInside reads a regular file, following no link out of dir.
func readInside(dir, name string, limit int64) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	data, err := regular.ReadIn(root, name, limit)
	if errors.As(err, new(*fs.PathError)) && !errors.As(err, new(syscall.Errno)) {
		return nil, errOutside
	}
	return data, errors.Unwrap(err) // The caller names the file.
}

var errOutside = errors.New("it leads outside the project's folder, or through a link with an absolute path")

var nameWord = regexp.MustCompile(`[A-Za-z0-9]+`)

// DefaultName returns the folder's name, or the nearest that a VM can have.
func DefaultName(dir string) string {
	base := filepath.Base(dir)
	names := []string{base, strings.Join(nameWord.FindAllString(base, -1), "-"), "project"}
	return names[slices.IndexFunc(names, func(name string) bool { return store.ValidateName(name) == nil })]
}

// HasRules reports whether the file says anything of what may be reached.
func (p *Project) HasRules() bool { return p.namesMode || len(p.Policy.Rules()) > 0 }
