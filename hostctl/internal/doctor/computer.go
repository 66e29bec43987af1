package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/programs"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/settings"
	"github.com/limabean/limabean/hostctl/internal/vm"
)

// Computer checks that this computer has what limabean needs.
func Computer(ctx context.Context, m *vm.Manager) []Result {
	version, err := lima.Version(ctx)
	found := []Result{result("Lima", version, err, vm.InstallLima)}

	ssh, err := exec.LookPath("ssh")
	found = append(found, result("ssh", ssh, err, InstallSSH))

	vms, _ := m.List(ctx) // a fault of Lima's is reported above
	needsQEMU := runtime.GOOS != "darwin"
	var dirs []string
	for _, v := range vms {
		if inst := vm.Instance(&v); inst != nil {
			needsQEMU = needsQEMU || inst.VMType == "qemu"
			dirs = append(dirs, settings.Locations(&inst.Config)...)
		}
	}
	if needsQEMU {
		qemu, err := findQEMU()
		found = append(found, result("QEMU", qemu, err, InstallQEMU))
	}
	if _, variable := qemuNames(); runtime.GOOS == "linux" && os.Getenv(variable) == "" {
		found = append(found, checkKVM("/dev/kvm"))
	}

	binary, _, err := programs.Guest(runtime.GOARCH)
	found = append(found, result("guest binary", binary, err, report.Advice(err)))

	gateway, err := programs.Gateway()
	found = append(found, result("gateway program", gateway, err, report.Advice(err)))
	for _, v := range vms {
		if v.Status == vm.Detached {
			found = append(found, checkAttached(&v))
		}
	}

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
func checkKVM(device string) Result {
	f, err := os.OpenFile(device, os.O_RDWR, 0)
	if errors.Is(err, os.ErrNotExist) {
		return Result{Name: "KVM", OK: true, Detail: NoKVM, Fix: EnableKVM}
	}
	if err == nil {
		f.Close()
	}
	return result("KVM", device, err, JoinKVM)
}
