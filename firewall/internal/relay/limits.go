package relay

import (
	"net/netip"
	"time"

	"github.com/limabean/limabean/firewall/internal/fair"
	"github.com/limabean/limabean/firewall/internal/inspect"
	"github.com/limabean/limabean/policy"
)

// MaxConns is the default limit on connections.
const MaxConns = 8192

const (
	maxHeld = 4 << 20          // bytes of unfinished hellos and heads, in all
	timeout = 30 * time.Second // for a hello or head, a dial, or the last bytes to be read
	ticks   = 3                // how often in that time a link is looked at
)

// A route is a client with a destination. The links of each are a group, for fairness.
type route struct {
	from netip.Addr
	dest netip.AddrPort
}

func (l *link) route() route { return route{l.From, l.Dest} }

// LastUsed makes a link a fair.Member.
func (l *link) LastUsed() (at time.Time, carried bool) {
	since := time.Duration(l.used.Load())
	return l.opened.Add(since), since > 0
}

// add counts l among the connections, and reports whether there was room. A
// client that has few connections may go a little past the limit. Otherwise a
// stalled link gives way, or the one that package fair picks, but never one of a
// client that has fewer.
func (r *Relay) add(l *link) bool {
	reserve := r.config.MaxConns / 8
	evictable := func(other *link) bool { return r.perClient[other.From] >= r.perClient[l.From] }
	return r.makeRoom(func() *link {
		if stalled := r.longestStalled(evictable); stalled != nil {
			return stalled
		}
		if victim, found := r.links.Victim(l.route(), fair.IdleAfter); found && evictable(victim) {
			return victim
		}
		return nil
	}, func() bool {
		if over := r.links.Len() - r.config.MaxConns; over >= reserve || over >= 0 && r.perClient[l.From] >= reserve {
			return false
		}
		r.links.Add(l.route(), l)
		r.perClient[l.From]++
		return true
	})
}

// hold counts n more held bytes for l, and reports whether there was room.
func (r *Relay) hold(l *link, n int) bool {
	return r.makeRoom(func() *link {
		return r.longestStalled(func(other *link) bool { return other != l && other.held > 0 })
	}, func() bool {
		if !r.links.Has(l.route(), l) {
			return true
		}
		if r.held+n > r.maxHeld {
			return false
		}
		r.held += n
		l.held += n
		return true
	})
}

// makeRoom calls take until it succeeds, and between tries ends the link that
// pick returns, if any. Both functions are called with r.mu held.
func (r *Relay) makeRoom(pick func() *link, take func() bool) bool {
	for {
		r.mu.Lock()
		taken := take()
		var victim *link
		if !taken {
			victim = pick()
		}
		r.mu.Unlock()
		if victim == nil {
			return taken
		}
		victim.abandon(policy.TooManyConnections)
	}
}

// longestStalled returns the evictable link whose timeout has run longest, or nil.
// The caller holds r.mu.
func (r *Relay) longestStalled(evictable func(*link) bool) *link {
	for e := r.waiting.Front(); e != nil; e = e.Next() {
		if l := e.Value.(*link); evictable(l) {
			return l
		}
	}
	return nil
}

// remove frees all that is counted for l.
func (r *Relay) remove(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.links.Remove(l.route(), l) {
		return
	}
	if r.perClient[l.From]--; r.perClient[l.From] == 0 {
		delete(r.perClient, l.From)
	}
	r.held -= l.held
	l.held = 0
}

// updateTimeout gives the link a deadline while it waits for something that
// should come soon. An idle link has none. The caller holds l.mu.
func (l *link) updateTimeout() {
	waiting := !l.closed && (l.Server == nil && l.intercepted == "" || l.failed || l.refusal != nil || l.up.incomplete)
	if waiting == (l.waiting != nil) {
		return
	}
	r := l.relay
	r.mu.Lock()
	defer r.mu.Unlock()
	if waiting {
		l.waiting, l.deadline = r.waiting.PushBack(l), time.Now().Add(r.timeout)
	} else {
		r.waiting.Remove(l.waiting)
		l.waiting = nil
	}
}

// tick enforces the deadline. It also notices an end that fails while nothing
// reads from it, because it has sent its last byte or the other end is slow.
func (l *link) tick() {
	l.mu.Lock()
	// An end that has been half-closed also looks broken after an orderly close.
	broken := !l.down.halfClosed && l.Client.Broken() || !l.up.halfClosed && l.Server != nil && l.Server.Broken()
	l.failed = l.failed || broken && l.intercepted == ""
	l.updateTimeout()
	next := l.relay.timeout / ticks
	if l.waiting != nil {
		next = min(next, time.Until(l.deadline))
	}
	if next > 0 && !l.closed {
		l.timer.Reset(next)
	}
	l.mu.Unlock()
	if next <= 0 {
		l.abandon(policy.NameTimeout)
	}
}

// abandon ends a link that has waited too long or must make room. It reports
// that unless the client was silent, the fault is the server's, or a refusal
// has been reported already.
func (l *link) abandon(reason policy.Reason) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed && l.refusal == nil && (l.up.incomplete || reason == policy.TooManyConnections) {
		l.report(&inspect.Refusal{Reason: reason})
	}
	l.closeLocked(!l.explained)
}
