package settings

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy/setup"
)

// ParseMounts reads DIR[:w] arguments. A folder is mounted where the host has it.
func ParseMounts(r report.Reporter, args []string) ([]store.Mount, error) {
	var mounts []store.Mount
	for _, arg := range args {
		m, err := parseMount(arg)
		if err != nil {
			return nil, err
		}
		if point := unmountable.ReplaceAllString(m.MountPoint, "_"); point != m.MountPoint {
			r.Note(MountRenamed{m.MountPoint, point})
			m.MountPoint = point
		}
		i := slices.IndexFunc(mounts, func(o store.Mount) bool {
			return o.MountPoint == m.MountPoint || hostpath.Same(o.Location, m.Location)
		})
		switch {
		case i < 0:
			mounts = append(mounts, m)
		case mounts[i].Writable != m.Writable || !hostpath.Same(mounts[i].Location, m.Location):
			return nil, report.Fail(report.ErrUsage, MountOnce, "--mount %s clashes with the mount of %s", arg, mounts[i].Location)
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
		return store.Mount{}, report.Fail(report.ErrUsage, MountHere, "--mount needs a folder")
	}
	dir = ExpandHome(dir)
	point, err := filepath.Abs(dir)
	if err != nil {
		return store.Mount{}, err
	}
	location, _ := hostpath.Resolve(dir)
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return store.Mount{}, report.Fail(report.ErrUsage, MountExisting, "--mount: there is no folder %s", point)
	case err != nil:
		return store.Mount{}, report.Fail(nil, nil, "--mount: %w", err)
	case !info.IsDir():
		return store.Mount{}, report.Fail(report.ErrUsage, MountParent, "--mount: %s is not a folder", point)
	}
	if !hostpath.Same(point, location) {
		point = location // ".." after a link doesn't lead where it seems to
	}
	if point != report.Printable(point) || strings.ContainsAny(point, "\n\t") {
		return store.Mount{}, report.Fail(report.ErrUsage, RenameFolder, "--mount: %q has a control character in its name", point)
	}
	return store.Mount{Location: location, MountPoint: point, Writable: writable}, nil
}

// ExpandHome replaces a leading tilde, which the shell leaves alone in --mount=~/app and in ~:w.
func ExpandHome(dir string) string {
	if home, err := os.UserHomeDir(); err == nil && (dir == "~" || strings.HasPrefix(dir, "~/")) {
		return home + dir[1:]
	}
	return dir
}

// usesVZ reports whether Lima would run a VM with Apple's framework, not QEMU.
func usesVZ(driver, arch string) bool {
	if driver == "" || driver == "default" {
		return runtime.GOOS == "darwin" && lima.GoArch(arch) == runtime.GOARCH
	}
	return driver == "vz"
}

// mountTypeFault says why a mount type can't carry the policy, or returns nil.
func mountTypeFault(kind, driver, arch string) error {
	switch {
	case kind == "reverse-sshfs":
		return errors.New("the guest's user runs such mounts and could forge the policy")
	case kind == "virtiofs" && !usesVZ(driver, arch):
		return errors.New("with QEMU the host doesn't keep such mounts read-only")
	}
	return nil
}

// checkMounts refuses the mounts with which a guest could change its own limits
// or see more than it was given. It runs before every start, because links and
// Lima's override file can change.
func checkMounts(s *store.Store, name string, def *store.Definition, c *lima.Config) error {
	if fault := mountTypeFault(c.MountType, c.VMType, c.Arch); fault != nil {
		return report.Fail(report.ErrUsage, WithLimaFiles(DropMountType), "mountType %s can't be used: %w", c.MountType, fault)
	}
	if !MountsPolicy(s, name, c) {
		return report.Fail(report.ErrUsage, WithLimaFiles(DropMount.About(setup.SharedDir)), "the policy folder would not be mounted")
	}
	for _, m := range def.Mounts {
		if now, _ := hostpath.Resolve(m.Location); now != m.Location {
			return report.Fail(nil, RestoreFolder,
				"the mounted folder %s has become a link to %s", m.Location, now)
		}
	}
	protected := guardedPaths(s)
	for _, m := range c.Mounts {
		if err := checkMountNames(m); err != nil {
			return err
		}
		if m.Writable && def.Clone != "" && exposesRepository(def.Clone, m.Location) {
			return report.Fail(report.ErrUsage, WithLimaFiles(CloneOrMount), "%s can't be mounted writable in a VM that has a clone of %s", m.Location, def.Clone)
		}
		for _, g := range protected {
			if m.Writable && g.exposedBy(m.Location) {
				return report.Fail(report.ErrUsage, WithLimaFiles(MountLess), "%s can't be mounted writable: the VM could change %s (%s)", m.Location, g.what, g.path)
			}
		}
	}
	return nil
}

func checkMountNames(m lima.Mount) error {
	// Lima passes the path to QEMU in a comma-separated list of options.
	if strings.ContainsAny(m.Location, ",\n") {
		return report.Fail(report.ErrUsage, RenameOrMountParent, "Lima can't mount %q: its path has a comma or a line break", m.Location)
	}
	if m.MountPoint != setup.SharedDir && (hostpath.Within(setup.SharedDir, m.MountPoint) || hostpath.Within(m.MountPoint, setup.SharedDir)) {
		return report.Fail(report.ErrUsage, MountElsewhere, "a mount at %s would cover the policy at %s", m.MountPoint, setup.SharedDir)
	}
	return nil
}

// MountsPolicy reports whether the configuration mounts the named VM's policy folder.
func MountsPolicy(s *store.Store, name string, c *lima.Config) bool {
	return slices.ContainsFunc(c.Mounts, func(m lima.Mount) bool {
		return m.MountPoint == setup.SharedDir && hostpath.Same(m.Location, s.SharedDir(name))
	})
}
