package vm

import (
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/limabean/limabean/hostctl/ui"
)

// drainWait is how long output may go on after its command has ended.
const drainWait = 2 * time.Second

// filtered returns the streams with a filter before each output that is a
// terminal. The input stays the person's own, so that ssh itself sets raw mode,
// follows the window's size and reads the keys.
func (s Streams) filtered() (_ Streams, finish func(), err error) {
	shared := sameTerminal(s.Out, s.Err)
	var finishOut, finishErr func()
	if s.Out, finishOut, err = filterTerminal(s.Out, s.Clipboard); err != nil {
		return s, nil, err
	}
	if shared {
		s.Err = s.Out
		return s, finishOut, nil
	}
	if s.Err, finishErr, err = filterTerminal(s.Err, s.Clipboard); err != nil {
		finishOut()
		return s, nil, err
	}
	return s, func() { finishOut(); finishErr() }, nil
}

func asTerminal(w io.Writer) (*os.File, bool) {
	f, ok := w.(*os.File)
	return f, ok && term.IsTerminal(int(f.Fd()))
}

func sameTerminal(a, b io.Writer) bool {
	x, isTerminal := asTerminal(a)
	y, _ := b.(*os.File)
	infoX, errX := x.Stat()
	infoY, errY := y.Stat()
	return isTerminal && errX == nil && errY == nil && os.SameFile(infoX, infoY)
}

// filterTerminal returns w unless that is a terminal, and otherwise a
// pseudo-terminal that leads to it through a filter. With a pipe in its place,
// Lima would give the guest no terminal.
func filterTerminal(w io.Writer, clipboard bool) (_ io.Writer, finish func(), err error) {
	terminal, ok := asTerminal(w)
	if !ok {
		return w, func() {}, nil
	}
	ours, theirs, err := pty.Open()
	if err != nil {
		return nil, nil, ui.Failure("opening a pseudo-terminal: %w", err)
	}
	// Only the real terminal may translate line ends.
	if _, err := term.MakeRaw(int(theirs.Fd())); err != nil {
		ours.Close()
		theirs.Close()
		return nil, nil, err
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	_ = pty.InheritSize(terminal, ours) // A terminal need not have a size.
	filter, drained := ui.NewGuestFilter(terminal, clipboard), make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(filter, ours)
		_, _ = io.Copy(io.Discard, ours) // If the terminal has gone, ssh must still be able to end.
	}()
	go func() {
		defer ours.Close()
		defer signal.Stop(resized)
		for {
			select {
			case <-resized:
				_ = pty.InheritSize(terminal, ours)
			case <-drained:
				return
			}
		}
	}()
	return theirs, func() {
		theirs.Close()
		// Lima's shared ssh connection may keep its copy of the descriptor.
		select {
		case <-drained:
		case <-time.After(drainWait):
		}
		filter.Close()
	}, nil
}
