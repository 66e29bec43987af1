package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/vm"
)

// Computer checks that this computer has what limabean needs.
func Computer(ctx context.Context, m *vm.Manager) []Result {
	version, err := lima.Version(ctx)
	found := []Result{result("Lima", version, err, "")}

	ssh, err := lima.LookPath("ssh")
	found = append(found, result("ssh", ssh, err, "install OpenSSH:\n  apt: sudo apt install openssh-client\n  dnf: sudo dnf install openssh-clients"))

	vms, _ := m.List(ctx) // a fault of Lima's is reported above
	needsQEMU := runtime.GOOS != "darwin"
	var dirs []string
	for _, v := range vms {
		if inst := v.Instance; inst != nil {
			needsQEMU = needsQEMU || inst.VMType == "qemu"
			dirs = append(dirs, lima.Locations(&inst.Config)...)
		}
	}
	if needsQEMU {
		qemu, err := findQEMU()
		found = append(found, result("QEMU", qemu, err, qemuHint()))
	}
	if _, variable := qemuNames(); runtime.GOOS == "linux" && os.Getenv(variable) == "" {
		found = append(found, checkKVM("/dev/kvm"))
	}

	binary, _, err := store.GuestBinary(runtime.GOARCH)
	found = append(found, result("guest binary", binary, err, ""))

	gateway, err := store.GatewayProgram()
	found = append(found, result("gateway program", gateway, err, ""))
	for _, v := range vms {
		if hasLostGateway(&v) {
			found = append(found, checkAttached(&v))
		}
	}

	found = append(found, listBases(m)...)

	if len(dirs) == 0 {
		dirs = []string{m.Store.Root()}
	}
	return append(found, checkSELinux(dirs)...)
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
	if _, err := lima.LookPath("qemu-img"); err != nil {
		return "", errors.New("qemu-img is not on PATH")
	}
	program, variable := qemuNames()
	if os.Getenv(variable) != "" {
		return "set by " + variable, nil
	}
	if path, err := lima.LookPath(program); err == nil {
		return path, nil
	}
	// Red Hat's systems have QEMU only under this name.
	if path, err := exec.LookPath("/usr/libexec/qemu-kvm"); err == nil {
		return "", fmt.Errorf("%s is not on PATH; to use %s, export %s=%[2]s", program, path, variable)
	}
	return "", fmt.Errorf("%s is not on PATH", program)
}

// checkKVM fails only for a device that Lima would pick and QEMU couldn't open.
func checkKVM(device string) Result {
	f, err := os.OpenFile(device, os.O_RDWR, 0)
	if errors.Is(err, os.ErrNotExist) {
		return Result{Name: "KVM", OK: true, Detail: "absent: VMs will be emulated, and slow", Fix: "turn on virtualization in the firmware, or nested virtualization for this machine"}
	}
	if err == nil {
		f.Close()
	}
	return result("KVM", device, err, "join its group and log in again: sudo usermod -aG kvm \"$USER\"")
}

// qemuHint says how to get QEMU.
func qemuHint() string {
	system := "qemu-system-x86"
	if runtime.GOARCH == "arm64" {
		system = "qemu-system-arm qemu-efi-aarch64"
	}
	return "install QEMU:\n" +
		"  Homebrew: brew install qemu\n" +
		"  apt:      sudo apt install " + system + " qemu-utils\n" +
		"  dnf:      sudo dnf install qemu-img qemu-kvm"
}
