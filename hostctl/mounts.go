package hostctl

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/store"
)

// parseMounts reads DIR[:w] arguments. A folder is mounted where the host has it.
func (h *Host) parseMounts(args []string) ([]store.Mount, error) {
	var mounts []store.Mount
	for _, arg := range args {
		m, err := parseMount(arg)
		if err != nil {
			return nil, err
		}
		if point := unmountable.ReplaceAllString(m.MountPoint, "_"); point != m.MountPoint {
			h.note("%s appears in the VM as %s: Lima can't use its name for a mount point", m.MountPoint, point)
			m.MountPoint = point
		}
		i := slices.IndexFunc(mounts, func(o store.Mount) bool {
			return o.MountPoint == m.MountPoint || samePlace(o.Location, m.Location)
		})
		switch {
		case i < 0:
			mounts = append(mounts, m)
		case mounts[i].Writable != m.Writable || !samePlace(mounts[i].Location, m.Location):
			return nil, fail(ErrUsage, "give only one of them", "--mount %s clashes with the mount of %s", arg, mounts[i].Location)
		}
	}
	return mounts, nil
}

// unmountable matches what breaks the unquoted YAML list, and the fstab line,
// that Lima and cloud-init write a mount point into.
var unmountable = regexp.MustCompile(`[,?\[\]{}\\]|: | #|[ :]$`)

func parseMount(arg string) (store.Mount, error) {
	dir, writable := strings.CutSuffix(arg, ":w")
	if dir == "" {
		return store.Mount{}, fail(ErrUsage, "for the current folder, writable: --mount .:w", "--mount needs a folder")
	}
	// The shell leaves the tilde alone in --mount=~/app and in ~:w.
	if home, err := os.UserHomeDir(); err == nil && (dir == "~" || strings.HasPrefix(dir, "~/")) {
		dir = home + dir[1:]
	}
	point, err := filepath.Abs(dir)
	if err != nil {
		return store.Mount{}, err
	}
	location, _ := resolve(dir)
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return store.Mount{}, fail(ErrUsage, "give an existing folder as DIR, or as DIR:w to make it writable", "--mount: there is no folder %s", point)
	case err != nil:
		return store.Mount{}, fail(nil, "", "--mount: %w", err)
	case !info.IsDir():
		return store.Mount{}, fail(ErrUsage, "mount the folder that holds it", "--mount: %s is not a folder", point)
	}
	if !samePlace(point, location) {
		point = location // ".." after a link doesn't lead where it seems to
	}
	if point != printable(point) || strings.ContainsAny(point, "\n\t") {
		return store.Mount{}, fail(ErrUsage, "rename the folder", "--mount: %q has a control character in its name", point)
	}
	return store.Mount{Location: location, MountPoint: point, Writable: writable}, nil
}

// usesVZ reports whether Lima would run a VM with Apple's framework, not QEMU.
func usesVZ(driver, arch string) bool {
	if driver == "" || driver == "default" {
		return runtime.GOOS == "darwin" && goArch(arch) == runtime.GOARCH
	}
	return driver == "vz"
}

// mountTypeFault says why a mount type can't carry the policy, or returns "".
func mountTypeFault(kind, driver, arch string) string {
	switch {
	case kind == "reverse-sshfs":
		return "the guest's user runs such mounts and could forge the policy"
	case kind == "virtiofs" && !usesVZ(driver, arch):
		return "with QEMU the host doesn't keep such mounts read-only"
	}
	return ""
}

// checkMounts refuses the mounts with which a guest could change its own limits
// or see more than it was given. It runs before every start, because links and
// Lima's override file can change.
func (h *Host) checkMounts(name string, def *store.Definition, c *lima.Config) error {
	hint := "mount a narrower folder, or leave out :w" + limaFilesHint()
	if fault := mountTypeFault(c.MountType, c.VMType, c.Arch); fault != "" {
		return fail(ErrUsage, "remove the mountType setting"+limaFilesHint(), "mountType %s can't be used: %s", c.MountType, fault)
	}
	if !h.mountsPolicy(name, c) {
		return fail(ErrUsage, "remove the other mount at "+guestSharedDir+limaFilesHint(), "the policy folder would not be mounted")
	}
	for _, m := range def.Mounts {
		if now, _ := resolve(m.Location); now != m.Location {
			return fail(nil, "a guest can plant such a link through a writable mount; put the folder back",
				"the mounted folder %s has become a link to %s", m.Location, now)
		}
	}
	protected := h.guardedPaths()
	for _, m := range c.Mounts {
		if err := checkMountNames(m); err != nil {
			return err
		}
		for _, g := range protected {
			if m.Writable && g.exposedBy(m.Location) {
				return fail(ErrUsage, hint, "%s can't be mounted writable: the VM could change %s (%s)", m.Location, g.what, g.path)
			}
		}
	}
	return nil
}

func checkMountNames(m lima.Mount) error {
	// Lima passes the path to QEMU in a comma-separated list of options.
	if strings.ContainsAny(m.Location, ",\n") {
		return fail(ErrUsage, "rename the folder, or mount one above it", "Lima can't mount %q: its path has a comma or a line break", m.Location)
	}
	if m.MountPoint != guestSharedDir && (within(guestSharedDir, m.MountPoint) || within(m.MountPoint, guestSharedDir)) {
		return fail(ErrUsage, "mount it elsewhere, with a template's mountPoint", "a mount at %s would cover the policy at %s", m.MountPoint, guestSharedDir)
	}
	return nil
}
