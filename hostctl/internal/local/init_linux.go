package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

type initOrders struct {
	Command []string
	Ignored []syscall.Signal
}

// becomeInit prepares the command's mounts, then executes this program again
// with no capabilities. Only an exec takes them from all of its threads.
func becomeInit(caller *channel) error {
	if err := prepareView(); err != nil {
		return err
	}
	args, err := helperArgs(roleInit, caller)
	if err != nil {
		return err
	}
	return onOwnThread(func() error {
		if err := keepOnly(); err != nil {
			return err
		}
		return fmt.Errorf("starting init: %w", syscall.Exec(self, args, os.Environ()))
	})
}

// runCommand is init's process. The command isn't process 1 itself, which
// would ignore every signal that it doesn't handle. What the command leaves
// running is killed when init returns.
func runCommand(caller *channel) error {
	// This keeps the command from tracing init, and from its channel.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	witnessed := make(chan os.Signal, 16)
	signal.Notify(witnessed, relayed...)
	var orders initOrders
	if err := errors.Join(caller.send(report{}), caller.receive(&orders)); err != nil {
		return err
	}
	for _, sig := range orders.Ignored {
		signal.Ignore(sig)
	}
	pid, err := execute(orders.Command)
	if err != nil {
		return err
	}
	go relay(caller, witnessed, pid)
	for {
		var status syscall.WaitStatus
		reaped, err := syscall.Wait4(-1, &status, 0, nil)
		if reaped == pid {
			return caller.send(report{Status: status})
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("waiting for the command: %w", err)
		}
	}
}

// execute starts a command as execvp(3) would.
func execute(command []string) (pid int, err error) {
	path, err := exec.LookPath(command[0])
	if err == nil || errors.Is(err, exec.ErrDot) {
		attr := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}}
		if pid, err = syscall.ForkExec(path, command, attr); errors.Is(err, unix.ENOEXEC) {
			pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", "--", path}, command[1:]...), attr)
		}
	}
	if err == nil {
		return pid, nil
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return 0, &StartError{
		Text:     fmt.Sprintf("can't run %q: %v", command[0], err),
		NotFound: errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist),
	}
}
