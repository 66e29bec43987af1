// Package relay carries TCP connections between clients and servers, so that an
// address admitted for one name can't be used to reach another site on it.
//
// Package inspect says which bytes may pass, and Policy.Decide which names and
// addresses. A connection has one goroutine for each direction, and holds a
// buffer only while it has bytes to move.
package relay

import (
	"container/list"
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limabean/limabean/firewall/internal/fair"
	"github.com/limabean/limabean/firewall/internal/inspect"
	"github.com/limabean/limabean/policy"
)

// Config is what a Relay needs of its enforcer. The functions are called
// concurrently. All but Intercept must neither block nor call the Relay.
type Config struct {
	// Flow returns the policy in force, or nil, and what the enforcer knows of a
	// destination under it. The relay adds the address, port and name for Policy.Decide.
	Flow func(dest netip.AddrPort) (*policy.Policy, policy.Flow)
	// Refused, if set, is told of each refusal before the client is.
	Refused func(policy.Refusal)
	// Advice, if set, returns the text of a 403 that follows its first line.
	Advice func(policy.Refusal) string
	// MaxConns, if set, replaces the default limit.
	MaxConns int

	// Dial connects to a server, for a Request that has none. If ready is set,
	// the client's first bytes will be written at once.
	Dial func(ctx context.Context, to netip.AddrPort, ready bool) (Conn, error)
	// Ledger, if set, gives other addresses to dial when a destination fails, and
	// the name to report for ssh.
	Ledger Ledger

	// Intercepts, if set, picks names whose connections go to Intercept, as do
	// those that the policy only lets the guest read. Such a name must be the first that its connection uses.
	Intercepts func(policy.Name) bool
	// Intercept serves a connection in the relay's place. Both ends are closed
	// when it returns. If the policy cuts them before that, ctx ends too.
	Intercept func(ctx context.Context, t Takeover)
}

// A Ledger knows which lookups gave which addresses.
type Ledger interface {
	Names(netip.Addr) []policy.Name
	Addrs(policy.Name) []netip.Addr
}

// A Request is a connection to relay.
type Request struct {
	Client Conn
	From   netip.Addr
	Dest   netip.AddrPort
	// Server is the connection to Dest. If it is nil, the relay calls Config.Dial,
	// and on a web port it waits for the client's first name before it does.
	Server Conn
}

// A Relay checks and carries connections. It refuses all of them until there is
// a policy.
type Relay struct {
	config     Config
	timeout    time.Duration
	maxPending int
	fallbacks  atomic.Int32 // dials under way beside a session's first

	mu        sync.Mutex // guards what follows, and is taken after a session's own
	sessions  fair.Table[route, *session]
	perClient map[netip.Addr]int // how many of sessions each has
	waiting   list.List          // of the sessions that have a timeout running, oldest first
	pending   int
}

// New returns a Relay with no connections.
func New(config Config) *Relay {
	if config.MaxConns == 0 {
		config.MaxConns = MaxConns
	}
	return &Relay{config: config, timeout: timeout, maxPending: maxPending, perClient: map[netip.Addr]int{}}
}

// Serve relays one connection until it ends, and closes both of its ends. When
// ctx ends, it resets them.
func (r *Relay) Serve(ctx context.Context, req Request) {
	s := &session{Request: req, relay: r, peer: req.Dest, opened: time.Now(), named: make(chan policy.Name, 1)}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	s.changed.L = &s.mu
	s.up.src, s.up.dst, s.down.dst = req.Client, req.Server, req.Client
	if reason := s.open(); reason != "" {
		s.report(&inspect.Refusal{Reason: reason})
		s.reset()
		return
	}
	defer context.AfterFunc(ctx, s.reset)()
	s.run()
}

// Review follows a change of policy. Before it returns, it resets the connections
// whose address or names are no longer allowed, and the unchecked ones that would
// now be checked.
func (r *Relay) Review() {
	r.mu.Lock()
	sessions := slices.Collect(r.sessions.All())
	r.mu.Unlock()
	for _, s := range sessions {
		if !s.stillAllowed() {
			s.reset()
		}
	}
}

// decide gives the verdict on a connection to dest or, unless u is zero, on
// something that it is used for.
func (r *Relay) decide(dest netip.AddrPort, u inspect.Use) policy.Decision {
	p, f := r.config.Flow(dest)
	if p == nil {
		return policy.Decision{}
	}
	f.Addr, f.Port = dest.Addr(), dest.Port()
	if u.Port == 0 || u.Port == f.Port {
		f.Name, f.Nameless = u.Name, u.SSH
		return p.Decide(f)
	}
	// The server is a proxy, which will look the name up and connect to u.Port.
	if d := p.Decide(f); !d.Inspect {
		return d
	}
	d := p.Decide(policy.Flow{Name: u.Name, Port: u.Port, Nameless: u.SSH, CheckNames: true})
	if d.Reason == policy.Loopback { // That would be the proxy's, and not the client's own.
		return policy.Decision{Verdict: policy.Verdict{Reason: policy.NotListed}}
	}
	return d
}
