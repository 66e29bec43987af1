package lima

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/store"
)

// A guarded path is one through which a guest could undo its sandbox.
type guarded struct {
	what, path string
}

// guardedPaths lists limabean's and Lima's folders, the links out of them, and their programs.
func guardedPaths(s *store.Store) []guarded {
	all := guardTree("limabean's configuration", s.Root())
	if home, err := Home(); err == nil {
		all = append(all, guardTree("Lima's home", home)...)
	}
	self, _ := os.Executable()
	for _, p := range []guarded{
		{"the limabean program", self},
		{"the limabean program", os.Args[0]},
		{"the limabean program", "limabean"},
		{"the limactl program", "limactl"},
	} {
		if path, _ := exec.LookPath(p.path); path != "" {
			all = append(all, guarded{p.what, path})
		}
	}
	// Even a place where no guest binary is yet: one put there would be used.
	for _, path := range store.GuestPlaces(runtime.GOARCH) {
		all = append(all, guarded{"limabean's guest binary", path})
	}
	return append(all, guarded{"limabean's gateway", store.GatewayPlace()})
}

// guardTree guards a folder, and each entry in it that has a name elsewhere.
func guardTree(what, root string) []guarded {
	all := []guarded{{what, root}}
	// The slash makes the walk follow a root that is itself a link.
	_ = filepath.WalkDir(root+"/", func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return nil // what can't be read is guarded as part of root
		}
		if info, err := d.Info(); err == nil && (d.Type()&fs.ModeSymlink != 0 || hardLinked(info)) {
			all = append(all, guarded{what, path})
		}
		return nil
	})
	return all
}

// exposesRepository reports whether someone who can write under dir could change
// the git settings of a working tree, and so have a fetch run a program.
func exposesRepository(tree, dir string) bool {
	link, _ := os.ReadFile(filepath.Join(tree, ".git")) // It is a file in a worktree or a submodule.
	gitDir, elsewhere := strings.CutPrefix(strings.TrimSpace(string(link)), "gitdir: ")
	if !filepath.IsAbs(gitDir) {
		gitDir = filepath.Join(tree, gitDir)
	}
	return guarded{path: tree}.exposedBy(dir) || elsewhere && guarded{path: gitDir}.exposedBy(dir)
}

// exposedBy reports whether someone who can write under dir could change the
// guarded path: its content, or where it leads.
func (g guarded) exposedBy(dir string) bool {
	mount, err := os.Stat(dir)
	if err != nil {
		// Lima creates a missing folder, so judge by where it would be.
		dir, _ = hostpath.Resolve(dir)
		target, _ := hostpath.Resolve(g.path)
		return hostpath.Within(strings.ToLower(target), strings.ToLower(dir)) || g.holds(dir)
	}
	target, passed := hostpath.Resolve(g.path)
	if runtime.GOOS == "darwin" {
		// Firmlinks give the data volume's folders a second parent.
		for _, p := range passed {
			if alias := filepath.Join("/System/Volumes/Data", p); hostpath.Same(alias, p) {
				passed = append(passed, hostpath.Ancestors(alias)...)
			}
		}
	}
	isMount := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && os.SameFile(info, mount)
	}
	dir, _ = hostpath.Resolve(dir)
	return slices.ContainsFunc(passed, isMount) || g.holds(dir) || hardLinkedUnder(target, dir)
}

// holds reports whether the resolved path dir is the guarded one or lies inside it.
func (g guarded) holds(dir string) bool {
	target, _ := hostpath.Resolve(g.path)
	return slices.ContainsFunc(hostpath.Ancestors(dir), func(p string) bool { return hostpath.Same(p, target) })
}

// hardLinkedUnder reports whether file has another name under dir. It searches
// only if the file has several names.
func hardLinkedUnder(file, dir string) (found bool) {
	want, err := os.Stat(file)
	if err != nil || !hardLinked(want) {
		return false
	}
	_ = filepath.WalkDir(dir, func(_ string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() {
			return nil // the guest can't reach what we can't
		}
		if info, err := d.Info(); err == nil && os.SameFile(info, want) {
			found = true
			return fs.SkipAll
		}
		return nil
	})
	return found
}

func hardLinked(info fs.FileInfo) bool {
	st, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.Mode().IsRegular() && st.Nlink > 1
}
