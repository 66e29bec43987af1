package resolver

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	// maxConns bounds the TCP connections of all listeners together.
	maxConns = 256
	// maxPipelined bounds the lookups that one connection has waiting.
	maxPipelined = 8
	// idleTimeout is the time a client has to send a whole query, or to take
	// a reply (RFC 7766 section 6.2.3).
	idleTimeout = 10 * time.Second
	// acceptPause is the wait after a failed accept, such as for lack of files.
	acceptPause = 50 * time.Millisecond
)

// ServeTCP answers queries on l's connections until ctx ends, when it returns
// nil, or l is closed. Either way it closes them all and waits for its lookups.
func (r *Resolver) ServeTCP(ctx context.Context, l net.Listener) error {
	defer l.Close()
	var conns sync.WaitGroup
	defer conns.Wait()
	serving, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(serving, func() { _ = l.Close() })

	for failing := false; ; {
		conn, err := l.Accept()
		switch {
		case err == nil:
			c := &tcpConn{resolver: r, conn: conn, waiting: make(chan struct{}, maxPipelined)}
			r.conns.add(c)
			conns.Go(func() { c.serve(serving) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("serving DNS on %v: %w", l.Addr(), err)
		default:
			if !failing {
				r.log.Warn("can't accept a DNS connection", zap.Error(err))
			}
			time.Sleep(acceptPause)
		}
		failing = err != nil
	}
}

// A tcpConn is one client's connection. Its queries are answered as they are
// ready, not in order (RFC 7766 section 6.2.1.1).
type tcpConn struct {
	resolver *Resolver
	conn     net.Conn
	waiting  chan struct{} // a token for each lookup not yet replied to
	writing  sync.Mutex
	entry    *list.Element // guarded by the connTable
}

func (c *tcpConn) serve(ctx context.Context) {
	defer c.resolver.conns.remove(c)
	defer context.AfterFunc(ctx, func() { _ = c.conn.Close() })()
	// A client that has closed its half still gets its replies.
	var lookups sync.WaitGroup
	defer lookups.Wait()

	client := clientOf(c.conn.RemoteAddr())
	for {
		packet, err := c.read()
		req := request{client: client, tcp: true}
		if err != nil || !req.read(packet) {
			return
		}
		c.waiting <- struct{}{}
		c.resolver.conns.touch(c)
		if a, waiting := c.resolver.begin(&req, c.resolver.now()); waiting == nil {
			c.reply(&req, a)
		} else {
			lookups.Go(func() { c.reply(&waiting.request, c.resolver.finish(ctx, waiting)) })
		}
	}
}

// read returns the next message, cut to maxUDPSize as a datagram would be.
func (c *tcpConn) read() ([]byte, error) {
	if err := c.conn.SetReadDeadline(time.Now().Add(idleTimeout)); err != nil {
		return nil, err
	}
	var prefix [2]byte
	if _, err := io.ReadFull(c.conn, prefix[:]); err != nil {
		return nil, err
	}
	size := int(be.Uint16(prefix[:]))
	packet := make([]byte, min(size, maxUDPSize))
	if _, err := io.ReadFull(c.conn, packet); err != nil {
		return nil, err
	}
	_, err := io.CopyN(io.Discard, c.conn, int64(size-len(packet)))
	return packet, err
}

// reply sends a and gives back the lookup's token. It closes a connection that
// doesn't take it.
func (c *tcpConn) reply(req *request, a Answer) {
	defer func() { <-c.waiting }()
	c.writing.Lock()
	defer c.writing.Unlock()
	packet := req.appendReply(make([]byte, 2, 512), a)
	be.PutUint16(packet, uint16(len(packet)-2))
	err := c.conn.SetWriteDeadline(time.Now().Add(idleTimeout))
	if err == nil {
		_, err = c.conn.Write(packet)
	}
	if err != nil {
		_ = c.conn.Close()
	}
}

// A connTable holds the open connections, the longest idle first. When it is
// full a newcomer takes another's place, so idle clients can't lock others out.
type connTable struct {
	max   int
	mu    sync.Mutex
	conns list.List
}

func (t *connTable) add(c *tcpConn) {
	t.mu.Lock()
	var evicted *tcpConn
	if t.conns.Len() == t.max {
		evicted = t.conns.Remove(t.idlest()).(*tcpConn)
	}
	c.entry = t.conns.PushBack(c)
	t.mu.Unlock()
	if evicted != nil {
		_ = evicted.conn.Close()
	}
}

// idlest prefers a connection that is owed no reply. It needs t.mu held.
func (t *connTable) idlest() *list.Element {
	for e := t.conns.Front(); e != nil; e = e.Next() {
		if len(e.Value.(*tcpConn).waiting) == 0 {
			return e
		}
	}
	return t.conns.Front()
}

func (t *connTable) touch(c *tcpConn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conns.MoveToBack(c.entry)
}

// remove closes c, which may already have been evicted.
func (t *connTable) remove(c *tcpConn) {
	t.mu.Lock()
	t.conns.Remove(c.entry)
	t.mu.Unlock()
	_ = c.conn.Close()
}
