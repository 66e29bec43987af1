//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The program runs three times over: outside, to build and to clean up; as the
// first process of the new namespaces, to reap orphans; and to do its work.
const (
	stageVariable = "LIMABEAN_LAB_STAGE"
	dirVariable   = "LIMABEAN_LAB_DIR"
	stageInit     = "init"
	stageInside   = "inside"
)

// /proc/self shows the main thread's namespaces, so no host may take that thread.
func init() { runtime.LockOSThread() }

// T is the part of testing.TB that the lab uses.
type T interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
}

// Main builds the programs, then runs the tests in the lab's namespaces. Call
// it from TestMain, and exit with its result.
func Main(m *testing.M, programs ...Program) int { return Enter(m.Run, programs...) }

// Enter builds the programs and executes this one again in new mount, network
// and PID namespaces, where it calls run. An ordinary user gets a user
// namespace too, and is root in it. No process outlives the call, whose result
// is the exit code.
func Enter(run func() int, programs ...Program) int {
	var code int
	var err error
	switch os.Getenv(stageVariable) {
	case stageInside:
		return run()
	case stageInit:
		code, err = superviseInside()
	default:
		code, err = launch(programs)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 1
	}
	return code
}

func launch(programs []Program) (int, error) {
	dir, err := os.MkdirTemp("", "lab")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if err := os.Chmod(dir, 0o755); err != nil {
		return 0, err
	}
	for _, p := range programs {
		if err := p.build(dir); err != nil {
			return 0, err
		}
	}

	cmd, err := self(stageInit)
	if err != nil {
		return 0, err
	}
	cmd.Env = append(slices.DeleteFunc(cmd.Env, isProxySetting), dirVariable+"="+dir)
	cmd.SysProcAttr = newNamespaces()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("making namespaces: %w\n%s", err, namespaceHint)
	}
	go func() {
		<-signals
		_ = cmd.Process.Kill()
	}()
	var exit *exec.ExitError
	if err = cmd.Wait(); errors.As(err, &exit) && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}

const namespaceHint = "The lab needs root or unprivileged user namespaces. On Ubuntu 24.04 and later, allow them with:\n" +
	"  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"

func isProxySetting(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return strings.HasSuffix(strings.ToLower(name), "_proxy")
}

func newNamespaces() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	if os.Geteuid() != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attr
}

func self(stage string) (*exec.Cmd, error) {
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(),
		stageVariable+"="+stage,
		"PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin", // where nft lives
		"GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	return cmd, nil
}

// superviseInside is process 1: it prepares the namespaces, starts the last
// stage and reaps children until that one ends.
func superviseInside() (int, error) {
	if os.Getpid() != 1 {
		return 0, fmt.Errorf("%s is set outside the lab; unset it", stageVariable)
	}
	if err := prepareNamespaces(); err != nil {
		return 0, fmt.Errorf("preparing namespaces: %w\n%s", err, namespaceHint)
	}
	cmd, err := self(stageInside)
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case pid != cmd.Process.Pid:
		case status.Signaled():
			return 0, fmt.Errorf("ended by signal: %v", status.Signal())
		default:
			return status.ExitStatus(), nil
		}
	}
}

func prepareNamespaces() error {
	// First cut the ties to the computer's mounts, then let hosts see ours.
	for _, propagation := range []uintptr{unix.MS_PRIVATE, unix.MS_SHARED} {
		if err := unix.Mount("", "/", "", unix.MS_REC|propagation, ""); err != nil {
			return err
		}
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	return loopbackUp()
}

func loopbackUp() error {
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
}

// root returns the folder that is removed when the lab ends. It stops a caller
// that is not inside the lab.
func root(t T) string {
	t.Helper()
	if os.Getenv(stageVariable) != stageInside {
		t.Fatalf("not in the lab's namespaces: call lab.Main from TestMain")
	}
	return os.Getenv(dirVariable)
}

// Dir makes a folder that any user can read and whose path is short enough for
// a socket. It is removed when the test ends.
func Dir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp(root(t), "")
	check(t, err)
	check(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Tmpfs makes a folder in memory that holds at most size bytes. Every host sees it.
func Tmpfs(t T, size int) string {
	t.Helper()
	dir := Dir(t)
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=0755", size)))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("lab: %v", err)
	}
}
