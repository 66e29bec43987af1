package spec

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/ui"
)

// Mount is a host folder that a VM can see. Lima's settings spell it the same way.
type Mount struct {
	Location   string `json:"location" yaml:"location"` // on the host, free of symbolic links
	MountPoint string `json:"mountPoint" yaml:"mountPoint"`
	Writable   bool   `json:"writable" yaml:"writable"`
}

// String returns the mount as --mount takes it.
func (m Mount) String() string {
	if m.Writable {
		return m.Location + ":w"
	}
	return m.Location
}

// isNamedBy reports whether a DIR[:w] argument names m, whose folder may be gone.
func (m Mount) isNamedBy(arg string) bool {
	dir, err := filepath.Abs(ExpandHome(strings.TrimSuffix(arg, ":w")))
	return arg != "" && err == nil && (dir == m.MountPoint || dir == m.Location || hostpath.Same(dir, m.Location))
}

// withMounts returns have with the given mounts. A folder that is spelled
// another way this time stays where the guest has it.
func withMounts(have, given []Mount) []Mount {
	given = slices.Clone(given)
	for i, m := range given {
		if j := slices.IndexFunc(have, func(h Mount) bool { return hostpath.Same(h.Location, m.Location) }); j >= 0 {
			given[i].Location, given[i].MountPoint = have[j].Location, have[j].MountPoint
		}
	}
	return updated(have, given, func(m Mount) string { return m.MountPoint })
}

// parseMounts reads DIR[:w] arguments. A folder is mounted where the host has it.
func parseMounts(r ui.Reporter, args []string) ([]Mount, error) {
	var mounts []Mount
	for _, arg := range args {
		m, err := parseMount(arg)
		if err != nil {
			return nil, err
		}
		if point := unmountable.ReplaceAllString(m.MountPoint, "_"); point != m.MountPoint {
			r.Note("%s appears in the VM as %s: Lima can't use its name for a mount point", m.MountPoint, point)
			m.MountPoint = point
		}
		i := slices.IndexFunc(mounts, func(o Mount) bool {
			return o.MountPoint == m.MountPoint || hostpath.Same(o.Location, m.Location)
		})
		switch {
		case i < 0:
			mounts = append(mounts, m)
		case mounts[i].Writable != m.Writable || !hostpath.Same(mounts[i].Location, m.Location):
			return nil, ui.Usage("--mount %s clashes with the mount of %s", arg, mounts[i].Location).Hint("give only one of them")
		}
	}
	return mounts, nil
}

// unmountable matches what breaks the unquoted YAML list, and the fstab line,
// that Lima and cloud-init write a mount point into.
var unmountable = regexp.MustCompile(`[,?\[\]{}\\]|: | #|[ :]$`)

func parseMount(arg string) (Mount, error) {
	dir, writable := strings.CutSuffix(arg, ":w")
	if dir == "" {
		return Mount{}, ui.Usage("--mount needs a folder").Hint("for the current folder, writable: --mount .:w")
	}
	dir = ExpandHome(dir)
	point, err := filepath.Abs(dir)
	if err != nil {
		return Mount{}, err
	}
	location, _ := hostpath.Resolve(dir)
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Mount{}, ui.Usage("--mount: there is no folder %s", point).
			Hint("give an existing folder as DIR, or as DIR:w to make it writable")
	case err != nil:
		return Mount{}, ui.Failure("--mount: %w", err)
	case !info.IsDir():
		return Mount{}, ui.Usage("--mount: %s is not a folder", point).Hint("mount the folder that holds it")
	}
	if !hostpath.Same(point, location) {
		point = location // ".." after a link doesn't lead where it seems to
	}
	if point != ui.Printable(point) || strings.ContainsAny(point, "\n\t") {
		return Mount{}, ui.Usage("--mount: %q has a control character in its name", point).Hint("rename the folder")
	}
	return Mount{Location: location, MountPoint: point, Writable: writable}, nil
}

// ExpandHome replaces a leading tilde, which the shell leaves alone in --mount=~/app and in ~:w.
func ExpandHome(dir string) string {
	if home, err := os.UserHomeDir(); err == nil && (dir == "~" || strings.HasPrefix(dir, "~/")) {
		return home + dir[1:]
	}
	return dir
}
