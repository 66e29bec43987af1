//go:build linux

package system

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/regular"
	"github.com/limabean/limabean/policy/setup"
)

// What the dnsmasq-based limabean left in a guest. Some of these names are also
// ours; isOurs tells them apart.
const oldSudoers = "/etc/sudoers.d/zz-limabean-lock"

var (
	oldUnits = []string{machine.UnitDir + "/limabean*.service", machine.UnitDir + "/limabean*.path", machine.UnitDir + "/limabean*.timer"}
	oldFiles = []string{
		"/usr/local/bin/limabean-network",
		"/usr/local/sbin/limabean-network",
		"/etc/dnsmasq.d/*limabean*",
		"/etc/systemd/resolved.conf.d/*limabean*",
		machine.UnitDir + "/*.d/*limabean*",
		machine.UnitDir + "/" + serviceUnit + ".d/*",
	}
)

// retireOldService removes the dnsmasq-based limabean, if it is there, except
// for what limits the user. Its table stays until the service replaces it in
// one transaction, and its sudoers file until retireOldLock.
func (g *guest) retireOldService(ctx context.Context) error {
	unitFiles := slices.DeleteFunc(g.Glob(oldUnits...), g.isOurs)
	otherFiles := slices.DeleteFunc(g.Glob(oldFiles...), g.isOurs)
	// A file with our name in it doesn't show that the old release is here:
	// the person may have written it. The old script or unit does.
	if !slices.ContainsFunc(slices.Concat(unitFiles, otherFiles), func(path string) bool {
		return slices.Contains([]string{serviceUnit, filepath.Base(setup.Binary)}, filepath.Base(path))
	}) {
		return nil
	}
	g.log.Print("replacing the dnsmasq-based limabean")
	if err := g.retireDnsmasq(ctx); err != nil {
		return err
	}
	var err error
	for _, path := range unitFiles {
		for _, link := range g.Glob(machine.UnitDir + "/*/" + filepath.Base(path)) {
			err = errors.Join(err, os.Remove(g.Path(link)))
		}
	}
	for _, path := range slices.Concat(unitFiles, otherFiles) {
		err = errors.Join(err, os.Remove(g.Path(path)))
	}
	// Once systemd has forgotten the units' commands, stopping one can't run an
	// ExecStop that deletes the table.
	if err := errors.Join(err, g.Systemctl(ctx, "daemon-reload")); err != nil {
		return err
	}
	for _, path := range unitFiles {
		// This fails for a unit that was neither running nor about to.
		_ = g.Systemctl(ctx, "stop", filepath.Base(path))
	}
	return nil
}

// retireDnsmasq frees port 53 and undoes what gave dnsmasq the guest's lookups.
func (g *guest) retireDnsmasq(ctx context.Context) error {
	if g.HasUnit("dnsmasq.service") {
		if err := g.Systemctl(ctx, "disable", "--now", "dnsmasq.service"); err != nil {
			return err
		}
	}
	g.makeMutable(resolvConf)
	if g.Exists(resolvedServers) || !g.HasUnit(resolvedUnit) {
		return nil
	}
	return errors.Join(g.Systemctl(ctx, "unmask", resolvedUnit), g.Systemctl(ctx, "enable", "--now", resolvedUnit))
}

// makeMutable undoes chattr +i, where the file has it.
func (g *guest) makeMutable(path string) {
	const immutable = 0x10 // FS_IMMUTABLE_FL
	file, err := regular.Open(g.Path(path), math.MaxInt64)
	if err != nil {
		return
	}
	defer file.Close()
	if flags, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS); err == nil && flags&immutable != 0 {
		// If this fails, so does the next write, with a better message.
		_ = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(flags&^immutable))
	}
}

// retireOldLock must wait until our lock is as the policy asks.
func (g *guest) retireOldLock() error {
	_, err := g.Remove(oldSudoers)
	return err
}

// isOurs reports whether the file is a binary or has the marker. The old
// limabean-network was a script.
func (g *guest) isOurs(path string) bool {
	file, err := regular.Open(g.Path(path), math.MaxInt64)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, len(machine.Marker))
	n, _ := file.Read(start)
	return string(start[:n]) == machine.Marker || strings.HasPrefix(string(start[:n]), "\x7fELF")
}
