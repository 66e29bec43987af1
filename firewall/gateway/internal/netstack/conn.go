package netstack

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

// KeepAlive is how long a connection is idle before its peer is probed.
const KeepAlive = time.Minute

// A Conn is a TCP connection with the guest. Its owner must call Release.
type Conn struct {
	*gonet.TCPConn
	ep     *endpoint
	events waiter.Queue

	readEntry waiter.Entry
	readable  chan struct{}
	closed    chan struct{}
	closing   sync.Once
}

func (c *Conn) init(ep tcpip.Endpoint) {
	c.ep.open(ep.(*tcp.Endpoint))
	c.closed = make(chan struct{})
	c.TCPConn = gonet.NewTCPConn(&c.events, c.ep)
	c.readEntry, c.readable = waiter.NewChannelEntry(waiter.ReadableEvents | waiter.EventHUp)
	c.events.EventRegister(&c.readEntry)
	_ = ep.SetSockOpt(new(tcpip.KeepaliveIdleOption(KeepAlive))) // TCP always has this option.
	ep.SocketOptions().SetKeepAlive(true)
}

// Read reads, and notes for Undelivered whether it got anything.
func (c *Conn) Read(b []byte) (int, error) {
	c.ep.holding.Store(c.ep.unread() > 0)
	n, err := c.TCPConn.Read(b)
	c.ep.holding.Store(n > 0)
	return n, err
}

// WaitRead blocks until Read would not.
func (c *Conn) WaitRead() error {
	for c.ep.Readiness(waiter.ReadableEvents) == 0 {
		c.ep.holding.Store(false)
		select {
		case <-c.readable:
		case <-c.closed:
			return net.ErrClosed
		}
	}
	return nil
}

// Fill waits for room, and reads some of the next n bytes of src straight into the
// send buffer. It ignores the write deadline. src must not end within those bytes.
func (c *Conn) Fill(src io.Reader, n int) (int, error) {
	// The stack would split a longer write, and send its tail as a tiny segment.
	p := &payload{src, min(n, int(c.ep.stack.GSOMaxSize())-header.TCPTotalHeaderMaximumSize-1)}
	var written int64
	var err tcpip.Error
	c.await(waiter.WritableEvents|waiter.EventHUp|waiter.EventErr, func() bool {
		written, err = c.ep.Write(p, tcpip.WriteOptions{})
		_, full := err.(*tcpip.ErrWouldBlock)
		return !full
	})
	return int(written), goError(err)
}

// A payload is a tcpip.Payloader.
type payload struct {
	io.Reader
	size int
}

func (p *payload) Len() int { return p.size }

// LastUsed returns when a byte was last read or written, or the zero time if none was.
func (c *Conn) LastUsed() time.Time {
	if since := c.ep.used.Load(); since > 0 {
		return c.ep.stack.started.Add(time.Duration(since))
	}
	return time.Time{}
}

// Unanswered reports whether the last bytes went to the guest, or its answer has yet to be passed on.
func (c *Conn) Unanswered() bool { return c.ep.unanswered.Load() || c.ep.holding.Load() }

// Undelivered reports whether the guest has sent bytes that are unread, or whose
// reader has not yet come back for more.
func (c *Conn) Undelivered() bool { return c.ep.unread() > 0 || c.ep.holding.Load() }

// Unsent returns 1 if the guest has yet to acknowledge a written byte, and otherwise 0.
func (c *Conn) Unsent() int {
	if c.ep.sendQueueEmpty() {
		return 0
	}
	return 1
}

// Broken reports whether the connection has ended in both directions.
func (c *Conn) Broken() bool {
	state := c.ep.EndpointState()
	return state == tcp.StateClose || state == tcp.StateError || state == tcp.StateTimeWait
}

// Close closes the connection after what has been written.
func (c *Conn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return c.TCPConn.Close()
}

// Reset closes the connection with a TCP reset.
func (c *Conn) Reset() {
	c.closing.Do(func() { close(c.closed) })
	c.ep.Abort()
	c.ep.Close()
}

// AwaitClose returns once Close or Reset has been called, or ctx has ended.
func (c *Conn) AwaitClose(ctx context.Context) {
	select {
	case <-c.closed:
	case <-ctx.Done():
	}
}

// Release closes the connection and waits until the stack holds nothing for it,
// so that a caller who counts connections bounds their memory. A guest that is
// slow to take the last bytes makes it wait, until ctx ends and resets it.
func (c *Conn) Release(ctx context.Context) {
	defer context.AfterFunc(ctx, c.Reset)()
	c.Close()
	c.await(waiter.EventHUp|waiter.EventErr, c.Broken)
	c.ep.release()
}

// awaitConnected waits for the handshake of a connection to the guest.
func (c *Conn) awaitConnected(ep tcpip.Endpoint) tcpip.Error {
	c.await(waiter.WritableEvents|waiter.EventHUp|waiter.EventErr, func() bool { return ep.Readiness(waiter.WritableEvents) != 0 })
	return ep.LastError()
}

func (c *Conn) await(events waiter.EventMask, done func() bool) {
	if done() {
		return
	}
	entry, changed := waiter.NewChannelEntry(events)
	c.events.EventRegister(&entry)
	defer c.events.EventUnregister(&entry)
	for !done() {
		<-changed
	}
}
