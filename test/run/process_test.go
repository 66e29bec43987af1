//go:build linux

package run

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestCommandKeepsWhatItInherits(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		c.write("describe", `id -u; id -g; pwd; umask; ulimit -n; env | grep -av '^_=' | sort; printf '[%s]' "$@"; cat; cat <&3; cat <&7; ls /proc/self/fd`)
		const script = `mkdir -p 'a folder'; cd 'a folder'; umask 027; ulimit -Sn 500; export ODD=$'two\nlines \xff'; unset HOME
			echo input | "$@" bash ../describe '' 'a b' --allow $'\xff' '$(x)' 3<<<three 7<<<seven`
		bare := c.sh(script)
		if !strings.HasPrefix(bare.Stdout, fmt.Sprintln(c.uid)) || !strings.Contains(bare.Stdout, "input\nthree\nseven\n") {
			t.Fatalf("with no limabean: %v", bare)
		}
		want(t, c.sh(script, "limabean", "run", "--offline"), 0, bare.Stdout)
		want(t, c.sh(`limabean run --offline -- touch made; stat -c %u made`), 0, fmt.Sprintln(c.uid))
	})
}

func TestExitCodes(t *testing.T) {
	c := asUser(t)
	want(t, c.run("--offline", `echo out; echo err >&2; exit 42`), 42, "out\n", "err\n")
	want(t, c.run("--offline", `kill -KILL $$`), 137, "")
	want(t, c.sh(`limabean run --offline -- no-such-program`), 127, "", `can't run "no-such-program"`)
	c.write("script", "echo no interpreter line\n")
	want(t, c.sh(`limabean run --offline -- ./script`), 126, "", "permission denied")
	want(t, c.sh(`chmod +x script; limabean run --offline -- ./script`), 0, "no interpreter line\n")
	want(t, c.sh(`limabean run --offline -- yes | head -1; echo "${PIPESTATUS[0]}"`), 0, "y\n141\n")
}

// counter prints each signal as it arrives, until SIGTERM.
const counter = `import os, signal
names = {signal.Signals[n]: n for n in "SIGHUP SIGINT SIGQUIT SIGUSR1 SIGUSR2 SIGWINCH SIGTERM".split()}
signal.pthread_sigmask(signal.SIG_BLOCK, names)
print("ready", flush=True)
while (got := signal.sigwait(names)) != signal.SIGTERM:
    print(names[got], flush=True)
os._exit(9)`

func TestSignalsArriveOnce(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		j := c.start(c.shell(`exec limabean run --offline -- python3 -c "$1"`, counter))
		j.expect("ready")
		for _, target := range []int{j.Process.Pid, -j.Process.Pid} { // limabean alone, then its group
			for _, sig := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH} {
				check(t, unix.Kill(target, sig))
				j.expect(unix.SignalName(sig))
			}
		}
		time.Sleep(300 * time.Millisecond) // for a second copy to show
		check(t, j.Process.Signal(unix.SIGTERM))
		want(t, j.wait(), 9, "")
	})
}

func TestInterruptedRunReportsAndDiesOfIt(t *testing.T) {
	c := asUser(t)
	j := c.start(c.limited("--offline", `curl -s http://other.example.net; echo ready; exec sleep 600`))
	j.expect("ready")
	check(t, j.Process.Signal(unix.SIGINT))
	want(t, j.wait(), -1, "", "--read example.net")
	if status := j.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != unix.SIGINT {
		t.Errorf("it ended with %v", j.ProcessState)
	}
}

func TestSignalWhileStartingEndsTheRunQuietly(t *testing.T) {
	r := asUser(t).sh(`for ms in $(seq -w 1 4 99); do timeout 0.0$ms limabean run --offline -- sleep 600; echo $?; done | sort -u`)
	if want(t, r, 0, "124\n"); r.Stderr != "" {
		t.Errorf("it said:\n%s", r.Stderr)
	}
}

// A signal to the group can end init just after it has reported ready, and before the caller has its own copy.
func TestLateSignalExplainsTheEndOfInit(t *testing.T) {
	c := asUser(t)
	var said string
	for range 4 { // A busy computer may miss the second that this has.
		j := c.start(c.limited("--offline", `echo ready; exec sleep 600`))
		j.expect("ready")
		check(t, unix.Kill(j.process("run-init"), unix.SIGKILL))
		time.Sleep(200 * time.Millisecond)
		check(t, j.Process.Signal(unix.SIGTERM))
		r := j.wait()
		if said = r.Stderr; j.ProcessState.ExitCode() == 128+int(unix.SIGTERM) && said == "" {
			return
		}
	}
	t.Errorf("it did not end quietly with the signal's exit code, and said:\n%s", said)
}

func TestSignalWhileStartingGivesItsExitCode(t *testing.T) {
	c := asUser(t)
	for _, sig := range []syscall.Signal{unix.SIGTERM, unix.SIGHUP, unix.SIGINT} {
		// The policy is long, so that the signals also fall in the time that reading it takes.
		want(t, c.sh(`seq -f 'allow h%g.example.com' 20000 >long.conf
			for ms in $(seq -w 5 15 140); do
				timeout --foreground --preserve-status -s "$1" 0.$ms limabean run --policy long.conf -- sleep 600; echo $?
			done | sort -u`, unix.SignalName(sig)), 0, fmt.Sprintln(128+int(sig)))
	}
}

func TestSignalEndsAStartThatHangs(t *testing.T) {
	c := asUser(t)
	c.write("limabean-gateway", "#!/bin/sh\ntouch started\nexec sleep 600\n")
	want(t, c.sh(`chmod +x limabean-gateway; cp "$(command -v limabean)" .; ./limabean run --offline -- echo ran &
		until [ -e started ]; do sleep 0.01; done; kill $!; wait $!; echo $? $((SECONDS < 30))`), 0, "143 1\n")
}

func TestNohupHoldsWhileStarting(t *testing.T) {
	want(t, asUser(t).sh(`trap '' HUP; limabean run --offline -- echo ran &
		while kill -0 $! 2>/dev/null; do kill -HUP 0; sleep 0.005; done; wait $!`), 0, "ran\n")
}

func TestNohupHolds(t *testing.T) {
	want(t, asUser(t).sh(`nohup limabean run --offline -- sh -c 'kill -HUP $$; echo alive'`), 0, "alive\n")
}

// A terminal is a pseudo-terminal with an interactive shell on it.
type terminal struct {
	t      *testing.T
	shell  *job
	master *os.File
	unread string
}

func (c *computer) openTerminal() *terminal {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(c.t, err)
	c.t.Cleanup(func() { master.Close() })
	raw, err := master.SyscallConn()
	check(c.t, err)
	var number uint32
	check(c.t, raw.Control(func(fd uintptr) {
		check(c.t, unix.IoctlSetPointerInt(int(fd), unix.TIOCSPTLCK, 0))
		number, err = unix.IoctlGetUint32(int(fd), unix.TIOCGPTN)
		check(c.t, err)
	}))
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(c.t, err)
	defer tty.Close()
	cmd := c.shell(`stty -echo rows 31 cols 97; PS1='outside> ' exec bash --norc --noediting -i`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = tty, tty, tty, true
	check(c.t, c.Start(cmd))
	c.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	term := &terminal{t: c.t, shell: &job{Cmd: cmd, t: c.t}, master: master}
	term.enter("", "outside> ")
	return term
}

// enter types keys, and waits for each text to appear in turn.
func (term *terminal) enter(keys string, texts ...string) {
	term.t.Helper()
	_, err := term.master.WriteString(keys)
	check(term.t, err)
	check(term.t, term.master.SetReadDeadline(time.Now().Add(lab.Patience)))
	for _, text := range texts {
		for buf := make([]byte, 4096); !strings.Contains(term.unread, text); {
			n, err := term.master.Read(buf)
			if term.unread += string(buf[:n]); err != nil {
				term.t.Fatalf("after %q, waiting for %q: %v; the terminal shows:\n%s", keys, text, err, term.unread)
			}
		}
		_, term.unread, _ = strings.Cut(term.unread, text)
	}
}

func TestTerminal(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		term := c.openTerminal()
		c.write("ask", `stty size; while read -r answer </dev/tty; do echo "got $answer"; done`)
		term.enter("limabean run --offline -- sh -c 'exec sh \"$0\"' ./ask\n", "31 97")
		term.enter("one\n", "got one")
		term.enter("\x1a", "Stopped", "outside> ") // Ctrl-Z
		stat := fmt.Sprintf("/proc/%d/stat", term.shell.process("sh ./ask"))
		lab.Eventually(t, "the command to stop", func() bool {
			data, _ := os.ReadFile(stat)
			return strings.Contains(string(data), ") T ")
		})
		term.enter("fg\n", "limabean run")
		term.enter("two\n", "got two")
		term.enter("\x03", "outside> ") // Ctrl-C
		term.enter("echo status $?\n", "status 130")
	})
}

func TestInteractiveShell(t *testing.T) {
	term := asUser(t).openTerminal()
	// The outer sh has no job control, and can read only if it gets the terminal back.
	term.enter(`sh -c 'limabean run --offline -- env PS1="inside> " bash --norc --noediting; echo status $?; read -r x; echo "got $x"'`+"\n", "inside> ")
	term.enter("sh -c 'echo started; exec sleep 600'\n", "started")
	term.enter("\x03", "inside> ")
	term.enter("exit 5\n", "status 5")
	term.enter("more\n", "got more", "outside> ")
}
