//go:build linux

package namecheck

import (
	"container/list"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/cmd/limabean-network/internal/namecheck/inspect"
)

const (
	// batch bounds the events, and the new connections, handled in one go.
	batch = 64
	// acceptPause is how long to stop accepting when descriptors run out.
	acceptPause = 100 * time.Millisecond
)

// A loop serves one listener and its connections.
type loop struct {
	*Checker
	epoll    int
	poller   *os.File // epoll, for the Go runtime to wait on
	listener int
	addr     netip.AddrPort

	mu       sync.Mutex // guards what follows, and every conn
	sockets  map[int32]*socket
	serial   int32     // of the latest socket
	timed    list.List // of *conn, soonest deadline first
	resume   time.Time // when to accept again, if paused
	starving bool      // the last accept failed
	wake     time.Time // the poller's deadline
	spare    *pipe
	window   []byte // the bytes being looked at
}

func newLoop(c *Checker, ln *net.TCPListener) (*loop, error) {
	l := &loop{Checker: c, addr: ln.Addr().(*net.TCPAddr).AddrPort(), sockets: map[int32]*socket{}}
	var err error
	if l.listener, err = takeListener(ln); err != nil {
		return nil, err
	}
	if l.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		unix.Close(l.listener)
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = errors.Join(unix.SetNonblock(l.epoll, true), l.watchListener(unix.EPOLL_CTL_ADD, unix.EPOLLIN))
	l.poller = os.NewFile(uintptr(l.epoll), "epoll")
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *loop) watchListener(op int, events uint32) error {
	return unix.EpollCtl(l.epoll, op, l.listener, &unix.EpollEvent{Events: events, Fd: int32(l.listener)})
}

// run handles events until ctx ends.
func (l *loop) run(ctx context.Context) error {
	raw, err := l.poller.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { l.poller.Close() })()

	var events [batch]unix.EpollEvent
	var failure error
	drain := func(uintptr) (done bool) {
		for ctx.Err() == nil {
			n, err := unix.EpollWait(l.epoll, events[:], 0)
			if errors.Is(err, unix.EINTR) {
				continue
			}
			if err != nil {
				failure = os.NewSyscallError("epoll_wait", err)
				break
			}
			if n == 0 {
				return false
			}
			l.handle(events[:n])
		}
		return true
	}
	for {
		err := raw.Read(drain)
		switch {
		case ctx.Err() != nil:
			return nil
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return errors.Join(err, failure)
		}
		l.handle(nil)
	}
}

// handle deals with events, then with whatever is overdue.
func (l *loop) handle(events []unix.EpollEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range events {
		if int(e.Fd) == l.listener {
			l.accept()
		} else if s := l.sockets[e.Fd]; s != nil && s.serial == e.Pad { // not a reused descriptor
			s.conn.handle(s, e.Events)
		}
	}
	l.expire(time.Now())
}

// expire ends the waits that are over, and sees that the loop wakes for the next.
func (l *loop) expire(now time.Time) {
	if !l.resume.IsZero() && !now.Before(l.resume) {
		l.resume = time.Time{}
		_ = l.watchListener(unix.EPOLL_CTL_MOD, unix.EPOLLIN) // a change allocates nothing, so can't fail
	}
	next := l.resume
	for l.timed.Len() > 0 {
		c := l.timed.Front().Value.(*conn)
		if now.Before(c.deadline) {
			if next.IsZero() || c.deadline.Before(next) {
				next = c.deadline
			}
			break
		}
		c.abandon(reasonSlow)
	}
	// Waking early is harmless, so the deadline needn't follow each connection.
	passed := !l.wake.IsZero() && !now.Before(l.wake)
	if passed || !next.IsZero() && (l.wake.IsZero() || next.Before(l.wake)) {
		l.wake = next
		_ = l.poller.SetReadDeadline(next) // fails only once the loop is ending
	}
}

func (l *loop) accept() {
	for range batch {
		fd, peer, err := unix.Accept4(l.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		switch {
		case err == nil:
			l.starving = false
			l.admit(fd, addrPortOf(peer).Addr())
		case errors.Is(err, unix.EAGAIN):
			return
		case !errors.Is(err, unix.ECONNABORTED):
			if !l.starving {
				l.config.Log.Warn("the name check can't accept connections", zap.Error(err))
			}
			l.starving, l.resume = true, time.Now().Add(acceptPause)
			_ = l.watchListener(unix.EPOLL_CTL_MOD, 0)
			return
		}
	}
}

// admit starts on a new connection, or resets it.
func (l *loop) admit(fd int, client netip.Addr) {
	dest, err := l.origin(fd, client.Is6())
	switch {
	case err != nil, dest.Port() == l.addr.Port() && dest == localAddress(fd):
		// It was made to the listener itself, and has nowhere to go.
	case l.policy.Load() == nil, !l.config.Admitted(dest):
		l.report(Conn{Dest: dest, Client: client, Reason: reasonNotAdmitted})
	case !l.makeRoom(&l.conns, 1, nil):
		l.report(Conn{Dest: dest, Client: client, Reason: reasonBusy})
	default:
		startConn(l, fd, client, dest)
		return
	}
	reset(fd)
}

// makeRoom takes n from b for a connection. If need be it drops those that
// have kept the loop waiting longest, so that stalled clients don't shut
// others out. For held bytes, only those that hold some are dropped.
func (l *loop) makeRoom(b *budget, n int, taker *conn) bool {
	e := l.timed.Front()
	for !b.take(n) {
		if e == nil {
			return false
		}
		c := e.Value.(*conn)
		e = e.Next()
		if c != taker && (b == &l.conns || c.up.held != nil || c.down.held != nil) {
			c.abandon(reasonBusy)
		}
	}
	return true
}

// watch asks for an event whenever s becomes readable or writable. For a socket
// that is watched already, it asks for one now if it is either.
func (l *loop) watch(s *socket) error {
	op := unix.EPOLL_CTL_MOD
	if l.sockets[int32(s.fd)] != s {
		op = unix.EPOLL_CTL_ADD
		l.serial++
		s.serial = l.serial
		l.sockets[int32(s.fd)] = s
	}
	const events = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET
	return unix.EpollCtl(l.epoll, op, s.fd, &unix.EpollEvent{Events: events, Fd: int32(s.fd), Pad: s.serial})
}

// scratch returns the buffer that the loop's connections take turns with.
func (l *loop) scratch() []byte {
	if l.window == nil {
		l.window = make([]byte, inspect.MaxHeld)
	}
	return l.window
}

// revoke resets the connections that the policy no longer allows.
func (l *loop) revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.sockets {
		if c := s.conn; s == &c.client && !l.mayContinue(c.dest, c.stream.Names()) {
			c.close(true)
		}
	}
}

func (l *loop) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.sockets {
		s.conn.close(true)
	}
	if l.spare != nil {
		l.closePipe(l.spare)
	}
	unix.Close(l.listener)
	l.poller.Close()
}
