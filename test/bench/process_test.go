//go:build linux && bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

// folderSize is the size of the tmpfs that each subject logs to.
const folderSize = 256 << 20

// startLimabean runs the released binary with its folders in memory.
func startLimabean(t *testing.T, l *lab.Lab, policy string) *lab.Service {
	s := l.NewService(policy)
	s.Program, s.RunDir = lab.PlainNetwork, lab.Tmpfs(t, folderSize)
	s.Start()
	return s
}

// startDaemon runs a program in the host until the test ends, and returns its
// process ID.
func startDaemon(t *testing.T, h *lab.Host, name string, args ...string) int {
	cmd := h.Command(name, args...)
	cmd.Stderr = os.Stderr
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd.Process.Pid
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(lab.Dir(t), "file")
	check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// cpuTime returns the time that all of a process's threads have run for.
func cpuTime(t *testing.T, pid int) time.Duration {
	var ts unix.Timespec
	check(t, unix.ClockGettime(int32(^pid<<3|2), &ts)) // as clock_getcpuclockid does
	return time.Duration(ts.Nano())
}

func residentMiB(t *testing.T, pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	check(t, err)
	return number(t, string(status), "VmRSS:") / 1024
}

// number returns the number that follows label in a program's output.
func number(t *testing.T, output, label string) (n float64) {
	t.Helper()
	_, rest, _ := strings.Cut(output, label)
	if _, err := fmt.Sscan(rest, &n); err != nil {
		t.Fatalf("no number after %q in:\n%s", label, output[max(0, len(output)-2000):])
	}
	return n
}
