package settings

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/store"
)

// NamesMount reports whether a DIR[:w] argument names m, whose folder may be gone.
func NamesMount(m store.Mount, arg string) bool {
	dir, err := filepath.Abs(ExpandHome(strings.TrimSuffix(arg, ":w")))
	return arg != "" && err == nil && (dir == m.MountPoint || dir == m.Location || hostpath.Same(dir, m.Location))
}

// WithoutMounts returns a VM's Lima YAML without the mounts that a definition put there.
func WithoutMounts(source string, mounts []store.Mount) (string, error) {
	t, err := lima.Parse(source)
	if err != nil {
		return "", err
	}
	t.SetEntries("mounts", otherMounts(t, mounts))
	data, err := t.Bytes()
	return string(data), err
}

// otherMounts returns the template's mounts but for those at the mount points of ours.
func otherMounts(t *lima.Template, ours []store.Mount) []lima.Entry {
	return slices.DeleteFunc(t.Entries("mounts"), func(e lima.Entry) bool {
		point, ok := e["mountPoint"]
		if !ok {
			point = e["location"]
		}
		return slices.ContainsFunc(ours, func(m store.Mount) bool { return point == lima.Literal(m.MountPoint) })
	})
}
