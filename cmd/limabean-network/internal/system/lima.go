//go:build linux

package system

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"syscall"

	"github.com/limabean/limabean/policy/setup"
)

const (
	// virtioConsole is the only console that Lima logs on vz, and not the kernel's.
	virtioConsole = "/dev/hvc0"
	// earlyLimaData is where boot reads Lima's settings, which Lima has yet to mount.
	earlyLimaData = setup.PrivateDir + "/cidata"
)

var limaVariables = regexp.MustCompile(`(?ms)^#LIMA-START.*?^#LIMA-END\n?`)

// writeLimaVariables makes Lima's edit of /etc/environment before anyone can log
// in. If Lima finds a change to make, it ends the user's sessions, and ending one
// that is still opening can hang systemd 255's logind and every later login.
func (g *guest) writeLimaVariables(ctx context.Context) error {
	const options = "ro,mode=0700,dmode=0700,overriderockperm,uid=0"
	if err := g.Run(ctx, "mount", "-o", options+",X-mount.mkdir", "/dev/disk/by-label/cidata", earlyLimaData); err != nil {
		return err
	}
	variables, readErr := g.Read(earlyLimaData + "/etc_environment")
	old, oldErr := g.Read("/etc/environment")
	if err := errors.Join(readErr, oldErr, g.Run(ctx, "umount", earlyLimaData)); err != nil || variables == "" {
		return err
	}
	_, err := g.Write("/etc/environment", limaVariables.ReplaceAllString(old, "")+variables, 0o644)
	return err
}

// tellHost logs a line, and puts it where the host finds it with either driver.
func (g *guest) tellHost(line string) {
	g.log.Print(line)
	// Not os.OpenFile, whose writes would wait for a console that nobody reads.
	if fd, err := syscall.Open(g.Path(virtioConsole), os.O_WRONLY|syscall.O_NOCTTY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0); err == nil {
		_, _ = syscall.Write(fd, fmt.Appendf(nil, "%s%s\n", g.log.Prefix(), line)) // The journal has it too.
		_ = syscall.Close(fd)
	}
}
