//go:build linux

package namecheck

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/cmd/limabean-network/internal/namecheck/inspect"
)

// bulkSize is the least that is worth splicing rather than copying.
const bulkSize = 16 << 10

// A flow is one direction of a conn. Its bytes are, in order: in pipe, in held,
// and in the source's socket, which they leave only when they have a place to go.
type flow struct {
	src, dst *socket
	pipe     *pipe  // cleared bytes that dst had no room for
	held     []byte // the start of a message that came in pieces
	cleared  int64  // how many more may pass, after those in pipe

	bulk    bool // the last read was large
	starved bool // held is waiting for the rest of its message
	waiting bool // for the server, before more can be cleared
	ended   bool // src has no more
	done    bool // and dst has been told, or is gone
}

// unlimited reports whether the rest of the flow has been cleared.
func (f *flow) unlimited() bool { return f.cleared > inspect.All/2 }

// advance takes one step, and reports whether another might follow.
func (c *conn) advance(f *flow) bool {
	switch {
	case f.done:
		return false
	case f.pipe != nil:
		return f.dst.writable && c.emptyPipe(f)
	case f.cleared == 0 && (f.waiting || f == &c.up && c.refusal != nil):
		return false
	case f.ended && f.held == nil:
		return c.finish(f)
	case f.cleared > 0 && !f.dst.writable:
		return false
	case !f.src.readable && (f.held == nil || f.starved):
		return false
	}
	if f.bulk && f.cleared >= bulkSize && f.held == nil && c.fillPipe(f) {
		c.emptyPipe(f)
		return true
	}
	return f.done || c.copy(f)
}

// copy looks at the flow's next bytes, has them inspected, and sends on those
// that are cleared.
func (c *conn) copy(f *flow) bool {
	window, ok := c.peek(f)
	if !ok || len(window) == 0 {
		return !ok || f.ended
	}
	c.clear(f, window)
	switch {
	case c.closed:
		return false
	case f.cleared == 0:
		return f.waiting || c.hold(f, window)
	case f.dst.fd < 0:
		if c.dial(); c.closed {
			return false
		}
		f.dst.writable = true // a near server has answered already
	case !f.dst.writable:
		return false
	}
	return c.forward(f, window)
}

// forward sends the cleared part of the window, and consumes what was taken.
func (c *conn) forward(f *flow, window []byte) bool {
	flags := 0
	if int64(len(window)) > f.cleared {
		window = window[:f.cleared]
	} else if f.src.hungUp && len(window) < inspect.MaxHeld {
		flags = unix.MSG_MORE // the FIN comes next, and can share the packet
	}
	n, err := send(f.dst.fd, window, flags)
	if err != nil {
		return c.sendFailed(f, err)
	}
	c.connected = true
	f.cleared -= int64(n)
	f.bulk = n >= bulkSize
	fromHeld := min(n, len(f.held))
	if fromHeld > 0 {
		c.loop.held.give(fromHeld)
		f.held = append([]byte(nil), f.held[fromHeld:]...) // nil once it is empty
	}
	return c.discard(f, window[fromHeld:n])
}

// peek returns the flow's next bytes without taking them from the socket. It
// is not ok if the source has failed.
func (c *conn) peek(f *flow) (window []byte, ok bool) {
	window = c.loop.scratch()
	have := copy(window, f.held)
	if !f.src.readable || f.ended || have == len(window) {
		return window[:have], true
	}
	n, err := receive(f.src.fd, window[have:], unix.MSG_PEEK)
	switch {
	case errors.Is(err, unix.EAGAIN):
		f.src.readable = false
	case err != nil:
		c.sourceFailed(f)
		return nil, false
	case n == 0:
		f.ended = true
	}
	return window[:have+n], true
}

// clear has the window inspected as far as it can be.
func (c *conn) clear(f *flow, window []byte) {
	for f.cleared < int64(len(window)) {
		var n int64
		var err error
		switch rest := window[f.cleared:]; {
		case f == &c.down:
			n, err = c.stream.FromServer(rest, f.ended)
			c.up.waiting = false
		case c.refusal == nil:
			n, err = c.stream.FromClient(rest, f.ended)
		}
		if err != nil {
			f.waiting, f.starved = true, false
			if refusal, ok := errors.AsType[*inspect.Refusal](err); ok {
				c.refuse(refusal)
			}
		}
		if n == 0 {
			return
		}
		f.cleared += min(n, inspect.All-f.cleared)
		if f.starved && c.connected {
			c.clearDeadline() // the next message has its own
		}
		f.starved = false
	}
}

// hold takes an unfinished message out of the socket, where it could keep the
// receive window shut against the rest of it.
func (c *conn) hold(f *flow, window []byte) bool {
	fresh := window[len(f.held):]
	f.starved = true
	if len(fresh) == 0 {
		return false
	}
	if !c.loop.makeRoom(&c.loop.held, len(fresh), c) {
		c.abandon(reasonBusy)
		return false
	}
	f.held = append(f.held, fresh...)
	return c.discard(f, fresh)
}

// discard takes bytes that were peeked at out of the socket.
func (c *conn) discard(f *flow, peeked []byte) bool {
	for len(peeked) > 0 {
		n, err := receive(f.src.fd, peeked, unix.MSG_TRUNC)
		if err != nil || n == 0 {
			c.close(true)
			return false
		}
		peeked = peeked[n:]
	}
	return true
}

// sendFailed ends the flow unless its destination is merely full. The other
// direction goes on, to deliver what that end sent before it went.
func (c *conn) sendFailed(f *flow, err error) bool {
	if errors.Is(err, unix.EAGAIN) {
		f.dst.writable = false
		return false
	}
	c.loop.release(f)
	f.done, c.failed, f.dst.readable = true, true, true
	return true
}

// sourceFailed ends both flows, and has the reset passed on to the other end.
func (c *conn) sourceFailed(f *flow) {
	c.failed, c.survivor = true, f.dst
	c.up.done, c.down.done = true, true
}

// finish passes on a half-close.
func (c *conn) finish(f *flow) bool {
	switch {
	case f.dst.fd < 0: // the client left without a word
		c.close(false)
	case !c.connected:
		return false
	case c.failed && (c.up.done || c.down.done):
		c.sourceFailed(f)
	case !c.up.done && !c.down.done: // otherwise closing will tell it
		_ = unix.Shutdown(f.dst.fd, unix.SHUT_WR) // the other direction meets any error again
	}
	f.done = true
	return true
}

// release gives back what a flow has borrowed.
func (l *loop) release(f *flow) {
	l.held.give(len(f.held))
	f.held, f.starved = nil, false
	if f.pipe != nil {
		l.closePipe(f.pipe)
		f.pipe = nil
	}
}
