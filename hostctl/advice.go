package hostctl

import (
	"os"
	"regexp"
	"runtime"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
)

// limaAdvice says how to get Lima.
func limaAdvice() string {
	return "install Lima " + lima.MinVersion + " or later:\n" +
		"  Homebrew:  brew install lima (or brew upgrade lima)\n" +
		"  otherwise: unpack the release tarball from https://github.com/lima-vm/lima/releases\n" +
		"             with: sudo tar -C /usr/local -xzf lima-VERSION-OS-ARCH.tar.gz"
}

// qemuAdvice says how to get QEMU.
func qemuAdvice() string {
	system := "qemu-system-x86"
	if runtime.GOARCH == "arm64" {
		system = "qemu-system-arm qemu-efi-aarch64"
	}
	return "install QEMU:\n" +
		"  Homebrew: brew install qemu\n" +
		"  apt:      sudo apt install " + system + " qemu-utils\n" +
		"  dnf:      sudo dnf install qemu-img qemu-kvm"
}

// selinuxEnforceFile holds "1" while SELinux is enforcing.
const selinuxEnforceFile = "/sys/fs/selinux/enforce"

// selinuxAdvice returns the commands that let QEMU use the folders, or "" if
// SELinux is not enforcing.
func (h *Host) selinuxAdvice(dirs []string) string {
	if state, _ := os.ReadFile(h.selinuxFile); strings.TrimSpace(string(state)) != "1" {
		return ""
	}
	var lines []string
	for _, dir := range dirs {
		dir, _ = resolve(dir)
		// semanage takes a regular expression, and refuses a space in it.
		pattern := strings.ReplaceAll(selinuxSpecial.ReplaceAllString(dir, `\$0`), " ", `\x20`)
		lines = append(lines,
			"  sudo semanage fcontext -a -t svirt_home_t "+Quote(pattern+"(/.*)?"),
			"  sudo restorecon -Rv "+Quote(dir))
	}
	return strings.Join(lines, "\n")
}

// A dot is left as it is: it matches itself, and the path stays readable.
var selinuxSpecial = regexp.MustCompile(`[\\+*?()|\[\]{}^$]`)
