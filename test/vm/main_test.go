//go:build vm && linux

package vm

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/limabean/limabean/test/internal/lab"
)

var (
	holdFlag   = flag.String("hold", "", "run no tests: keep a computer up, and write a script that enters it to this `file`")
	prefixFlag = flag.String("prefix", "", "test the limabean installed in this `folder` instead of the checkout")
	accelFlag  = flag.String("accel", "", "kvm or tcg (default: kvm if it boots a kernel)")
	filesFlag  = flag.Int("files", 0, "have TestAgent time its commands with this many more files in the repository")
	archFlag   = flag.String("arch", "amd64", "the guest's architecture: amd64 or arm64")
)

// What prepare leaves for the copy of the tests that runs in the lab.
const (
	limaVariable     = "LIMABEAN_VM_LIMA"
	imageVariable    = "LIMABEAN_VM_IMAGE"
	limabeanVariable = "LIMABEAN_VM_PREFIX"
	releaseVariable  = "LIMABEAN_VM_RELEASE"
	accelVariable    = "LIMABEAN_VM_ACCEL"
)

func TestMain(m *testing.M) {
	flag.Parse()
	code, err := run(m)
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func run(m *testing.M) (int, error) {
	if os.Getenv(limaVariable) == "" {
		scratch, err := os.MkdirTemp("", "limabean-vm")
		if err != nil {
			return 0, err
		}
		defer os.RemoveAll(scratch)
		if err := prepare(scratch + "/installed"); err != nil {
			return 0, err
		}
	}
	if *holdFlag != "" {
		return lab.Enter(hold), nil
	}
	return lab.Main(m), nil
}

// prepare does the builds, which need the real network.
func prepare(installed string) error {
	if err := checkMachine(); err != nil {
		return err
	}
	syscall.Umask(0o022) // the tester reads what root builds
	lima, err := cachedLima()
	if err != nil {
		return err
	}
	image, err := cachedImage()
	if err != nil {
		return err
	}
	release, err := cachedRelease()
	if err != nil {
		return err
	}
	if *prefixFlag != "" {
		installed, err = filepath.Abs(*prefixFlag)
	} else {
		err = loud("make", "-s", "-C", "../..", "install", "PREFIX="+installed).Run()
	}
	if err == nil && foreign() {
		build := loud("go", "build", "-C", "../..", "-o", guestBinary(installed), "./cmd/limabean-network")
		build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+*archFlag)
		err = build.Run()
	}
	if err != nil {
		return fmt.Errorf("installing limabean: %w", err)
	}
	accel := *accelFlag
	switch {
	case accel == "kvm" || accel == "tcg":
	case accel != "":
		return fmt.Errorf("-accel is kvm or tcg, not %q", accel)
	case foreign():
		accel = "tcg"
	case kvmBoots(image + "/vmlinuz"):
		accel = "kvm"
	default:
		accel = "tcg"
		log.Print("KVM boots no kernel here, so the VMs are emulated")
	}
	return errors.Join(os.Setenv(limaVariable, lima), os.Setenv(imageVariable, image), os.Setenv(releaseVariable, release),
		os.Setenv(limabeanVariable, installed), os.Setenv(accelVariable, accel))
}

// checkMachine names everything that the tests need and this machine lacks.
func checkMachine() error {
	if runtime.GOARCH != "amd64" || os.Geteuid() != 0 {
		return errors.New("the VM tests need root on x86-64 Linux, to build the image and to run Lima as another user")
	}
	if platform().limaArch == "" {
		return fmt.Errorf("-arch is amd64 or arm64, not %q", *archFlag)
	}
	var missing []string
	for _, tool := range append(platform().tools, [][2]string{
		{"qemu-img", "qemu-utils"}, {"mmdebstrap", "mmdebstrap"},
		{"mkfs.ext4", "e2fsprogs"}, {"ssh", "openssh-client"}, {"ip", "iproute2"}, {"pgrep", "procps"},
		{"git", "git"}, {"curl", "curl"}, {"make", "make"}, {"tmux", "tmux"},
	}...) {
		if _, err := exec.LookPath(tool[0]); err != nil {
			missing = append(missing, tool[1])
		}
	}
	if missing != nil {
		return fmt.Errorf("programs are missing; on Debian: apt-get install %s", strings.Join(missing, " "))
	}
	return nil
}

// kvmBoots reports whether KVM runs the kernel as far as looking for a disk.
// Some nested hypervisors create a VM and then never run it.
func kvmBoots(kernel string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "qemu-system-x86_64", "-accel", "kvm", "-cpu", "host", "-m", "256",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", kernel, "-append", "console=ttyS0 quiet panic=-1").Output()
	return strings.Contains(string(out), "Unable to mount root fs")
}

func emulated() bool { return os.Getenv(accelVariable) == "tcg" }
