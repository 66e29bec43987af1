//go:build linux

package lock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
)

const (
	dockerUnit   = "docker.socket"
	dockerSocket = "/run/docker.sock"
	dockerClosed = machine.Marker + "[Socket]\nSocketUser=root\nSocketMode=0600\n"
)

// rootSockets belong to daemons that run anything as root for a client. A
// shell keeps the groups it started with, so leaving a group doesn't close them.
var rootSockets = []string{
	dockerSocket,
	"/run/containerd/containerd.sock",
	"/run/podman/podman.sock",
	"/run/lxd-installer.socket",
	"/var/snap/lxd/common/lxd/unix.socket",
	"/var/lib/lxd/unix.socket",
	"/var/lib/incus/unix.socket",
}

func (l *Lock) closeSockets(ctx context.Context) error {
	err := l.setDropIn(ctx, dockerUnit, dockerClosed)
	for _, path := range rootSockets {
		err = errors.Join(err, l.setOwner(path, 0, 0o600))
	}
	return err
}

// openDocker makes the user the owner of Docker's socket. Unlike a group, that
// also works for sessions that are open, such as the one all of Lima's shells share.
func (l *Lock) openDocker(ctx context.Context) error {
	text := fmt.Sprintf("%s[Socket]\nSocketUser=%d\n", machine.Marker, l.user.UID)
	return errors.Join(l.setDropIn(ctx, dockerUnit, text), l.setOwner(dockerSocket, l.user.UID, 0o660))
}

// setOwner changes the owner first, so that the old one can't undo the mode.
func (l *Lock) setOwner(path string, uid int, mode fs.FileMode) error {
	err := os.Chown(l.m.Path(path), uid, -1)
	if err == nil {
		err = os.Chmod(l.m.Path(path), mode)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (l *Lock) auditSockets() error {
	for _, path := range rootSockets {
		if open, err := l.canConnect(path); err != nil {
			return err
		} else if open {
			return fmt.Errorf("%s can connect to %s", l.user.Name, path)
		}
	}
	return l.auditDropIn(dockerUnit, dockerClosed)
}

// canConnect reports whether the socket's permissions let the user in. A daemon
// that has restarted may have given it to a group again, which is harmless if
// neither the user nor any of their processes has that group.
func (l *Lock) canConnect(path string) (bool, error) {
	info, err := os.Stat(l.m.Path(path))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if int(stat.Uid) == l.user.UID || info.Mode()&0o002 != 0 {
		return true, nil
	}
	if info.Mode()&0o020 == 0 {
		return false, nil
	}
	if _, err := unix.Getxattr(l.m.Path(path), "system.posix_acl_access", nil); err == nil {
		return true, nil
	}
	return l.hasGroup(int(stat.Gid))
}

func (l *Lock) hasGroup(gid int) (bool, error) {
	groups, err := l.m.Groups(l.user)
	if gid == l.user.GID || slices.ContainsFunc(groups, func(g machine.Group) bool { return g.GID == gid }) {
		return true, nil
	}
	for _, dir := range l.m.Glob("/proc/[0-9]*") {
		status := l.processStatus(dir)
		if slices.Contains(status["Uid"], strconv.Itoa(l.user.UID)) && slices.Contains(status["Groups"], strconv.Itoa(gid)) {
			return true, nil
		}
	}
	return false, err
}

// processStatus returns the fields of the status file in a process's folder,
// or none if the process has ended.
func (l *Lock) processStatus(dir string) map[string][]string {
	text, _ := l.m.Read(dir + "/status")
	status := map[string][]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		status[key] = strings.Fields(value)
	}
	return status
}
