package run

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// A helper's arguments are helperFlag, its role, and its channels' descriptors.
// The first channel takes its reports to the caller.
const (
	helperFlag = "--run-helper"
	self       = "/proc/self/exe"

	roleSetup = "setup" // init, while it still has capabilities
	roleInit  = "init"
)

// Helper does a helper's work if args, which leave out the program's name, say
// that [Run] started this process as one.
func Helper(args []string) (exitCode int, isHelper bool) {
	// Mounts and links are changed, and processes killed, only in namespaces made for that.
	if len(args) < 3 || args[0] != helperFlag || os.Getpid() != 1 {
		return 0, false
	}
	var err error
	role, c := args[1], inheritChannels(args[2:])
	switch {
	case role == roleSetup && len(c) == 2:
		err = becomeInit(c[0], c[1])
	case role == roleInit && len(c) == 1:
		err = runCommand(c[0])
	default:
		return 0, false
	}
	if err != nil {
		_ = c[0].send(message{Failure: failureOf(err)})
		return 1, true
	}
	return 0, true
}

// helperArgs also lets the channels outlast an exec. They keep their numbers,
// so that the files that the caller inherited go on to the command under theirs.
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
