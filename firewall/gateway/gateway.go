// Package gateway is the user-space enforcer: a guest's Ethernet frames come in,
// and what the policy allows leaves through ordinary sockets. It needs no
// privileges, and believes nothing that the guest says.
package gateway

import (
	"context"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/firewall/gateway/internal/link"
	"github.com/limabean/limabean/firewall/gateway/internal/netstack"
	"github.com/limabean/limabean/firewall/gateway/internal/proxy"
	"github.com/limabean/limabean/firewall/internal/fair"
	"github.com/limabean/limabean/firewall/internal/ledger"
	"github.com/limabean/limabean/firewall/internal/relay"
	"github.com/limabean/limabean/policy"
)

// Config is what a Gateway needs. Its functions are called concurrently, and must not block.
type Config struct {
	// Guest is the guest's address, with the length of its subnet. Router is its
	// router and DNS server, whose other ports lead to the computer's loopback.
	Guest  netip.Prefix
	Router netip.Addr
	// Forwarder is the guest's port that leads to the servers on its loopback.
	Forwarder uint16
	// StateDir keeps the admitted addresses for a later Gateway with the same Boot.
	StateDir, Boot string
	// RunDir keeps the list of open connections, which a later Gateway resets.
	RunDir string
	// Proxies are the company's, through which TCP leaves the computer.
	Proxies control.Proxies
	// Uptime is a clock that can't be set, and that all processes of a boot share.
	Uptime func() time.Duration
	// Refused is told of each refusal before the guest is.
	Refused func(policy.Refusal)
	// Failed is told of each allowed flow that waits, gives way or fails for a cause on the computer.
	Failed func(policy.Refusal)
	// Advice returns the text of a 403 that follows its first line.
	Advice func(policy.Refusal) string
	// Learned is told of each connection that passes because the policy is learning.
	Learned func(policy.Connection)
	// Proxy is for the HTTP proxy, which serves the read hosts and the secrets' hosts.
	Proxy ProxyConfig
}

// A Gateway is safe for concurrent use. Enforce must be called before a link is served.
type Gateway struct {
	cfg      Config
	stack    *netstack.Stack
	ledger   *ledger.Ledger
	outbound *relay.Relay
	inbound  *relay.Relay
	proxy    *proxy.Proxy
	queries  *queryConn
	sockets  sockets
	journal  *os.File
	foreign  atomic.Pointer[foreignAddr] // the last that isOwn found

	ctx     context.Context // ends on Close
	cancel  context.CancelFunc
	serving sync.WaitGroup // the goroutines of the flows

	// mu guards what follows. The ledger and the relay call functions that take
	// it, so neither is called while it is held.
	mu              sync.Mutex
	streams         streamTable
	datagramsByDest fair.Table[netip.AddrPort, *datagramFlow]
	datagrams       map[datagramKey]*datagramFlow
	peers           map[netip.Addr]*peer
	listeners       map[netip.AddrPort]*listener
}

// New returns a Gateway with no policy and no link.
func New(cfg Config) (*Gateway, error) {
	g := &Gateway{
		cfg: cfg, sockets: sockets{all: map[*net.TCPConn]struct{}{}}, datagrams: map[datagramKey]*datagramFlow{},
		peers: map[netip.Addr]*peer{}, listeners: map[netip.AddrPort]*listener{},
		streams: streamTable{limit: func() int { return withinFiles(maxStreams, streamParts) }, idle: []time.Duration{fair.IdleAfter}},
	}
	err := os.MkdirAll(cfg.RunDir, 0o700)
	if err != nil {
		return nil, err
	}
	if g.proxy, err = g.newProxy(); err != nil {
		return nil, err
	}
	if g.journal, err = os.OpenFile(filepath.Join(cfg.RunDir, "connections"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	g.stack, err = netstack.New(netstack.Config{
		Guest: cfg.Guest, Router: cfg.Router, Screen: g.screen, Connect: g.connect, Datagram: g.datagram,
		Ping: g.ping, Unsupported: g.unsupported, Journal: g.journal, MaxPending: 2 * maxStreams,
		Slowed: func(dest netip.AddrPort) { g.fail(policy.TCP, dest, policy.Slowed) },
	})
	if err != nil {
		g.journal.Close()
		return nil, err
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.queries = newQueryConn(g)
	g.ledger = ledger.Open(ledger.Config{Path: filepath.Join(cfg.StateDir, "addresses"), Boot: cfg.Boot, Uptime: cfg.Uptime, InUse: g.inUse})
	outbound := relay.Config{Flow: g.openFlow, Refused: cfg.Refused, Advice: cfg.Advice, Dial: g.dialLate, Ledger: g.ledger, Intercept: g.intercept}
	if cfg.Proxy.Secrets != nil {
		outbound.Intercepts = g.proxy.HasSecret
	}
	g.outbound = relay.New(outbound)
	g.inbound = relay.New(relay.Config{Flow: func(netip.AddrPort) (*policy.Policy, policy.Flow) { return g.Policy(), policy.Flow{} }})
	g.serving.Go(g.followNetwork)
	return g, nil
}

// ServeStream carries the frames of a stream that has each one's length before
// it, as QEMU's has. It returns when ctx ends or the stream does, and closes it.
// The file must be in non-blocking mode, and only one link may be served at a time.
func (g *Gateway) ServeStream(ctx context.Context, f *os.File, mtu int) error {
	return g.stack.Serve(ctx, link.NewStream(f, mtu))
}

// ServePackets is ServeStream for a datagram socket.
func (g *Gateway) ServePackets(ctx context.Context, f *os.File, mtu int) error {
	return g.stack.Serve(ctx, link.NewPackets(f, mtu))
}

// ServeTap is ServeStream for a tap device with IFF_NO_PI and IFF_VNET_HDR.
func (g *Gateway) ServeTap(ctx context.Context, f *os.File, mtu int) error {
	return g.stack.Serve(ctx, link.NewTap(f, mtu))
}

// GuestMAC returns the Ethernet address that has the guest's IP address, or nil.
func (g *Gateway) GuestMAC() net.HardwareAddr { return g.stack.GuestMAC() }

// Enforce puts a policy in force. Before it returns, it cuts what the policy refuses.
func (g *Gateway) Enforce(p *policy.Policy) {
	g.ledger.Review(p)
	g.inbound.Review()
	g.outbound.Review()
	g.revokeDials()
	g.revokeDatagrams()
	g.ledger.Save()
}

// Policy returns the policy in force, or nil before the first.
func (g *Gateway) Policy() *policy.Policy { return g.ledger.Policy() }

// Admit opens the addresses of an answer, unless the policy refuses the name or one of them.
func (g *Gateway) Admit(name policy.Name, addrs []netip.Addr) (ok bool, err error) {
	return g.ledger.Admit(name, addrs)
}

// Renew extends the lifetimes of addresses that are already admitted for name.
// If it reports false, call Admit.
func (g *Gateway) Renew(name policy.Name, addrs []netip.Addr) bool {
	return g.ledger.Renew(name, addrs)
}

// Sweep removes the addresses whose lifetime has ended and that no connection uses.
func (g *Gateway) Sweep() {
	_ = g.ledger.Sweep() // Only copying to a kernel can fail.
}

// Status is a Gateway's state.
type Status struct {
	Policy    *policy.Policy
	Addresses int
	// Unsaved is why a restart would lose addresses.
	Unsaved error
}

// Status never waits for the network.
func (g *Gateway) Status() Status {
	return Status{g.Policy(), g.ledger.Len(), g.ledger.Unsaved()}
}

// Responsive reports false if the link's reader is still at the frames that it had
// at the last call. It doesn't return while a lock that every flow needs is held.
func (g *Gateway) Responsive() bool {
	g.listenerFor(netip.AddrPort{})
	return !g.stack.Stuck()
}

// Close resets every connection. No link may still be served.
func (g *Gateway) Close() error {
	g.mu.Lock()
	g.cancel() // Flows start under mu, so none starts after this.
	g.mu.Unlock()
	g.serving.Wait()
	g.stack.Close()
	g.journal.Close()
	return g.ledger.Close()
}
