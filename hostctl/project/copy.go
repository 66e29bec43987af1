package project

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
)

// copyName checks an entry of the copy key. It must read in the question just as it is.
func copyName(s string) (string, error) {
	name := filepath.Clean(s)
	switch {
	case !filepath.IsLocal(name) || name == "." || strings.HasPrefix(name, "~") || strings.HasSuffix(s, "/") || ui.OneLine(name) != name:
		return "", fmt.Errorf("copy takes a file in the project's folder, by its relative path, not %.200q", s)
	case strings.ContainsAny(name, "*?"):
		return "", fmt.Errorf("copy takes no patterns; name each file in place of %.200q", s)
	case slices.Contains(strings.Split(strings.ToLower(name), "/"), ".git"):
		return "", fmt.Errorf("git's own files can hold credentials, so copy doesn't take %.200q", s)
	}
	return name, nil
}

// remarkOnCopies calls out the files that sync would begin to send, or send no more.
func (e *Edit) remarkOnCopies(old store.Approval) {
	for _, name := range spec.Except(old.Copy, e.Project.Copy) {
		e.Remark(spec.Change{Removed: true, Key: "copy", Value: name, Narrows: true})
	}
	for _, name := range spec.Except(e.Project.Copy, old.Copy) {
		e.Remark(spec.Change{Key: "copy", Value: name}, "`agent` and `sync` send this file in, and the VM can read any key in it")
	}
}
