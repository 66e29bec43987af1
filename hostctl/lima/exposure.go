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
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
)

// A guarded path is one through which a guest could undo a sandbox.
type guarded struct {
	what, path string
	// secret says that reading it is enough.
	secret bool
}

// guardedPaths lists limabean's and Lima's folders, the links out of them, and their programs.
func guardedPaths(s *store.Store) []guarded {
	all := guardTree("limabean's configuration", s.Root())
	if home, err := Home(); err == nil {
		all = append(all, guardTree("Lima's home", home)...)
	}
	return append(all, limabeanPrograms()...)
}

// GuardedPaths lists the folders and programs that decide what every sandbox allows. Some may not exist.
func GuardedPaths(s *store.Store) (paths []string) {
	for _, g := range guardedPaths(s) {
		paths = append(paths, g.path)
	}
	return paths
}

// limabeanPrograms lists limabean's and Lima's programs.
func limabeanPrograms() []guarded {
	self, _ := os.Executable()
	all := []guarded{{what: "the limabean program", path: self}}
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		all = append(all, guarded{what: "the limabean program", path: path})
	}
	if path, err := LookPath("limabean"); err == nil {
		all = append(all, guarded{what: "the limabean program", path: path})
	}
	if path, err := LookPath("limactl"); err == nil {
		all = append(all, guarded{what: "the limactl program", path: path})
		// Lima takes its drivers, guest agent and templates from beside its own folder.
		target, _ := hostpath.Resolve(path)
		for _, dir := range []string{"libexec/lima", "lib/lima", "share/lima"} {
			for _, program := range slices.Compact([]string{path, target}) {
				if dir := filepath.Join(program, "../..", dir); isFolder(dir) {
					all = append(all, guarded{what: "Lima's own files", path: dir})
				}
			}
		}
	}
	// Even a place where no guest binary is yet: one put there would be used.
	for _, path := range store.GuestPlaces(runtime.GOARCH) {
		all = append(all, guarded{what: "limabean's guest binary", path: path})
	}
	return append(all, guarded{what: "limabean's gateway", path: store.GatewayPlace()})
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// firstExposed returns a mount through which a guest could change one of the paths, or read a secret one.
func firstExposed(mounts []spec.Mount, paths []guarded) (spec.Mount, guarded, bool) {
	for _, m := range mounts {
		for _, g := range paths {
			if (m.Writable || g.secret) && g.exposedBy(m.Location) {
				return m, g, true
			}
		}
	}
	return spec.Mount{}, guarded{}, false
}

// guardTree guards a folder, and each entry in it that has a name elsewhere.
func guardTree(what, root string) []guarded {
	all := []guarded{{what: what, path: root}}
	// The slash makes the walk follow a root that is itself a link.
	_ = filepath.WalkDir(root+"/", func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return nil // what can't be read is guarded as part of root
		}
		if d.IsDir() && strings.HasPrefix(d.Name(), tempPrefix) {
			return fs.SkipDir // Its links lead to a repository that git is working on.
		}
		if info, err := d.Info(); err == nil && (d.Type()&fs.ModeSymlink != 0 || hardLinked(info)) {
			all = append(all, guarded{what: what, path: path})
		}
		return nil
	})
	return all
}

// repositoryPaths lists a working tree, and the folders elsewhere that hold its git settings.
func repositoryPaths(what, tree string) []guarded {
	all := []guarded{{what: what, path: tree}}
	// In a worktree or a submodule, .git is a file that names a folder, which may name another.
	for _, file := range []string{".git", "commondir"} {
		link, err := os.ReadFile(filepath.Join(tree, file))
		if err != nil {
			break
		}
		dir := strings.TrimPrefix(strings.TrimSpace(string(link)), "gitdir: ")
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(tree, dir)
		}
		tree, all = dir, append(all, guarded{what: what, path: dir})
	}
	return all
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
