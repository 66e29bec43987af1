package lima

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A guest decides how much goes into its console's logs and those of Lima's host
// agent, and Lima sets no limit. So each start leaves a small process, the trimmer,
// which keeps them within maxLogSize for as long as the VM runs.
const (
	maxLogSize = 16 << 20
	trimEvery  = 500 * time.Millisecond
	// trimGrace covers a limactl that goes on to start the VM after limabean was killed.
	trimGrace = 10 * time.Second

	trimFlag = "--trim-logs"
	// trimmerPID names the VM's trimmer. An earlier one ends when it sees another there.
	trimmerPID = "limabean-trimmer"
)

// canTrim says that this program can be started as a trimmer.
var canTrim bool

// Trimmer does a trimmer's work, and returns true, if args say that [Start] began
// this process as one. A program that never calls it starts VMs without one.
func Trimmer(args []string) bool {
	canTrim = true
	if len(args) != 2 || args[0] != trimFlag {
		return false
	}
	trimWhileRunning(args[1], os.Stdin)
	return true
}

// startTrimmer starts the trimmer of the VM in dir. Closing the result says that the VM's start is over.
func startTrimmer(dir string) (io.Closer, error) {
	if !canTrim {
		return io.NopCloser(nil), nil
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := HostCommandIn(context.Background(), nil, self, trimFlag, dir)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	starting, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() { _ = cmd.Wait() }() // A server may outlive many VMs.
	return starting, nil
}

func trimWhileRunning(dir string, starting io.Reader) {
	if os.WriteFile(filepath.Join(dir, trimmerPID), []byte(strconv.Itoa(os.Getpid())), 0o600) != nil && !isFolder(dir) {
		return
	}
	started := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, starting)
		close(started)
	}()
	for needed := time.Now(); time.Since(needed) < trimGrace; time.Sleep(trimEvery) {
		if other := readPID(dir, trimmerPID); other != 0 && other != os.Getpid() || !isFolder(dir) {
			return
		}
		trimLogs(dir)
		select {
		case <-started:
			if !slices.ContainsFunc([]string{hostAgentPID, "qemu.pid"}, func(file string) bool {
				pid := readPID(dir, file)
				return pid > 0 && syscall.Kill(pid, 0) == nil
			}) {
				continue
			}
		default:
		}
		needed = time.Now()
	}
}

func readPID(dir, file string) int {
	text, _ := os.ReadFile(filepath.Join(dir, file))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

// trimLogs empties each log that takes more than maxLogSize of the disk. Its
// writer keeps its offset, so the file begins with a hole from then on. It is
// therefore renamed too: `limactl stop` would read the hole as one endless line.
func trimLogs(dir string) {
	for _, name := range []string{"serial.log", "serialp.log", "serialv.log", "ha.stdout.log", "ha.stderr.log"} {
		path := filepath.Join(dir, name)
		trimmed := path + ".trimmed"
		// What fails is tried again in a moment.
		if diskUse(path) > maxLogSize {
			_ = os.Rename(path, trimmed)
		}
		if diskUse(trimmed) > maxLogSize {
			_ = os.Truncate(trimmed, 0)
		}
	}
}

func diskUse(path string) int64 {
	var st syscall.Stat_t
	if syscall.Stat(path, &st) != nil {
		return 0
	}
	return st.Blocks * 512
}
