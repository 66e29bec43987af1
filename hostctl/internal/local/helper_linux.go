package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl/internal/local/uplink"
	"github.com/limabean/limabean/policy"
)

// A helper's arguments are helperFlag, its role, and its channels' descriptors.
// The first channel leads to the caller.
const (
	helperFlag = "--run-helper"
	self       = "/proc/self/exe"

	roleUplink = "uplink"
	roleKeeper = "keeper"
	roleView   = "view" // init, while it still has capabilities
	roleInit   = "init"
)

// flushLimit is how long the keeper, and then the uplink, go on sending what
// the command wrote just before it ended.
const flushLimit = 2 * time.Second

// Helper does a helper's work if args, which leave out the program's name, say
// that [Run] started this process as one.
func Helper(args []string) (exitCode int, isHelper bool) {
	if len(args) < 3 || args[0] != helperFlag {
		return 0, false
	}
	role, c := args[1], inheritChannels(args[2:])
	// Mounts and capabilities are changed only in namespaces made for that.
	first := os.Getpid() == 1
	var err error
	switch {
	case role == roleUplink && len(c) == 2:
		err = carry(c[0], c[1])
	case role == roleKeeper && len(c) == 3 && first:
		err = keep(c[0], c[1], c[2])
	case role == roleView && len(c) == 1 && first:
		err = becomeInit(c[0])
	case role == roleInit && len(c) == 1 && first:
		err = runCommand(c[0])
	default:
		return 0, false
	}
	if err != nil {
		_ = c[0].send(report{Failure: failureOf(err)})
		return 1, true
	}
	return 0, true
}

func standardFiles() []*os.File { return []*os.File{os.Stdin, os.Stdout, os.Stderr} }

// startHelper starts this program again. The channels keep numbers that are
// free here, so that the files that this process inherited go on under theirs.
func startHelper(role string, files []*os.File, sys *syscall.SysProcAttr, channels ...*channel) (*os.Process, error) {
	args, err := helperArgs(role, channels...)
	if err != nil {
		return nil, err
	}
	defer func() {
		for _, c := range channels {
			unix.CloseOnExec(c.fd)
		}
	}()
	p, err := os.StartProcess(self, args, &os.ProcAttr{Files: files, Sys: sys})
	if path := new(os.PathError); errors.As(err, &path) {
		err = path.Err
	}
	return p, err
}

// helperArgs also lets the channels outlast an exec.
func helperArgs(role string, channels ...*channel) ([]string, error) {
	args := []string{"run-" + role, helperFlag, role}
	for _, c := range channels {
		if _, err := unix.FcntlInt(uintptr(c.fd), unix.F_SETFD, 0); err != nil {
			return nil, err
		}
		args = append(args, strconv.Itoa(c.fd))
	}
	return args, nil
}

// inheritChannels returns nil unless every argument is the number of a socket.
func inheritChannels(numbers []string) (channels []*channel) {
	for _, number := range numbers {
		fd, err := strconv.Atoi(number)
		if err != nil {
			return nil
		}
		if _, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); err != nil {
			return nil
		}
		unix.CloseOnExec(fd)
		channels = append(channels, channelOn(fd))
	}
	return channels
}

// carry is the uplink's process.
func carry(caller, keeper *channel) error {
	var hostPorts policy.Ports
	if err := caller.receive(&hostPorts); err != nil {
		return err
	}
	tap, err := keeper.receiveFile()
	if err != nil {
		return fmt.Errorf("the uplink got no tap device: %w", err)
	}
	link, err := uplink.New(tap, hostPorts)
	if err != nil {
		return fmt.Errorf("starting the uplink: %w", err)
	}
	ended := make(chan error, 2)
	go func() { ended <- fmt.Errorf("the uplink failed: %w", link.Serve()) }()
	go func() { ended <- caller.receive(new(bool)) }()
	if err := errors.Join(caller.send(report{}), <-ended); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushLimit)
	defer cancel()
	link.Flush(ctx)
	return caller.send(report{})
}

// onOwnThread calls f on a thread that ends with it, so f may change the thread's privileges.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- f()
	}()
	return <-done
}
