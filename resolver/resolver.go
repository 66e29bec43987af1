package resolver

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/limabean/limabean/policy"
)

// An Admitter lets traffic through to the addresses that names resolve to. It
// hears of every answer that has addresses, cached or not, in every mode. It
// may keep addrs, but not change it.
type Admitter interface {
	// Policy returns the policy that Renew and Admit follow, and is never nil. The
	// Resolver has no copy of its own, so the two can't disagree during a change.
	Policy() *policy.Policy
	// Renew reports whether all of addrs are already admitted for name, and
	// if so renews their lifetimes. It must not wait for the kernel.
	Renew(name policy.Name, addrs []netip.Addr) bool
	// Admit returns once the kernel has addrs. It reports false if the policy
	// has changed and now refuses the name or one of the addresses.
	Admit(name policy.Name, addrs []netip.Addr) (ok bool, err error)
}

// A Lookup is one query and what became of it.
type Lookup struct {
	Name    policy.Name
	Type    uint16
	Client  netip.Addr
	Allowed bool
	Failed  bool // allowed, but answered with an error such as SERVFAIL
	Reason  policy.Reason
	Addrs   []netip.Addr // those admitted; may be kept, but not changed
	// HasRecords says that the reply had records, of whichever type.
	HasRecords bool
	// Private is an address that was left out of the reply for being private.
	Private netip.Addr
}

// A Recorder is told of each lookup exactly once, before the reply is sent.
// Record is called concurrently and must not block.
type Recorder interface {
	Record(Lookup)
}

// Config holds what a Resolver depends on. Admitter and Recorder are required.
type Config struct {
	Admitter Admitter
	Recorder Recorder
	// Control prepares each upstream socket before its first packet.
	Control func(fd uintptr) error
	// IPv4Only gives every AAAA query for an allowed name an empty answer,
	// for a guest that has no IPv6.
	IPv4Only bool
	// Hosts gives names a fixed address, in place of upstream's answer. The
	// policy still decides on both.
	Hosts map[policy.Name]netip.Addr
	// Now is the clock by which cached answers expire.
	Now func() time.Time
	Log *zap.Logger
}

// A Resolver serves DNS on any number of listeners, which share its cache and
// its limits. Its methods may be called concurrently.
type Resolver struct {
	admitter Admitter
	recorder Recorder
	ipv4Only bool
	hosts    map[policy.Name]netip.Addr
	now      func() time.Time
	log      *zap.Logger

	upstream atomic.Pointer[cachedUpstream]
	dialer   *dialer
	conns    connTable

	// Lookups wait for upstream and for the kernel under separate limits, so
	// that a dead upstream can't hold up cached answers.
	fetching, admitting limiter

	lastWarning atomic.Pointer[time.Time]
}

// New returns a Resolver with no upstream.
func New(cfg Config) *Resolver {
	r := &Resolver{admitter: cfg.Admitter, recorder: cfg.Recorder, ipv4Only: cfg.IPv4Only, hosts: cfg.Hosts, now: cfg.Now, log: cfg.Log}
	if r.now == nil {
		r.now = time.Now
	}
	if r.log == nil {
		r.log = zap.NewNop()
	}
	// Under a low limit on open files, TCP clients get an eighth of them, and
	// upstream sockets, of which a slow lookup has about four, a third. The
	// rest of the process can then still open what it needs.
	files := openFileLimit()
	r.conns.max = max(1, min(maxConns, files/8))
	r.fetching.max, r.admitting.max = int32(max(2, min(maxWaiting, files/12))), maxWaiting
	r.dialer = newDialer(cfg.Control)
	r.SetUpstream(&servers{})
	return r
}

// SetUpstream makes u the source of answers, and empties the cache.
func (r *Resolver) SetUpstream(u Upstream) {
	r.upstream.Store(&cachedUpstream{Upstream: u})
}

// SetUpstreams makes DNS servers the source of answers, in order of preference.
// A change empties the cache, since another network may have other answers.
// With no servers, allowed names get SERVFAIL.
func (r *Resolver) SetUpstreams(addrs []netip.AddrPort) {
	if old, ok := r.upstream.Load().Upstream.(*servers); !ok || !slices.Equal(addrs, old.addrs) {
		r.SetUpstream(&servers{addrs: slices.Clone(addrs), dialer: r.dialer})
	}
}

// Close releases the idle upstream sockets. Call it once ServePacket and
// ServeTCP have returned.
func (r *Resolver) Close() {
	r.dialer.close()
}

// warn logs why a lookup failed, at most once a minute: failures come in
// floods, and the Recorder has every one of them.
func (r *Resolver) warn(name policy.Name, err error) {
	now, last := time.Now(), r.lastWarning.Load()
	if last != nil && now.Sub(*last) < time.Minute {
		return
	}
	if r.lastWarning.CompareAndSwap(last, &now) {
		r.log.Warn("lookup failed", zap.String("name", string(name)), zap.Error(err))
	}
}
