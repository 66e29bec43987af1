//go:build linux

package namecheck

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy"
)

// Limits, shared by all listeners.
const (
	maxConns  = 8192
	maxHeld   = 4 << 20          // bytes of unfinished hellos and heads
	maxPipes  = 32               // when all are in use, bytes are copied instead
	pipeSize  = 1 << 20          // the most that Linux gives without privilege
	patience  = 30 * time.Second // for a hello or head, a dial, or a refusal to be read
	keepAlive = 60               // idle seconds before a peer is probed
)

// Reasons for a refusal that don't come from a connection's bytes.
const (
	reasonNotAdmitted policy.Reason = "not admitted"
	reasonBusy        policy.Reason = "too many connections"
	reasonSlow        policy.Reason = "no server name in time"
)

// Conn describes a refused connection.
type Conn struct {
	Name   policy.Name // "" unless the policy refused a name
	Dest   netip.AddrPort
	Client netip.Addr
	Reason policy.Reason
}

// Config is what a Checker needs of the service. Its functions are called
// concurrently, also from SetPolicy, and must neither block nor call the Checker.
type Config struct {
	// Admitted reports whether the firewall has admitted a destination. No
	// other is ever dialled.
	Admitted func(netip.AddrPort) bool
	// Control, if set, prepares each outgoing socket before it connects.
	Control func(fd uintptr) error
	// Refused, if set, is told of each refusal before the client is.
	Refused func(Conn)
	// VM, if set, gives the VM's name for the command in a 403. With
	// none, a 403 gives the flag for `limabean run`.
	VM  func() string
	Log *zap.Logger
}

// A Checker checks and relays connections. It refuses all of them until it has
// a policy.
type Checker struct {
	config   Config
	policy   atomic.Pointer[policy.Policy]
	origin   func(fd int, v6 bool) (netip.AddrPort, error)
	patience time.Duration

	conns, held, pipes budget

	mu    sync.Mutex // guards loops; taken before a loop's own
	loops map[*loop]struct{}
}

// New returns a Checker with no listeners.
func New(config Config) *Checker {
	if config.Log == nil {
		config.Log = zap.NewNop()
	}
	c := &Checker{config: config, origin: originalDestination, patience: patience, loops: map[*loop]struct{}{}}
	c.conns.limit, c.held.limit, c.pipes.limit = maxConns, maxHeld, maxPipes
	// A connection takes two descriptors. Half are left for the rest of the service.
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		c.conns.limit = int64(min(maxConns, files.Cur/4))
	}
	return c
}

// Serve relays the connections that are redirected to ln, which it takes over
// and closes. When ctx ends, it resets them and returns nil. ln must be plain
// TCP: see [net.ListenConfig.SetMultipathTCP].
func (c *Checker) Serve(ctx context.Context, ln *net.TCPListener) error {
	l, err := newLoop(c, ln)
	if err != nil {
		return fmt.Errorf("name check on %s: %w", ln.Addr(), err)
	}
	c.mu.Lock()
	c.loops[l] = struct{}{}
	c.mu.Unlock()

	err = l.run(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.loops, l)
	l.close()
	if err != nil {
		return fmt.Errorf("name check on %s: %w", ln.Addr(), err)
	}
	return nil
}

// SetPolicy puts p in force. Before it returns, it resets the connections whose
// address or checked names are no longer allowed, so Admitted must already
// follow p. Names count only while p is a locked allowlist.
func (c *Checker) SetPolicy(p *policy.Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.policy.Store(p)
	for l := range c.loops {
		l.revoke()
	}
}

// judge gives the verdict on a name that a client used at an address.
func (c *Checker) judge(addr netip.Addr, name policy.Name, port uint16) policy.Verdict {
	p := c.policy.Load()
	if !p.Checked() {
		return policy.Verdict{Allowed: true}
	}
	if v := p.Address(addr, port); v.Rule != nil {
		return v
	}
	return p.Connect(name, port)
}

// mayContinue reports whether an open connection is still allowed.
func (c *Checker) mayContinue(dest netip.AddrPort, names []policy.Name) bool {
	p := c.policy.Load()
	if p.Mode() != policy.Allowlist {
		return true
	}
	if v := p.Address(dest.Addr(), dest.Port()); v.Rule != nil {
		return v.Allowed
	}
	for _, name := range names {
		if !c.judge(dest.Addr(), name, dest.Port()).Allowed {
			return false
		}
	}
	return c.config.Admitted(dest)
}

func (c *Checker) report(refused Conn) {
	if c.config.Refused != nil {
		c.config.Refused(refused)
	}
}

// A budget counts something that all loops draw on.
type budget struct {
	limit int64
	used  atomic.Int64
}

func (b *budget) take(n int) bool {
	if b.used.Add(int64(n)) > b.limit {
		b.give(n)
		return false
	}
	return true
}

func (b *budget) give(n int) { b.used.Add(-int64(n)) }
