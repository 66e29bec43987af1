//go:build linux

package namecheck

import (
	"container/list"
	"errors"
	"net/netip"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/cmd/limabean-network/internal/namecheck/inspect"
	"github.com/limabean/limabean/policy"
)

// turn is how many steps a connection may take before the others get theirs.
const turn = 16

// A socket is one end of a conn. Events are edge-triggered, so its flags stay
// set until a call would block.
type socket struct {
	conn     *conn
	fd       int // -1 if not open
	serial   int32
	readable bool
	writable bool
	hungUp   bool // the peer's last byte has arrived
}

// A conn is a client's connection and the one made for it to the server.
type conn struct {
	loop   *loop
	from   netip.Addr
	dest   netip.AddrPort
	stream *inspect.Stream

	client, server socket
	up, down       flow // from the client, and to it

	connected bool             // the server has accepted
	failed    bool             // one end is gone; what it sent first is being delivered
	survivor  *socket          // the other end, once all that is in its socket
	refusal   *inspect.Refusal // nothing more of the client's is cleared
	explained bool             // the refusal has been sent, and the server dropped
	closed    bool

	deadline time.Time
	timer    *list.Element // in loop.timed, if there is a deadline
}

// startConn takes over fd and one unit of l.conns.
func startConn(l *loop, fd int, from netip.Addr, dest netip.AddrPort) {
	c := &conn{loop: l, from: from, dest: dest}
	c.stream = inspect.NewStream(dest.Port(), func(name policy.Name, port uint16) policy.Verdict {
		return l.judge(dest.Addr(), name, port)
	})
	c.client, c.server = socket{conn: c, fd: fd}, socket{conn: c, fd: -1}
	c.up, c.down = flow{src: &c.client, dst: &c.server}, flow{src: &c.server, dst: &c.client}
	if keepUrgentInLine(fd) != nil || l.watch(&c.client) != nil {
		c.abandon(reasonBusy)
		return
	}
	c.handle(&c.client, unix.EPOLLIN|unix.EPOLLOUT) // the opening has often come already
	if !c.closed && c.refusal == nil && c.server.fd < 0 && !inspect.WebPort(dest.Port()) {
		c.dial() // the server may be the first to speak
	}
}

// dial starts connecting to the server, or closes c.
func (c *conn) dial() {
	fd, err := dial(c.dest, c.up.cleared > 0, c.loop.config.Control)
	if err == nil {
		c.server.fd = fd
		err = c.loop.watch(&c.server)
	}
	if err != nil {
		c.loop.config.Log.Debug("the name check can't dial", zap.Stringer("address", c.dest), zap.Error(err))
		c.close(true)
	}
}

// handle does all that an event on s makes possible, or a turn's worth of it.
func (c *conn) handle(s *socket, events uint32) {
	const ended = unix.EPOLLERR | unix.EPOLLHUP
	s.readable = s.readable || events&(unix.EPOLLIN|ended) != 0
	s.writable = s.writable || events&(unix.EPOLLOUT|ended) != 0
	s.hungUp = s.hungUp || events&unix.EPOLLRDHUP != 0
	c.failed = c.failed || events&unix.EPOLLERR != 0
	c.connected = c.connected || s == &c.server && events&(unix.EPOLLOUT|ended) != 0

	for range turn {
		busy := c.step()
		if c.closed {
			return
		}
		if !busy {
			c.setDeadline()
			return
		}
	}
	c.setDeadline()
	if c.loop.watch(&c.client) != nil || c.server.fd >= 0 && c.loop.watch(&c.server) != nil {
		c.close(true)
	}
}

// step moves a little in each direction, and reports whether anything changed.
func (c *conn) step() bool {
	if c.explained {
		return c.drain()
	}
	up := c.advance(&c.up)
	down := !c.closed && c.advance(&c.down)
	switch {
	case c.closed:
	case c.survivor != nil:
		// A reset discards what is unsent, which may be the reason for it.
		if !c.connected || !stillSending(c.survivor.fd) {
			c.close(true)
		}
		return false
	case c.refusal != nil && c.readyToExplain():
		c.explain()
		return true
	case c.up.done && c.down.done:
		c.close(c.failed)
	}
	return up || down
}

// refuse records r. The client hears of it once its earlier requests are answered.
func (c *conn) refuse(r *inspect.Refusal) {
	if c.refusal == nil {
		c.loop.report(Conn{Name: r.Name, Dest: c.dest, Client: c.from, Reason: r.Reason})
	}
	c.refusal = r
	if r.Speech == inspect.Silent {
		c.close(true)
	}
}

func (c *conn) readyToExplain() bool {
	delivered := c.down.pipe == nil && (c.down.cleared == 0 || c.down.unlimited())
	return c.down.done || c.client.writable && delivered && c.stream.Answered()
}

// explain drops the server and sends the refusal, as far as there is room.
func (c *conn) explain() {
	c.explained = true
	c.drop(&c.server, true)
	c.loop.release(&c.up)
	c.loop.release(&c.down)
	if !c.down.done {
		_, _ = send(c.client.fd, c.loop.reply(c.refusal, c.dest), 0)
		_ = unix.Shutdown(c.client.fd, unix.SHUT_WR) // drain meets any error again
	}
	c.client.readable = true
	c.clearDeadline()
}

// drain discards what a refused client still sends. Closing on unread bytes
// would reset the connection, and could cost the client the explanation.
func (c *conn) drain() bool {
	if !c.client.readable {
		return false
	}
	n, err := receive(c.client.fd, c.loop.scratch(), unix.MSG_TRUNC)
	if errors.Is(err, unix.EAGAIN) {
		c.client.readable = false
	} else if n <= 0 {
		c.close(false)
	}
	return n > 0
}

// setDeadline gives c a deadline if it is waiting for something that should
// come soon, and takes it away if not: an idle connection may stay for ever.
func (c *conn) setDeadline() {
	waiting := !c.connected || c.failed || c.refusal != nil || c.up.starved
	switch {
	case c.closed:
	case !waiting:
		c.clearDeadline()
	case c.timer == nil:
		c.deadline = time.Now().Add(c.loop.patience)
		c.timer = c.loop.timed.PushBack(c)
	}
}

func (c *conn) clearDeadline() {
	if c.timer != nil {
		c.loop.timed.Remove(c.timer)
		c.timer = nil
	}
}

// abandon resets c, and records that unless the client was silent, the fault is
// the server's, or it has been recorded already.
func (c *conn) abandon(reason policy.Reason) {
	if c.refusal == nil && (c.up.starved || reason == reasonBusy) {
		c.loop.report(Conn{Dest: c.dest, Client: c.from, Reason: reason})
	}
	c.close(!c.explained)
}

// close ends both connections. An abort resets them, which also discards what
// the kernel has yet to send.
func (c *conn) close(abort bool) {
	if c.closed {
		return
	}
	c.closed = true
	c.drop(&c.server, abort)
	c.drop(&c.client, abort)
	c.loop.release(&c.up)
	c.loop.release(&c.down)
	c.clearDeadline()
	c.loop.conns.give(1)
}

func (c *conn) drop(s *socket, abort bool) {
	if s.fd < 0 {
		return
	}
	delete(c.loop.sockets, int32(s.fd))
	if abort {
		reset(s.fd)
	} else {
		closeSocket(s.fd)
	}
	*s = socket{conn: c, fd: -1}
}
