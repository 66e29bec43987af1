package gateway

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/limabean/limabean/firewall/gateway/internal/netstack"
	"github.com/limabean/limabean/firewall/internal/fair"
	"github.com/limabean/limabean/firewall/internal/inspect"
	"github.com/limabean/limabean/firewall/internal/relay"
	"github.com/limabean/limabean/policy"
)

// A stream is one of the guest's TCP connections, from its SYN until the stack
// holds nothing for it.
type stream struct {
	dest   netip.AddrPort
	table  *streamTable
	opened time.Time
	cancel context.CancelFunc
	ended  chan struct{}
	// forwarded says that the guest is the server, though its end is still called client.
	forwarded bool

	// The gateway's mu guards these. Each is nil until that end is connected.
	client *netstack.Conn
	server relay.Conn
}

// newStream returns a stream with the context that ends when it must. Its caller must cancel it.
func newStream(ctx context.Context, dest netip.AddrPort, table *streamTable) (*stream, context.Context) {
	s := &stream{dest: dest, table: table, opened: time.Now(), ended: make(chan struct{})}
	ctx, s.cancel = context.WithCancel(ctx)
	return s, ctx
}

// LastUsed makes a stream a fair.Member. The caller holds the gateway's mu.
func (s *stream) LastUsed() (at time.Time, carried bool) {
	at = s.opened
	if s.client != nil && !s.client.LastUsed().IsZero() {
		at, carried = s.client.LastUsed(), true
	}
	if s.forwarded && (s.client == nil || s.client.Unanswered()) {
		at = at.Add(fair.IdleAfter) // A slow server or caller is still at work.
	}
	return at, carried
}

// screen turns away what the policy refuses before it costs a goroutine. It
// decides nothing else: an allowed SYN is judged again by connect.
func (g *Gateway) screen(dest netip.AddrPort) bool {
	if g.listenerFor(dest) != nil || g.decide(policy.TCP, dest, false).Allowed {
		return true
	}
	own, ok := g.checkOwn(policy.TCP, dest)
	return ok && g.permit(policy.TCP, dest, own)
}

// connect serves a connection from its SYN. The guest's connect succeeds only
// after the server's has.
func (g *Gateway) connect(r *netstack.Request) {
	s, ctx := newStream(g.ctx, r.Dest(), &g.streams)
	defer s.cancel()
	local := g.listenerFor(s.dest)
	var own, ok bool
	if local != nil {
		s.table = &local.streams
	} else if own, ok = g.checkOwn(policy.TCP, s.dest); !ok {
		r.Refuse()
		return
	}
	if !g.admitStream(s, r, own) {
		return
	}
	defer g.removeStream(s)
	// The stream is listed before it is judged, so a new policy can't miss it.
	switch {
	case local != nil:
		if client, err := r.Accept(ctx); err == nil {
			g.setEnds(s, client, nil)
			local.serve(ctx, client)
		}
	case !g.permit(policy.TCP, s.dest, own):
		r.Refuse()
	default:
		g.relayStream(ctx, s, r)
	}
}

// relayStream connects both ends and relays between them.
func (g *Gateway) relayStream(ctx context.Context, s *stream, r *netstack.Request) {
	var server relay.Conn
	// A company's proxy may take a request by name where it refuses a tunnel. So
	// behind one, the relay dials a web server only once it knows that it must.
	if !inspect.WebPort(s.dest.Port()) || g.companyProxy(s.dest) == nil {
		conn, err := g.dialTCP(ctx, s.dest)
		if err != nil {
			passOnFailure(r, err)
			return
		}
		server = relay.TCP(conn)
		g.setEnds(s, nil, server)
	}
	client, err := r.Accept(ctx)
	if err != nil {
		if server != nil {
			server.Reset()
		}
		return
	}
	g.setEnds(s, client, server)
	g.outbound.Serve(context.WithValue(ctx, streamKey{}, s), relay.Request{Client: client, Server: server, From: g.cfg.Guest.Addr(), Dest: s.dest})
	client.Release(ctx)
}

// streamKey finds the stream in the context that the relay gives dialLate.
type streamKey struct{}

// dialLate is the relay's Dial. It is also given the name's other addresses, if the first fails.
func (g *Gateway) dialLate(ctx context.Context, to netip.AddrPort, _ bool) (relay.Conn, error) {
	s := ctx.Value(streamKey{}).(*stream)
	if to != s.dest {
		// The relay's verdict took it for an address that is not the computer's.
		if own, err := g.isOwn(to.Addr()); own || err != nil {
			return nil, errors.ErrUnsupported
		}
	}
	conn, err := g.dialTCP(ctx, to)
	if err != nil {
		return nil, err
	}
	server := relay.TCP(conn)
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.server == nil {
		s.server = server
	}
	return server, nil
}

func (g *Gateway) setEnds(s *stream, client *netstack.Conn, server relay.Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s.client, s.server = client, server
}

// listStreams returns a copy of each stream that leaves the gateway.
func (g *Gateway) listStreams() []stream {
	g.mu.Lock()
	defer g.mu.Unlock()
	list := make([]stream, 0, g.streams.Len())
	for s := range g.streams.All() {
		list = append(list, *s)
	}
	return list
}

// revokeDials ends the pending connections that the policy now refuses. The
// relay has ended the open ones.
func (g *Gateway) revokeDials() {
	for _, s := range g.listStreams() {
		if s.client == nil && !g.decide(policy.TCP, s.dest, g.knownOwn(s.dest.Addr())).Allowed {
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
		if g.stack.Busy() || slices.ContainsFunc(g.listStreams(), delivering) {
			quiet = -1
		}
	}
	for _, s := range g.listStreams() {
		if s.server != nil && !delivering(s) {
			s.server.Close()
		}
	}
}

func delivering(s stream) bool {
	if s.server == nil {
		return s.client != nil && s.client.Undelivered()
	}
	return !s.server.Broken() && (s.client == nil || s.client.Undelivered() || s.server.Unsent() > 0)
}
