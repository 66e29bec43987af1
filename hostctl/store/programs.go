package store

import (
	"bytes"
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy/setup"
)

// ReinstallHint is the hint for a program of limabean's that is missing or damaged.
const ReinstallHint = "install limabean again, from a whole archive or with `make install`; in a checkout, run `make build`"

var elfMachines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// GuestPlaces lists where the guest binary may be, best first: where the
// environment says, in a checkout, and in an installation.
func GuestPlaces(arch string) []string {
	if path := os.Getenv("LIMABEAN_GUEST_BINARY"); path != "" {
		return []string{path}
	}
	self, err := os.Executable()
	if err != nil {
		return nil
	}
	self, _ = hostpath.Resolve(self)
	dir, name := filepath.Dir(self), setup.BinaryName+"-linux-"+arch
	return []string{
		filepath.Join(dir, name),
		filepath.Join(dir, setup.BinaryName),
		filepath.Join(dir, "..", "libexec", "limabean", name),
	}
}

// GuestBinary finds and reads the guest binary for a Go architecture.
func GuestBinary(arch string) (path string, data []byte, err error) {
	err = ui.Failure("the guest binary, %s-linux-%s, is not installed with limabean", setup.BinaryName, arch).
		Hint(ReinstallHint)
	for _, path := range GuestPlaces(arch) {
		data, readErr := os.ReadFile(path)
		if errors.Is(readErr, fs.ErrNotExist) {
			continue
		}
		if readErr != nil {
			return "", nil, ui.Failure("reading the guest binary: %w", readErr).
				Hint(ReinstallHint)
		}
		if f, elfErr := elf.NewFile(bytes.NewReader(data)); elfErr == nil && f.Machine == elfMachines[arch] {
			return path, data, nil
		}
		err = ui.Failure("the guest binary, %s, is not a program for linux/%s", path, arch).
			Hint(ReinstallHint)
	}
	return "", nil, err
}

const gatewayName = "limabean-gateway"

// GatewayPlace returns where the gateway must be: beside limabean, so that the two are of one release.
func GatewayPlace() string {
	self, _ := os.Executable() // Without it, no gateway is found.
	self, _ = hostpath.Resolve(self)
	return filepath.Join(filepath.Dir(self), gatewayName)
}

// GatewayProgram returns the path of the gateway's program.
func GatewayProgram() (string, error) {
	path, err := exec.LookPath(GatewayPlace())
	if err != nil {
		return "", ui.Failure("%s is not installed beside limabean: %w", gatewayName, err).Hint(ReinstallHint)
	}
	return path, nil
}
