//go:build linux

package lock

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

// LimaBootDone appears when Lima's boot scripts have ended.
const LimaBootDone = "/run/lima-boot-done"

// At every boot, root writes files and mounts folders where the Lima instance's
// settings say, following symlinks. Only the host can change those settings, so
// this file has checks and no repairs.
var (
	writtenPath = regexp.MustCompile(`^LIMA_CIDATA_(?:DATAFILE|YQ_PROVISION)_\d+_PATH=(.*)`)
	mountPoint  = regexp.MustCompile(`^LIMA_CIDATA_(?:MOUNTS|DISK)_\d+_MOUNTPOINT=(.*)`)
	userScript  = machine.LimaData + "/provision.user"
)

func (l *Lock) auditBootScripts() error {
	// Lima adds to .profile at every boot, so this shows where it worked.
	if !l.m.Exists(setup.DecoyHome + "/.profile") {
		return errors.New("the Lima instance does not set LIMA_CIDATA_HOME to " + setup.DecoyHome + ", so root writes to the user's dotfiles at boot")
	}
	if l.m.Exists(userScript) {
		return errors.New("the Lima instance has a provision script of mode user, which the lock does not support")
	}
	return l.auditLimaPaths(writtenPath, "at every boot Lima writes %s as root, and the user can redirect it by changing %s")
}

func (l *Lock) auditMounts() error {
	return l.auditLimaPaths(mountPoint, "the user can redirect the mount at %s by changing %s; mount it somewhere else")
}

// auditLimaPaths checks that the user can't redirect the paths in the Lima
// settings that match. The complaint takes the path and the folder at fault.
func (l *Lock) auditLimaPaths(setting *regexp.Regexp, complaint string) error {
	env, err := l.m.LimaEnv("lima.env")
	for _, line := range env {
		match := setting.FindStringSubmatch(line)
		if match == nil || strings.HasPrefix(match[1], setup.PrivateDir+"/") {
			continue
		}
		for dir := filepath.Dir(match[1]); len(dir) > 1; dir = filepath.Dir(dir) {
			if l.controls(dir) {
				return fmt.Errorf(complaint, match[1], dir)
			}
		}
	}
	return err
}

// controls reports whether the user can replace root's entries in dir.
func (l *Lock) controls(dir string) bool {
	if l.onWritableHostMount(dir) {
		return true // The owner that root sees there proves nothing.
	}
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if unix.Stat(l.m.Path(dir), &stat) != nil {
		return false
	}
	if unix.Statfs(l.m.Path(dir), &filesystem) == nil && filesystem.Flags&unix.ST_RDONLY != 0 {
		return false
	}
	writable := stat.Mode&0o002 != 0 || stat.Mode&0o020 != 0 && int(stat.Gid) == l.user.GID
	return int(stat.Uid) == l.user.UID || writable && stat.Mode&unix.S_ISVTX == 0
}
