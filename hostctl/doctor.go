package hostctl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"github.com/limabean/limabean/hostctl/internal/lima"
)

// Finding is the result of one check.
type Finding struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	// Fix says what to do, in one or more lines. With OK it is only advice.
	Fix string `json:"fix,omitempty"`
}

// finding is a pass with detail if err is nil, and otherwise a fault with fix.
func finding(name, detail string, err error, fix string) Finding {
	if err != nil {
		return Finding{Name: name, Detail: printable(err.Error()), Fix: printable(fix)}
	}
	return Finding{Name: name, OK: true, Detail: printable(detail)}
}

// Doctor checks that this computer has what limabean needs.
func (h *Host) Doctor(ctx context.Context) []Finding {
	version, err := lima.Version(ctx)
	found := []Finding{finding("Lima", version, err, limaAdvice())}

	ssh, err := exec.LookPath("ssh")
	found = append(found, finding("ssh", ssh, err,
		"install OpenSSH:\n  apt: sudo apt install openssh-client\n  dnf: sudo dnf install openssh-clients"))

	vms, _ := h.List(ctx) // a fault of Lima's is reported above
	needsQEMU := runtime.GOOS != "darwin"
	var dirs []string
	for _, vm := range vms {
		if vm.inst != nil {
			needsQEMU = needsQEMU || vm.inst.VMType == "qemu"
			dirs = append(dirs, locations(&vm.inst.Config)...)
		}
	}
	if needsQEMU {
		qemu, err := findQEMU()
		found = append(found, finding("QEMU", qemu, err, qemuAdvice()))
	}
	if _, variable := qemuNames(); runtime.GOOS == "linux" && os.Getenv(variable) == "" {
		found = append(found, checkKVM("/dev/kvm"))
	}

	binary, _, err := guestBinary(runtime.GOARCH)
	found = append(found, finding("guest binary", binary, err, Hint(err)))

	if len(dirs) == 0 {
		dirs = []string{h.store.Root()}
	}
	return append(found, h.selinuxFindings(dirs)...)
}

func (h *Host) selinuxFindings(dirs []string) []Finding {
	advice := h.selinuxAdvice(dirs)
	if advice == "" {
		return nil
	}
	return []Finding{{Name: "SELinux", OK: true, Detail: "enforcing", Fix: printable("label the mounted folders, if you haven't:\n" + advice)}}
}

// qemuNames returns QEMU's program, and the variable with which a person gives
// Lima another command line for it.
func qemuNames() (program, variable string) {
	if runtime.GOARCH == "arm64" {
		return "qemu-system-aarch64", "QEMU_SYSTEM_AARCH64"
	}
	return "qemu-system-x86_64", "QEMU_SYSTEM_X86_64"
}

// findQEMU looks where Lima does.
func findQEMU() (string, error) {
	if _, err := exec.LookPath("qemu-img"); err != nil {
		return "", errors.New("qemu-img is not on PATH")
	}
	program, variable := qemuNames()
	if os.Getenv(variable) != "" {
		return "set by " + variable, nil
	}
	if path, err := exec.LookPath(program); err == nil {
		return path, nil
	}
	// Red Hat's systems have QEMU only under this name.
	if path, err := exec.LookPath("/usr/libexec/qemu-kvm"); err == nil {
		return "", fmt.Errorf("%s is not on PATH; to use %s, export %s=%[2]s", program, path, variable)
	}
	return "", fmt.Errorf("%s is not on PATH", program)
}

// checkKVM fails only for a device that Lima would pick and QEMU couldn't open.
func checkKVM(device string) Finding {
	f, err := os.OpenFile(device, os.O_RDWR, 0)
	if errors.Is(err, os.ErrNotExist) {
		return Finding{Name: "KVM", OK: true, Detail: "absent: VMs will be emulated, and slow",
			Fix: "turn on virtualization in the firmware, or nested virtualization for this machine"}
	}
	if err == nil {
		f.Close()
	}
	return finding("KVM", device, err, `join its group and log in again: sudo usermod -aG kvm "$USER"`)
}
