package run

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl/ui"
)

// restrictions are the settings that keep user namespaces from ordinary users.
var restrictions = []struct{ name, closed, open string }{
	{"user.max_user_namespaces", "0", "15000"},
	{"kernel.unprivileged_userns_clone", "0", "1"},
	{"kernel.apparmor_restrict_unprivileged_userns", "1", "0"}, // Ubuntu 24.04 and later
}

// explainRefusal adds what to do to an error that may mean that the system
// keeps user namespaces from this user.
func explainRefusal(err error) error {
	if !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EINVAL) {
		return err
	}
	return ui.Failure("%w", err).Hint("%s", namespaceAdvice(os.DirFS("/proc/sys")))
}

const orUseVM = "\nor use a VM, which takes the same --allow flags: limabean up NAME --mount .:w --locked"

func namespaceAdvice(sysctls fs.FS) string {
	for _, r := range restrictions {
		value, _ := fs.ReadFile(sysctls, strings.ReplaceAll(r.name, ".", "/"))
		if string(bytes.TrimSpace(value)) == r.closed {
			return "this system restricts user namespaces; to allow them until it restarts: sudo sysctl " + r.name + "=" + r.open + orUseVM
		}
	}
	return "run needs user namespaces, which containers and other sandboxes often withhold; run it outside" + orUseVM
}

// explainTun adds what to do to a failure to open the tun device.
func explainTun(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return ui.Failure("%w", err).Hint("most systems let every user open it: sudo chmod 666 %s"+orUseVM, tunDevice)
	}
	return ui.Failure("%w", err).Hint("load it with `sudo modprobe tun`, or give a container `--device %s`"+orUseVM, tunDevice)
}
