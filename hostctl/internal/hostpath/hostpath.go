// Package hostpath compares paths by the files that they name, so that letter
// case, Unicode forms, links and bind mounts make no difference.
package hostpath

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxLinks is how many symbolic links Linux follows in one path.
const maxLinks = 40

// Resolve follows the links in path as the kernel would, also where its end
// doesn't exist. It returns the result, and every folder that it looked in.
func Resolve(path string) (target string, passed []string) {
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

// Same reports whether two paths name one file, or would if it existed.
func Same(a, b string) bool {
	if filepath.Clean(a) == filepath.Clean(b) {
		return true
	}
	x, errA := os.Stat(a)
	y, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(x, y)
}

// Ancestors returns a clean absolute path and its parents, innermost first.
func Ancestors(path string) []string {
	all := []string{path}
	for parent := filepath.Dir(path); parent != path; parent = filepath.Dir(path) {
		path = parent
		all = append(all, path)
	}
	return all
}

// Within reports whether path is dir or lies under it, going by their text.
func Within(path, dir string) bool {
	return slices.Contains(Ancestors(filepath.Clean(path)), filepath.Clean(dir))
}
