package lima

import (
	"errors"
	"runtime"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy/setup"
)

// usesVZ reports whether Lima would run a VM with Apple's framework, not QEMU.
func usesVZ(driver, arch string) bool {
	if driver == "" || driver == "default" {
		return runtime.GOOS == "darwin" && GoArch(arch) == runtime.GOARCH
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
func (s Sandbox) checkMounts(c *Config) error {
	if fault := mountTypeFault(c.MountType, c.VMType, c.Arch); fault != nil {
		return ui.Usage("mountType %s can't be used: %w", c.MountType, fault).Hint("remove the mountType setting%s", alsoFrom())
	}
	if !MountsPolicy(s.Store, s.Name, c) {
		return ui.Usage("the policy folder would not be mounted").
			Hint("remove the other mount at %s%s", setup.SharedDir, alsoFrom())
	}
	for _, m := range s.Mounts {
		if now, _ := hostpath.Resolve(m.Location); now != m.Location {
			return ui.Failure("the mounted folder %s has become a link to %s", m.Location, now).
				Hint("a guest can plant such a link through a writable mount; put the folder back")
		}
	}
	for _, m := range c.Mounts {
		if err := checkMountNames(m); err != nil {
			return err
		}
	}
	if s.Clone != "" {
		if m, _, found := firstExposed(c.Mounts, repositoryPaths("", s.Clone)); found {
			return ui.Usage("%s can't be mounted writable in a VM that has a clone of %s", m.Location, s.Clone).
				Hint("fetch runs git there, whose settings the VM could change; mount it read-only, or go without the clone%s", alsoFrom())
		}
	}
	if m, g, found := firstExposed(c.Mounts, guardedPaths(s.Store)); found {
		return ui.Usage("%s can't be mounted writable: the VM could change %s (%s)", m.Location, g.what, g.path).
			Hint("mount a narrower folder, or leave out :w%s", alsoFrom())
	}
	if err := checkReach(s.Name, c.Mounts, s.reliesOn()); err != nil {
		return err
	}
	return s.checkNeighbours(c)
}

func checkMountNames(m spec.Mount) error {
	// Lima passes the path to QEMU in a comma-separated list of options.
	if strings.ContainsAny(m.Location, ",\n") {
		return ui.Usage("Lima can't mount %q: its path has a comma or a line break", m.Location).
			Hint("rename the folder, or mount one above it")
	}
	if m.MountPoint != setup.SharedDir && (hostpath.Within(setup.SharedDir, m.MountPoint) || hostpath.Within(m.MountPoint, setup.SharedDir)) {
		return ui.Usage("a mount at %s would cover the policy at %s", m.MountPoint, setup.SharedDir).
			Hint("mount it elsewhere, with a template's mountPoint")
	}
	return nil
}

// MountsPolicy reports whether the configuration mounts the named VM's policy folder.
func MountsPolicy(s *store.Store, name string, c *Config) bool {
	return slices.ContainsFunc(c.Mounts, func(m spec.Mount) bool {
		return m.MountPoint == setup.SharedDir && hostpath.Same(m.Location, s.SharedDir(name))
	})
}
