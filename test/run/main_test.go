//go:build linux

package run

import (
	"bufio"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m, lab.CLI, lab.PlainGateway)) }

var (
	goodAddr  = netip.MustParseAddr("198.51.100.10")
	otherAddr = netip.MustParseAddr("198.51.100.20")
	// stub is the computer's resolver, on its loopback as systemd-resolved is.
	stub = netip.MustParseAddrPort("127.0.0.53:53")
)

const ordinaryUser = 60124

// A computer is where a user calls limabean. It is one host of the lab, which
// also holds the internet's sites:
//
//	command ── tap ── gateway ── good.example.com, other.example.net, 127.0.0.1
type computer struct {
	*lab.Internet
	t           *testing.T
	uid         int
	home        string
	upstream    *lab.Upstream
	good, other *lab.Web
}

// asEveryone runs a test as root and as an ordinary user, each on a computer of their own.
func asEveryone(t *testing.T, test func(*testing.T, *computer)) {
	t.Parallel()
	for name, uid := range map[string]int{"root": 0, "user": ordinaryUser} {
		t.Run(name, func(t *testing.T) { test(t, newComputer(t, uid)) })
	}
}

// asUser runs a test of something in which root is no different.
func asUser(t *testing.T) *computer {
	t.Parallel()
	return newComputer(t, ordinaryUser)
}

// realRoot reports whether the lab has other users, which one that an ordinary user started has not.
func realRoot() bool {
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	return !strings.HasSuffix(strings.TrimSpace(string(mapping)), " 1")
}

func newComputer(t *testing.T, uid int) *computer {
	c := &computer{Internet: lab.NewInternet(t), t: t, uid: uid, home: lab.Dir(t)}
	c.upstream = c.Upstream(lab.Recursive, stub)
	c.SetNameservers(stub.Addr())
	c.good, c.other = c.Site("good.example.com", goodAddr), c.Site("other.example.net", otherAddr)
	if realRoot() {
		check(t, os.Chown(c.home, uid, uid))
		c.openTun()
	}
	return c
}

// openTun gives the computer a tun device file that anyone may open, as most systems have.
func (c *computer) openTun() {
	node := filepath.Join(lab.Tmpfs(c.t, 4096), "tun")
	check(c.t, unix.Mknod(node, unix.S_IFCHR, int(unix.Mkdev(10, 200))))
	check(c.t, os.Chmod(node, 0o666))
	c.MustRun("mount", "--bind", node, "/dev/net/tun")
}

// shell prepares a script for the user to run in their home, with limabean on the PATH.
func (c *computer) shell(script string, args ...string) *exec.Cmd {
	cmd := exec.Command("/bin/bash", append([]string{"-c", script, "bash"}, args...)...)
	cmd.Dir, cmd.WaitDelay = c.home, time.Second
	cmd.Env = append(c.Env(), "HOME="+c.home, "PATH="+filepath.Dir(lab.CLI.Path(c.t))+":/usr/bin:/bin:/usr/sbin:/sbin:"+os.Getenv("PATH"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	switch {
	case c.uid == 0:
	case realRoot():
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(c.uid), Gid: uint32(c.uid)}
	default:
		ids := []syscall.SysProcIDMap{{ContainerID: c.uid, Size: 1}}
		cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.UidMappings, cmd.SysProcAttr.GidMappings = unix.CLONE_NEWUSER, ids, ids
	}
	return cmd
}

// A job is a script that has started.
type job struct {
	*exec.Cmd
	t      *testing.T
	stdout *bufio.Reader
	stderr strings.Builder
}

func (c *computer) start(cmd *exec.Cmd) *job {
	c.t.Helper()
	r, w, err := os.Pipe()
	check(c.t, err)
	defer w.Close()
	j := &job{Cmd: cmd, t: c.t, stdout: bufio.NewReader(r)}
	cmd.Stdout, cmd.Stderr = w, &j.stderr
	check(c.t, c.Start(cmd))
	check(c.t, r.SetReadDeadline(time.Now().Add(4*lab.Patience)))
	c.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		r.Close()
	})
	return j
}

// expect reads one line of the job's output.
func (j *job) expect(want string) {
	j.t.Helper()
	if got, err := j.stdout.ReadString('\n'); got != want+"\n" {
		_ = j.Process.Kill()
		j.t.Fatalf("read %q (%v), want %q; then: %v", got, err, want, j.wait())
	}
}

func (j *job) wait() lab.Result {
	j.t.Helper()
	var rest strings.Builder
	_, err := j.stdout.WriteTo(&rest)
	check(j.t, err)
	if err := j.Wait(); !errors.As(err, new(*exec.ExitError)) {
		check(j.t, err)
	}
	return lab.Result{Stdout: rest.String(), Stderr: j.stderr.String(), Code: j.ProcessState.ExitCode()}
}

// sh runs a script outside limabean.
func (c *computer) sh(script string, args ...string) lab.Result {
	c.t.Helper()
	return c.start(c.shell(script, args...)).wait()
}

// limited prepares `limabean run` with the flags around a script, as a process of its own.
func (c *computer) limited(flags, script string) *exec.Cmd {
	return c.shell(`exec limabean run `+flags+` -- bash -c "$1"`, script)
}

func (c *computer) run(flags, script string) lab.Result {
	c.t.Helper()
	return c.start(c.limited(flags, script)).wait()
}

func (c *computer) write(name, content string) {
	c.t.Helper()
	want(c.t, c.sh(`printf %s "$2" > "$1"`, name, content), 0, "")
}

func (c *computer) read(name string) string {
	c.t.Helper()
	data, err := os.ReadFile(filepath.Join(c.home, name))
	check(c.t, err)
	return string(data)
}

// want checks an exit code, all of standard output, and parts of standard error.
func want(t *testing.T, r lab.Result, code int, stdout string, stderr ...string) {
	t.Helper()
	if r.Code != code || r.Stdout != stdout {
		t.Fatalf("want exit code %d and output %q, got %v", code, stdout, r)
	}
	for _, part := range stderr {
		if !strings.Contains(r.Stderr, part) {
			t.Errorf("want %q in:\n%s", part, r.Stderr)
		}
	}
}

// untouched fails if a server has had any connection or byte.
func untouched(t *testing.T, name string, r *lab.Record) {
	t.Helper()
	if r.Connections()+r.Bytes() > 0 {
		t.Errorf("%s got %d connections and %q", name, r.Connections(), r.Received())
	}
}

// descendants returns the command lines of the processes below pid, by ID.
func descendants(pid int) map[int]string {
	found := map[int]string{}
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", pid)) {
			child, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			line, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
			found[child] = strings.ReplaceAll(string(line), "\x00", " ")
			for id, line := range descendants(child) {
				found[id] = line
			}
		}
	}
	return found
}

// process returns the ID of the job's process whose command line has the text.
func (j *job) process(text string) int {
	j.t.Helper()
	all := descendants(j.Process.Pid)
	for pid, line := range all {
		if strings.Contains(line, text) {
			return pid
		}
	}
	j.t.Fatalf("no process with %q among %v", text, all)
	return 0
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
