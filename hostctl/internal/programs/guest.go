// Package programs finds the programs that are installed with limabean.
package programs

import (
	"bytes"
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/policy/setup"
)

// Reinstall is the advice for a program that is missing or damaged.
const Reinstall report.Code = "reinstall"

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

// GuestPath returns the absolute path of the guest binary for this computer's architecture.
func GuestPath() (string, error) {
	path, _, err := Guest(runtime.GOARCH)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// Guest finds and reads the guest binary for a Go architecture.
func Guest(arch string) (path string, data []byte, err error) {
	err = report.Fail(nil, Reinstall, "the guest binary, %s-linux-%s, is not installed with limabean", setup.BinaryName, arch)
	for _, path := range GuestPlaces(arch) {
		data, readErr := os.ReadFile(path)
		if errors.Is(readErr, fs.ErrNotExist) {
			continue
		}
		if readErr != nil {
			return "", nil, report.Fail(nil, Reinstall, "reading the guest binary: %w", readErr)
		}
		if f, elfErr := elf.NewFile(bytes.NewReader(data)); elfErr == nil && f.Machine == elfMachines[arch] {
			return path, data, nil
		}
		err = report.Fail(nil, Reinstall, "the guest binary, %s, is not a program for linux/%s", path, arch)
	}
	return "", nil, err
}
