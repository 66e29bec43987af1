// Package project reads .limabean.yaml and makes a VM follow it. The file comes
// from a repository and an agent can write it, so it is read once, compared with
// what a person approved, and given effect only from that reading.
package project

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy"
)

// FileName is the name of a project file.
const FileName = ".limabean.yaml"

// The values of the workspace key.
const (
	clone = "clone"
	mount = "mount"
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
	Policy *policy.File
	store.Machine
	template string // relative to Dir
}

// Find returns the project that holds the current folder. Where there is no
// file, that is the project for which a VM was made from guessed settings.
func Find(s *store.Store) (*Project, error) {
	cwd, err := currentDir()
	if err != nil {
		return nil, err
	}
	for _, dir := range hostpath.Ancestors(cwd) {
		if _, err := os.Lstat(filepath.Join(dir, FileName)); err == nil {
			return read(dir)
		}
	}
	for _, dir := range hostpath.Ancestors(cwd) {
		for _, name := range s.Names() {
			if a, _ := s.VMApproval(name).Load(); a != nil && hostpath.Same(a.Dir, dir) {
				f, err := approvedPolicy(a)
				return &Project{Dir: dir, Source: dir, Name: name, Policy: f, Machine: a.Machine}, err
			}
		}
	}
	return nil, report.Fail(report.ErrUsage, NameOrInit, "%w", ErrNone)
}

func currentDir() (string, error) {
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
		return nil, report.Fail(report.ErrUsage, nil, "%s: %w", path, err)
	}
	p, err := parse(data)
	if err != nil {
		return nil, report.Fail(report.ErrUsage, nil, "%s: %w", path, err)
	}
	p.Dir, p.Source, p.Name = dir, path, cmp.Or(p.Name, defaultName(dir))
	return p, nil
}

// readInside reads a regular file, following no link out of dir.
func readInside(dir, name string, limit int64) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// Without O_NONBLOCK, opening a FIFO waits for a writer.
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if failure := new(fs.PathError); errors.As(err, &failure) {
		if errors.As(err, new(syscall.Errno)) {
			return nil, failure.Err
		}
		return nil, errOutside
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, errors.New("not a regular file"))
	}
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("larger than %d KiB", limit>>10)
	}
	return data, err
}

var errOutside = errors.New("it leads outside the project's folder, or through a link with an absolute path")

var nameWord = regexp.MustCompile(`[A-Za-z0-9]+`)

// defaultName returns the folder's name, or the nearest that a VM can have.
func defaultName(dir string) string {
	base := filepath.Base(dir)
	names := []string{base, strings.Join(nameWord.FindAllString(base, -1), "-"), "project"}
	return names[slices.IndexFunc(names, func(name string) bool { return store.ValidateName(name) == nil })]
}

// approval returns what was approved for the project's VM, or nil. It refuses a
// VM that was made from another folder's file.
func (p *Project) approval(s *store.Store) (*store.Approval, error) {
	if !slices.Contains(s.Names(), p.Name) {
		return nil, nil
	}
	a, err := s.VMApproval(p.Name).Load()
	if a != nil && !hostpath.Same(a.Dir, p.Dir) {
		return nil, report.Fail(report.ErrConflict, Rename.About(p.Name), "the VM %s belongs to the project in %s, not to this one", p.Name, a.Dir)
	}
	return a, err
}

// VMName returns the name that "." stands for. A file can't claim a VM just by naming it.
func (p *Project) VMName(s *store.Store) (string, error) {
	a, err := p.approval(s)
	switch {
	case err != nil:
		return "", err
	case a != nil:
		return p.Name, nil
	case slices.Contains(s.Names(), p.Name):
		return "", report.Fail(report.ErrConflict, Adopt.About(p.Name), "the VM %s was not made from %s", p.Name, p.Source)
	}
	return "", report.Fail(report.ErrNotFound, Create, "this project's VM, %s, has not been made yet", p.Name)
}

func (p *Project) asApproval() store.Approval {
	return store.Approval{Dir: p.Dir, Policy: string(p.Policy.Bytes()), Machine: p.Machine}
}

func approvedPolicy(a *store.Approval) (*policy.File, error) {
	f, err := policy.Parse([]byte(a.Policy))
	if err != nil {
		return nil, fmt.Errorf("the rules that were approved for %s: %w", a.Dir, err)
	}
	return f, nil
}
