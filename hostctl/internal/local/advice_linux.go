package local

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl/internal/report"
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
	return report.Fail(nil, namespaceAdvice(os.DirFS("/proc/sys")), "%w", err)
}

func namespaceAdvice(sysctls fs.FS) report.About {
	for _, r := range restrictions {
		value, _ := fs.ReadFile(sysctls, strings.ReplaceAll(r.name, ".", "/"))
		if string(bytes.TrimSpace(value)) == r.closed {
			return NamespacesRestricted.About(r.name + "=" + r.open)
		}
	}
	return NamespacesWithheld.About("")
}

// explainTun adds what to do to a failure to open the tun device.
func explainTun(err error) error {
	advice := TunMissing
	if errors.Is(err, fs.ErrPermission) {
		advice = TunClosed
	}
	return report.Fail(nil, advice.About(tunDevice), "%w", err)
}
