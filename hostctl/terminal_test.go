package hostctl

import (
	"bufio"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
)

func TestShellKeepsTheTerminalsSizeAndKeys(t *testing.T) {
	c := newComputer(t)
	c.up("a", spec.Flags{})
	window, tty, err := pty.Open()
	must(t, err)
	defer window.Close()
	must(t, pty.Setsize(window, &pty.Winsize{Rows: 31, Cols: 97}))
	const script = `exec 3>&1; stty raw -echo; stty size <&1; head -c 3 | tr '\033\003' EC; echo
for i in $(seq 600); do [ "$(stty size <&3)" = "31 97" ] || break; sleep 0.1; done; stty size <&1; printf '\033[?1000h'; exit 3`
	ended := make(chan int, 1)
	go func() {
		defer tty.Close()
		code, err := c.Shell(t.Context(), "a", []string{script}, vm.Streams{In: tty, Out: tty, Err: tty})
		if err != nil {
			t.Error(err)
		}
		ended <- code
	}()
	screen := bufio.NewReader(window)
	wantLine := func(want string) {
		t.Helper()
		line, _ := screen.ReadString('\n')
		wantEqual(t, "the line", line, want+"\n")
	}
	wantLine("31 97")
	_, err = window.WriteString("\x1bx\x03")
	must(t, err)
	wantLine("ExC")
	must(t, pty.Setsize(window, &pty.Winsize{Rows: 40, Cols: 120}))
	must(t, syscall.Kill(os.Getpid(), syscall.SIGWINCH)) // The terminal is not this process's own.
	wantLine("40 120")
	rest, _ := io.ReadAll(screen)
	wantEqual(t, "the end", string(rest), "\x1b[?1000h\x1b[?1000l")
	wantEqual(t, "exit code", <-ended, 3)
}
