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
	maxPending = 4 << 20          // bytes of unfinished hellos and heads, in all
	timeout    = 30 * time.Second // for a hello or head, a dial, or the last bytes to be read
	ticks      = 3                // how often in that time a session is looked at
)

// A route is a client with a destination. The sessions of each are a group, for fairness.
type route struct {
	from netip.Addr
	dest netip.AddrPort
}

func (s *session) route() route { return route{s.From, s.Dest} }

// LastUsed makes a session a fair.Member.
func (s *session) LastUsed() (at time.Time, carried bool) {
	since := time.Duration(s.used.Load())
	return s.opened.Add(since), since > 0
}

// add counts s among the connections, and reports whether there was room. A
// client that has few connections may go a little past the limit. Otherwise a
// stalled session gives way, or the one that package fair picks, but never one of a
// client that has fewer.
func (r *Relay) add(s *session) bool {
	reserve := r.config.MaxConns / 8
	evictable := func(other *session) bool { return r.perClient[other.From] >= r.perClient[s.From] }
	return r.makeRoom(func() *session {
		if stalled := r.longestStalled(evictable); stalled != nil {
			return stalled
		}
		if victim, found := r.sessions.Victim(s.route(), fair.IdleAfter); found && evictable(victim) {
			return victim
		}
		return nil
	}, func() bool {
		if over := r.sessions.Len() - r.config.MaxConns; over >= reserve || over >= 0 && r.perClient[s.From] >= reserve {
			return false
		}
		r.sessions.Add(s.route(), s)
		r.perClient[s.From]++
		return true
	})
}

// reserve counts n more pending bytes for s, and reports whether there was room.
func (r *Relay) reserve(s *session, n int) bool {
	return r.makeRoom(func() *session {
		return r.longestStalled(func(other *session) bool { return other != s && other.pending > 0 })
	}, func() bool {
		if !r.sessions.Has(s.route(), s) {
			return true
		}
		if r.pending+n > r.maxPending {
			return false
		}
		r.pending += n
		s.pending += n
		return true
	})
}

// makeRoom calls take until it succeeds, and between tries ends the session that
// pick returns, if any. Both functions are called with r.mu held.
func (r *Relay) makeRoom(pick func() *session, take func() bool) bool {
	for {
		r.mu.Lock()
		taken := take()
		var victim *session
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

// longestStalled returns the evictable session whose timeout has run longest, or nil.
// The caller holds r.mu.
func (r *Relay) longestStalled(evictable func(*session) bool) *session {
	for e := r.waiting.Front(); e != nil; e = e.Next() {
		if s := e.Value.(*session); evictable(s) {
			return s
		}
	}
	return nil
}

// remove frees all that is counted for s.
func (r *Relay) remove(s *session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.sessions.Remove(s.route(), s) {
		return
	}
	if r.perClient[s.From]--; r.perClient[s.From] == 0 {
		delete(r.perClient, s.From)
	}
	r.pending -= s.pending
	s.pending = 0
}

// updateTimeout gives the session a deadline while it waits for something that
// should come soon. An idle session has none. The caller holds s.mu.
func (s *session) updateTimeout() {
	waiting := s.state != closed && (s.Server == nil && s.intercepted == "" || s.state != relaying || s.up.incomplete)
	if waiting == (s.waiting != nil) {
		return
	}
	r := s.relay
	r.mu.Lock()
	defer r.mu.Unlock()
	if waiting {
		s.waiting, s.deadline = r.waiting.PushBack(s), time.Now().Add(r.timeout)
	} else {
		r.waiting.Remove(s.waiting)
		s.waiting = nil
	}
}

// tick enforces the deadline. It also notices an end that fails while nothing
// reads from it, because it has sent its last byte or the other end is slow.
func (s *session) tick() {
	s.mu.Lock()
	// An end that has been half-closed also looks broken after an orderly close.
	broken := s.down.state != halfClosed && s.Client.Broken() || s.up.state != halfClosed && s.Server != nil && s.Server.Broken()
	if broken && s.intercepted == "" {
		s.advance(draining)
	}
	s.updateTimeout()
	next := s.relay.timeout / ticks
	if s.waiting != nil {
		next = min(next, time.Until(s.deadline))
	}
	if next > 0 && s.state != closed {
		s.timer.Reset(next)
	}
	s.mu.Unlock()
	if next <= 0 {
		s.abandon(policy.NameTimeout)
	}
}

// abandon ends a session that has waited too long or must make room. It reports
// that unless the client was silent, the fault is the server's, or a refusal
// has been reported already.
func (s *session) abandon(reason policy.Reason) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state < refusing && (s.up.incomplete || reason == policy.TooManyConnections) {
		s.report(&inspect.Refusal{Reason: reason})
	}
	s.closeLocked(s.state != explained)
}
