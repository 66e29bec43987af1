package hostctl

import (
	"bytes"
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

const guestBinaryName = "limabean-network"

var elfMachines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// goArch translates Lima's name for an architecture. Empty means the host's.
func goArch(limaArch string) string {
	switch limaArch {
	case "x86_64":
		return "amd64"
	case "aarch64":
		return "arm64"
	case "", "default":
		return runtime.GOARCH
	}
	return limaArch
}

// guestBinaryPlaces lists where the guest binary may be, best first: where the
// environment says, in a checkout, and in an installation.
func guestBinaryPlaces(arch string) []string {
	if path := os.Getenv("LIMABEAN_GUEST_BINARY"); path != "" {
		return []string{path}
	}
	self, err := os.Executable()
	if err != nil {
		return nil
	}
	self, _ = resolve(self)
	dir, name := filepath.Dir(self), guestBinaryName+"-linux-"+arch
	return []string{
		filepath.Join(dir, name),
		filepath.Join(dir, guestBinaryName),
		filepath.Join(dir, "..", "libexec", "limabean", name),
	}
}

// GuestBinary returns the absolute path of the guest binary for this computer's architecture.
func GuestBinary() (string, error) {
	path, _, err := guestBinary(runtime.GOARCH)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// guestBinary finds and reads the guest binary for a Go architecture.
func guestBinary(arch string) (path string, data []byte, err error) {
	const hint = "install limabean again, from a whole archive or with `make install`; in a checkout, run `make build`"
	err = fail(nil, hint, "the guest binary, %s-linux-%s, is not installed with limabean", guestBinaryName, arch)
	for _, path := range guestBinaryPlaces(arch) {
		data, readErr := os.ReadFile(path)
		if errors.Is(readErr, fs.ErrNotExist) {
			continue
		}
		if readErr != nil {
			return "", nil, fail(nil, hint, "reading the guest binary: %w", readErr)
		}
		if f, elfErr := elf.NewFile(bytes.NewReader(data)); elfErr == nil && f.Machine == elfMachines[arch] {
			return path, data, nil
		}
		err = fail(nil, hint, "the guest binary, %s, is not a program for linux/%s", path, arch)
	}
	return "", nil, err
}
