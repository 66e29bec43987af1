package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/limabean/limabean/firewall/gateway/internal/netstack"
	"github.com/limabean/limabean/firewall/internal/relay"
	"github.com/limabean/limabean/policy"
)

const (
	// guestTimeout is how long the guest has to answer a SYN.
	guestTimeout = 10 * time.Second
	// acceptPause is the wait after a failed accept, as when no descriptor is free.
	acceptPause = 100 * time.Millisecond
)

// Forward carries the connections of l to a port of the guest, until l is closed
// or ctx ends. Closing l leaves its connections open, and Forward waits for them.
func (g *Gateway) Forward(ctx context.Context, l *net.TCPListener, port uint16) {
	defer context.AfterFunc(ctx, func() { l.Close() })()
	var conns sync.WaitGroup
	defer conns.Wait()
	table := &streamTable{
		limit: func() int { return withinFiles(maxForwarded, forwardedParts) },
		idle:  []time.Duration{briefIdle}, freed: make(chan struct{}, 1),
	}
	for {
		conn, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		caller := relay.TCP(conn)
		s, streamCtx := newStream(ctx, netip.AddrPortFrom(g.cfg.Guest.Addr(), port), table)
		s.forwarded = true
		if !g.awaitRoom(streamCtx, s) {
			caller.Reset()
			return
		}
		conns.Go(func() {
			defer g.removeStream(s)
			defer s.cancel()
			g.forward(streamCtx, s, caller)
		})
	}
}

// awaitRoom adds s to its table, and reports false if ctx ends first.
func (g *Gateway) awaitRoom(ctx context.Context, s *stream) bool {
	for first := true; ctx.Err() == nil; first = false {
		s.opened = time.Now()
		if _, added := g.addStream(s, false); added {
			return true
		}
		if first {
			g.fail(policy.TCP, s.dest, policy.TooManyConnections)
		}
		select {
		case <-s.table.freed:
		case <-time.After(acceptPause): // A stream may have become idle.
		}
	}
	return false
}

func (g *Gateway) forward(ctx context.Context, s *stream, caller relay.Conn) {
	port := s.dest.Port()
	guest, err := g.dialGuest(ctx, port)
	if err != nil {
		caller.Reset()
		return
	}
	g.setEnds(s, guest, caller)
	// The connection was made to the computer's loopback, which every policy allows unchecked.
	g.inbound.Serve(ctx, relay.Request{Client: caller, Server: guest, Dest: netip.AddrPortFrom(loopback, port)})
	guest.Release(ctx)
}

// dialGuest connects to a port of the guest's address or, failing that, of its loopback.
func (g *Gateway) dialGuest(ctx context.Context, port uint16) (*netstack.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	conn, err := g.stack.Dial(ctx, port)
	if err == nil || ctx.Err() != nil {
		return conn, err
	}
	if conn, err = g.stack.Dial(ctx, g.cfg.Forwarder); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, conn.Reset)()
	if err = binary.Write(conn, binary.BigEndian, port); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if err != nil {
		conn.Reset()
		conn.Release(ctx)
		return nil, err
	}
	return conn, nil
}

// Probe returns nil if a TCP port of the guest accepts a connection.
func (g *Gateway) Probe(ctx context.Context, port uint16) error {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	conn, err := g.stack.Dial(ctx, port)
	if err == nil {
		conn.Release(ctx)
	}
	return err
}
