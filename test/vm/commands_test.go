//go:build vm && linux

package vm

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/limabean/limabean/test/internal/lab"
)

// commandLimit ends a command that hangs. It allows for an emulated boot on a busy machine.
const commandLimit = 15 * time.Minute

// newComputer returns the test's computer. Tests run side by side: a boot keeps
// little more than one core busy.
func newComputer(t *testing.T) *computer {
	t.Parallel()
	c := buildComputer(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.try(t, diagnose))
		}
		c.try(t, "for vm in $(limactl list -q); do limactl stop --force $vm; done")
	})
	return c
}

const diagnose = `for vm in $(limactl list -q); do
	grep limabean: .lima/$vm/serial.log; tail -n 5 .lima/$vm/serial.log .lima/$vm/ha.stderr.log
	timeout 60 vm-root $vm "journalctl -b -n 60 -u 'limabean*'; systemctl --failed; limabean-network status"
done`

// shell prepares a command line as the tester would type it, in their home folder.
func shell(ctx context.Context, line string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-ec", "cd; " + line, "sh"}, args...)...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", testerEnv(), 10*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: testerID, Gid: testerID}}
	return cmd
}

// A result is how a command ended.
type result struct {
	lab.Result
	t    *testing.T
	line string
}

// try runs a command line as the tester, with args as $1 and so on.
func (c *computer) try(t *testing.T, line string, args ...string) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), commandLimit)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := shell(ctx, line, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	start := time.Now()
	must(t, c.Start(cmd))
	if err, exit := cmd.Wait(), new(exec.ExitError); !errors.As(err, &exit) {
		must(t, err)
	}
	r := result{lab.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}, t, line}
	if len(args) > 0 {
		r.line = strings.Join(args, ": ")
	}
	summary, _, _ := strings.Cut(r.line, "\n")
	t.Logf("%5.1fs  %.110s", time.Since(start).Seconds(), summary)
	return r
}

// run is try for a command that has to succeed.
func (c *computer) run(t *testing.T, line string, args ...string) result {
	t.Helper()
	return c.try(t, line, args...).exits(0)
}

// write creates a file of the tester's, named from their home folder.
func (c *computer) write(t *testing.T, name, content string) {
	t.Helper()
	c.run(t, `mkdir -p "$1"`, filepath.Dir(name))
	must(t, os.WriteFile(c.path(name), []byte(content), 0o644))
	must(t, os.Chown(c.path(name), testerID, testerID))
}

func (r result) exits(code int) result {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("%s\nwant exit code %d, got %v", r.line, code, r.Result)
	}
	return r
}

// fails expects a failure for the reason given, and not just any.
func (r result) fails(reason string) result {
	r.t.Helper()
	if r.Code == 0 {
		r.t.Fatalf("%s\nwant a failure, got %v", r.line, r.Result)
	}
	return r.says(reason)
}

// says expects each text on one of the streams.
func (r result) says(texts ...string) result {
	r.t.Helper()
	for _, text := range texts {
		if !r.has(text) {
			r.t.Errorf("%s\nwant %q in the output, got %v", r.line, text, r.Result)
		}
	}
	return r
}

// omits expects each text on neither stream.
func (r result) omits(texts ...string) result {
	r.t.Helper()
	for _, text := range texts {
		if r.has(text) {
			r.t.Errorf("%s\nwant no %q in the output, got %v", r.line, text, r.Result)
		}
	}
	return r
}

// prints expects success and exactly this on standard output, but for the last newline.
func (r result) prints(text string) {
	r.t.Helper()
	if r.Code != 0 || strings.TrimSuffix(r.Stdout, "\n") != text {
		r.t.Errorf("%s\nwant the output %q, got %v", r.line, text, r.Result)
	}
}

func (r result) decode(v any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), v); err != nil {
		r.t.Fatalf("%s\n%v, in %v", r.line, err, r.Result)
	}
}

func (r result) has(text string) bool { return strings.Contains(r.Stdout+r.Stderr, text) }
