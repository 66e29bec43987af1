package gateway

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/limabean/limabean/firewall/gateway/internal/netstack"
)

// A listener takes the guest's connections to a service inside the gateway.
type listener struct {
	addr    netip.AddrPort
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
	streams streamTable
}

// Listen returns the guest's TCP connections to addr, which no longer leave the
// gateway in any mode. Without an IP address, it takes that port of every one.
func (g *Gateway) Listen(addr netip.AddrPort) net.Listener {
	l := &listener{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
	// A newcomer never waits. Trying the idle ones first spares another that has only just come.
	l.streams = streamTable{limit: func() int { return maxLocalStreams }, idle: []time.Duration{briefIdle, 0}}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listeners[addr] = l
	return l
}

func (g *Gateway) listenerFor(dest netip.AddrPort) *listener {
	g.mu.Lock()
	defer g.mu.Unlock()
	if l := g.listeners[dest]; l != nil {
		return l
	}
	return g.listeners[netip.AddrPortFrom(netip.Addr{}, dest.Port())]
}

// serve hands a connection to Accept, and returns once it has been closed.
func (l *listener) serve(ctx context.Context, conn *netstack.Conn) {
	defer conn.Release(ctx)
	select {
	case l.conns <- conn:
		conn.AwaitClose(ctx)
	case <-l.closed:
		conn.Reset()
	case <-ctx.Done():
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }
