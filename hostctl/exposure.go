package hostctl

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/limabean/limabean/hostctl/internal/lima"
)

// Paths are compared by the files they name, never as text, so that letter
// case, Unicode forms, links and bind mounts make no difference.

// maxLinks is how many symbolic links Linux follows in one path.
const maxLinks = 40

// A guarded path is one through which a guest could undo its sandbox.
type guarded struct {
	what, path string
}

// guardedPaths lists limabean's and Lima's folders, the links out of them, and their programs.
func (h *Host) guardedPaths() []guarded {
	all := guardTree("limabean's configuration", h.store.Root())
	if home, err := lima.Home(); err == nil {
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
	for _, path := range guestBinaryPlaces(runtime.GOARCH) {
		all = append(all, guarded{"limabean's guest binary", path})
	}
	return all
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

// exposedBy reports whether someone who can write under dir could change the
// guarded path: its content, or where it leads.
func (g guarded) exposedBy(dir string) bool {
	mount, err := os.Stat(dir)
	if err != nil {
		// Lima creates a missing folder, so judge by where it would be.
		dir, _ = resolve(dir)
		target, _ := resolve(g.path)
		return within(strings.ToLower(target), strings.ToLower(dir)) || g.holds(dir)
	}
	target, passed := resolve(g.path)
	if runtime.GOOS == "darwin" {
		// Firmlinks give the data volume's folders a second parent.
		for _, p := range passed {
			if alias := filepath.Join("/System/Volumes/Data", p); samePlace(alias, p) {
				passed = append(passed, ancestors(alias)...)
			}
		}
	}
	isMount := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && os.SameFile(info, mount)
	}
	dir, _ = resolve(dir)
	return slices.ContainsFunc(passed, isMount) || g.holds(dir) || hardLinkedUnder(target, dir)
}

// holds reports whether the resolved path dir is the guarded one or lies inside it.
func (g guarded) holds(dir string) bool {
	target, _ := resolve(g.path)
	return slices.ContainsFunc(ancestors(dir), func(p string) bool { return samePlace(p, target) })
}

// resolve follows the links in path as the kernel would, also where its end
// doesn't exist. It returns the result, and every folder that it looked in.
func resolve(path string) (target string, passed []string) {
	if !filepath.IsAbs(path) {
		cwd, _ := os.Getwd()
		path = cwd + "/" + path
	}
	target = "/"
	rest := strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		passed = append(passed, target)
		next := filepath.Join(target, rest[0])
		rest = rest[1:]
		link, err := os.Readlink(next)
		if err != nil || links == maxLinks {
			target = next
			continue
		}
		links++
		if filepath.IsAbs(link) {
			target = "/"
		}
		rest = append(strings.Split(link, "/"), rest...)
	}
	return target, passed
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

// samePlace reports whether two paths name one file, or would if it existed.
func samePlace(a, b string) bool {
	if filepath.Clean(a) == filepath.Clean(b) {
		return true
	}
	x, errA := os.Stat(a)
	y, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(x, y)
}

// ancestors returns a clean absolute path and its parents, innermost first.
func ancestors(path string) []string {
	all := []string{path}
	for parent := filepath.Dir(path); parent != path; parent = filepath.Dir(path) {
		path = parent
		all = append(all, path)
	}
	return all
}

// within reports whether path is dir or lies under it, going by their text.
func within(path, dir string) bool {
	return slices.Contains(ancestors(filepath.Clean(path)), filepath.Clean(dir))
}
