package gateway

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/limabean/limabean/firewall/gateway/internal/netstack"
	"github.com/limabean/limabean/firewall/internal/relay"
	"github.com/limabean/limabean/policy"
)

const (
	// maxStreams bounds the guest's TCP connections, pending ones included. One
	// that is stalled in both directions takes about 45 KiB beside the shared budgets.
	maxStreams = 1024
	// maxDials bounds the pending connections to one address and port, so that
	// a server that doesn't answer can't hold up the others.
	maxDials = 256
)

// A stream is one of the guest's TCP connections, from its SYN until the stack
// holds nothing for it.
type stream struct {
	dest   netip.AddrPort
	cancel context.CancelFunc

	// The gateway's mu guards these. Each is nil until that end is connected.
	client *netstack.Conn
	server relay.Conn
}

// screen turns away what the policy refuses before it costs a goroutine. It
// decides nothing else: an allowed SYN is judged again by connect.
func (g *Gateway) screen(dest netip.AddrPort) bool {
	return g.listenerFor(dest) != nil || g.decide(policy.TCP, dest, false).Allowed || g.permit(policy.TCP, dest, g.isOwn(dest.Addr()))
}

// connect serves a connection from its SYN. The guest's connect succeeds only
// after the server's has.
func (g *Gateway) connect(r *netstack.Request) {
	ctx, cancel := context.WithCancel(g.ctx)
	defer cancel()
	s := &stream{dest: r.Dest(), cancel: cancel}
	local := g.listenerFor(s.dest)
	own := local == nil && g.isOwn(s.dest.Addr())
	if !g.addStream(s, own) {
		g.refuse(policy.TCP, s.dest, "", policy.Verdict{Reason: policy.TooManyConnections})
		r.Refuse()
		return
	}
	defer g.removeStream(s)
	// The stream is listed before it is judged, so a new policy can't miss it.
	switch {
	case local != nil:
		local.serve(ctx, r)
	case !g.permit(policy.TCP, s.dest, own):
		r.Refuse()
	case !g.countDial(s.dest, 1):
		r.Drop()
	default:
		g.relayStream(ctx, s, r)
	}
}

// relayStream connects both ends and relays between them. The dial is already counted.
func (g *Gateway) relayStream(ctx context.Context, s *stream, r *netstack.Request) {
	conn, err := g.dialTCP(ctx, s.dest)
	if err != nil {
		g.countDial(s.dest, -1)
		r.Refuse()
		return
	}
	server := relay.TCP(conn)
	g.setEnds(s, nil, server)
	client, err := r.Accept(ctx)
	g.countDial(s.dest, -1)
	if err != nil {
		server.Reset()
		return
	}
	g.setEnds(s, client, server)
	g.outbound.Serve(ctx, relay.Request{Client: client, Server: server, From: g.cfg.Guest.Addr(), Dest: s.dest})
	client.Release(ctx)
}

// addStream reports whether there was room.
func (g *Gateway) addStream(s *stream, own bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.streams) >= maxStreams || g.ctx.Err() != nil {
		return false
	}
	g.streams[s] = struct{}{}
	g.addPeer(s.dest.Addr(), own)
	g.serving.Add(1)
	return true
}

func (g *Gateway) removeStream(s *stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.streams, s)
	g.removePeer(s.dest.Addr())
	g.serving.Done()
}

func (g *Gateway) setEnds(s *stream, client *netstack.Conn, server relay.Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s.client, s.server = client, server
}

// countDial adds delta to the pending connections to dest, unless that would exceed maxDials.
func (g *Gateway) countDial(dest netip.AddrPort, delta int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch n := g.dialling[dest] + delta; {
	case n > maxDials:
		return false
	case n == 0:
		delete(g.dialling, dest)
	default:
		g.dialling[dest] = n
	}
	return true
}

// listStreams returns a copy of each stream.
func (g *Gateway) listStreams() []stream {
	g.mu.Lock()
	defer g.mu.Unlock()
	list := make([]stream, 0, len(g.streams))
	for s := range g.streams {
		list = append(list, *s)
	}
	return list
}

// revokeDials ends the pending connections that the policy now refuses. The
// relay has ended the open ones.
func (g *Gateway) revokeDials() {
	for _, s := range g.listStreams() {
		if s.client == nil && g.listenerFor(s.dest) == nil && !g.policy.Load().Decide(g.openFlow(s.dest)).Allowed {
			s.cancel()
		}
	}
}

// Drain is for a guest that has ended. It waits until the servers have all that
// the guest sent, or ctx ends, and then closes their connections without a reset.
func (g *Gateway) Drain(ctx context.Context) {
	// One look could miss bytes that are between two queues.
	for quiet := 0; quiet < 2 && ctx.Err() == nil; quiet++ {
		time.Sleep(time.Millisecond)
		if g.stack.Busy() || slices.ContainsFunc(g.listStreams(), stream.delivering) {
			quiet = -1
		}
	}
	for _, s := range g.listStreams() {
		if s.server != nil && !s.delivering() {
			s.server.Close()
		}
	}
}

func (s stream) delivering() bool {
	return s.server != nil && !s.server.Broken() && (s.client == nil || s.client.Undelivered() || s.server.Unsent() > 0)
}
