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
	for slots := make(chan struct{}, withinFiles(maxForwarded, forwardedParts)); ; {
		if len(slots) == cap(slots) {
			g.fail(policy.TCP, netip.AddrPortFrom(g.cfg.Guest.Addr(), port), policy.TooManyConnections)
		}
		slots <- struct{}{}
		conn, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			<-slots
			time.Sleep(acceptPause)
			continue
		}
		conns.Go(func() {
			g.forward(ctx, relay.TCP(conn), port)
			<-slots
		})
	}
}

func (g *Gateway) forward(ctx context.Context, caller relay.Conn, port uint16) {
	guest, err := g.dialGuest(ctx, port)
	if err != nil {
		caller.Reset()
		return
	}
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
