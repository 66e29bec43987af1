package run

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// relayed are the signals that go on from the caller to the command.
var relayed = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGWINCH}

// ignoredAtStart are the signals that the command is to ignore too, as under
// nohup. They can only be seen before main installs any handler.
var ignoredAtStart = map[os.Signal]bool{unix.SIGHUP: signal.Ignored(unix.SIGHUP), unix.SIGINT: signal.Ignored(unix.SIGINT)}

// catchSignals returns this process's signals, until stop is called. Those that
// were ignored at the start are ignored again, so that children inherit that.
func catchSignals() (signals <-chan os.Signal, stop func()) {
	caught := make(chan os.Signal, 16)
	for _, sig := range relayed {
		if ignoredAtStart[sig] {
			signal.Ignore(sig)
		} else {
			signal.Notify(caught, sig)
		}
	}
	return caught, func() { signal.Stop(caught) }
}

// How far apart the caller's and init's copies of one signal may arrive.
const (
	witnessLate  = 100 * time.Millisecond
	witnessEarly = time.Second
)

// relay sends the command the caller's signals, but for those that it has had.
// A signal to the whole process group, such as the terminal's, also reaches
// init, which is how it is told from one to the caller alone.
func relay(caller *channel, witnessed <-chan os.Signal, pid int) {
	requests := make(chan syscall.Signal)
	go func() {
		for sig := syscall.Signal(0); caller.receive(&sig) == nil; {
			requests <- sig
		}
	}()
	started := time.Now()
	due := make(chan syscall.Signal)
	seen := map[os.Signal][]time.Time{}
	recent := func(sig os.Signal) []time.Time {
		return slices.DeleteFunc(seen[sig], func(t time.Time) bool { return time.Since(t) > witnessEarly })
	}
	for {
		select {
		case sig := <-witnessed:
			// An earlier one may have been sent before there was a command to get it.
			if time.Since(started) > witnessLate {
				seen[sig] = append(recent(sig), time.Now())
			}
		case sig := <-requests:
			time.AfterFunc(witnessLate, func() { due <- sig })
		case sig := <-due:
			// The caller's group has no number in this namespace.
			group, _ := unix.Getpgid(pid)
			if seen[sig] = recent(sig); len(seen[sig]) > 0 && group == 0 {
				seen[sig] = seen[sig][1:]
			} else {
				_ = unix.Kill(pid, sig)
			}
		}
	}
}

// reclaimTerminal takes the terminal back from a process group that has ended.
// A shell that is the command can't return it, having no number for the caller's group.
func reclaimTerminal() {
	tty, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(tty)
	group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP)
	if err != nil || group == 0 || !errors.Is(unix.Kill(-int(group), 0), unix.ESRCH) {
		return
	}
	signal.Ignore(unix.SIGTTOU) // or asking from the background would stop this process
	_ = unix.IoctlSetPointerInt(tty, unix.TIOCSPGRP, unix.Getpgrp())
}
