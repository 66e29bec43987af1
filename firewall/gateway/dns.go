package gateway

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	dnsPort = 53
	// maxQuery is more than the resolver reads of a datagram.
	maxQuery = 4096
	// maxQueries is how many may wait for the resolver before the link does.
	maxQueries = 256
)

// DNS returns the guest's queries over UDP and TCP, whichever server they were
// sent to. They must be read for as long as a link is served.
func (g *Gateway) DNS() (net.PacketConn, net.Listener) {
	return g.queries, g.Listen(netip.AddrPortFrom(netip.Addr{}, dnsPort))
}

// A queryConn is the net.PacketConn of the guest's datagrams to port 53.
type queryConn struct {
	gateway *Gateway
	queries chan query
	closed  chan struct{}
	closing sync.Once
}

type query struct {
	from    queryAddr
	payload []byte
}

// A queryAddr is a client, with the server that it expects the reply from.
type queryAddr struct{ client, server netip.AddrPort }

func (a queryAddr) AddrPort() netip.AddrPort { return a.client }
func (a queryAddr) Network() string          { return "udp" }
func (a queryAddr) String() string           { return a.client.String() }

func newQueryConn(g *Gateway) *queryConn {
	return &queryConn{gateway: g, queries: make(chan query, maxQueries), closed: make(chan struct{})}
}

// put waits for room rather than drop the query. The resolver's loop never waits
// for an upstream, so a flood slows the link down and loses no other lookup.
func (c *queryConn) put(server netip.AddrPort, port uint16, payload []byte) {
	if len(payload) > maxQuery {
		return
	}
	select {
	case c.queries <- query{queryAddr{netip.AddrPortFrom(c.gateway.cfg.Guest.Addr(), port), server}, payload}:
	case <-c.closed:
	}
}

func (c *queryConn) ReadFrom(b []byte) (int, net.Addr, error) {
	select {
	case q := <-c.queries:
		return copy(b, q.payload), q.from, nil
	case <-c.closed:
		return 0, nil, net.ErrClosed
	}
}

// WriteTo takes an address that ReadFrom returned.
func (c *queryConn) WriteTo(b []byte, to net.Addr) (int, error) {
	addr, ok := to.(queryAddr)
	if !ok {
		return 0, net.InvalidAddrError(to.String())
	}
	c.gateway.stack.SendUDP(addr.server, addr.client.Port(), b)
	return len(b), nil
}

func (c *queryConn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return nil
}

func (c *queryConn) LocalAddr() net.Addr {
	return net.UDPAddrFromAddrPort(netip.AddrPortFrom(c.gateway.cfg.Router, dnsPort))
}

func (c *queryConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (c *queryConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (c *queryConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
