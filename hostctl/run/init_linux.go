package run

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// becomeInit prepares the namespaces, and sends the caller the service's folder
// and the tap device over setup. It then executes this program again with no
// capabilities, since only an exec takes them from all of its threads.
func becomeInit(caller, setup *channel) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return explainRefusal(fmt.Errorf("using the new namespaces: %w", err))
	}
	folder, err := newPrivateFolder()
	if err != nil {
		return explainRefusal(fmt.Errorf("making the service's folder: %w", err))
	}
	if err := setup.sendFile(folder); err != nil {
		return err
	}
	tap, err := connect()
	if err != nil {
		return err
	}
	var v view
	if err := errors.Join(setup.sendFile(tap), setup.receive(&v)); err != nil {
		return err
	}
	if err := v.prepare(); err != nil {
		return err
	}
	args, err := helperArgs(roleInit, caller)
	if err != nil {
		return err
	}
	// These settings belong to a thread, and the exec keeps only this one.
	runtime.LockOSThread()
	if err := errors.Join(dropCapabilities(), forbidTyping(), unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)); err != nil {
		return err
	}
	return fmt.Errorf("starting init: %w", syscall.Exec(self, args, os.Environ()))
}

// runCommand is init's process. The command isn't process 1 itself, which
// would ignore every signal that it doesn't handle.
func runCommand(caller *channel) error {
	// This keeps the command from tracing init, and from its channel.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	witnessed, _ := catchSignals()
	var command []string
	if err := errors.Join(caller.send(message{}), caller.receive(&command)); err != nil {
		return err
	}
	pid, err := execute(command)
	if err != nil {
		return err
	}
	go relay(caller, witnessed, pid)
	status, err := reapUntil(pid)
	if err != nil {
		return fmt.Errorf("waiting for the command: %w", err)
	}
	// From process 1, this reaches what the command left running, and nothing outside.
	_ = unix.Kill(-1, unix.SIGKILL)
	_, _ = reapUntil(0)
	awaitSent()
	return caller.send(message{Status: status})
}

// reapUntil reaps children until pid is one of them. It fails when none is left.
func reapUntil(pid int) (status syscall.WaitStatus, err error) {
	for {
		reaped, err := syscall.Wait4(-1, &status, 0, nil)
		if reaped == pid || err != nil && !errors.Is(err, unix.EINTR) {
			return status, err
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
