package relay

import (
	"time"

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

// add counts l among the connections, and reports whether there was room. So
// that one client can't shut out the rest, a client that has few connections
// may go a little past the limit, and none evicts a client that has fewer.
func (r *Relay) add(l *link) bool {
	reserve := r.config.MaxConns / 8
	return r.makeRoom(func(other *link) bool { return r.perClient[other.From] >= r.perClient[l.From] }, func() bool {
		if over := len(r.links) - r.config.MaxConns; over >= reserve || over >= 0 && r.perClient[l.From] >= reserve {
			return false
		}
		r.links[l] = struct{}{}
		r.perClient[l.From]++
		return true
	})
}

// hold counts n more held bytes for l, and reports whether there was room.
func (r *Relay) hold(l *link, n int) bool {
	return r.makeRoom(func(other *link) bool { return other != l && other.held > 0 }, func() bool {
		if _, open := r.links[l]; !open {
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

// makeRoom calls take until it succeeds. Between tries it drops the evictable
// link that has waited longest, so that stalled clients don't shut others out.
// Both functions are called with r.mu held.
func (r *Relay) makeRoom(evictable func(*link) bool, take func() bool) bool {
	for {
		r.mu.Lock()
		taken := take()
		var oldest *link
		for e := r.waiting.Front(); e != nil && !taken && oldest == nil; e = e.Next() {
			if l := e.Value.(*link); evictable(l) {
				oldest = l
			}
		}
		r.mu.Unlock()
		if oldest == nil {
			return taken
		}
		oldest.abandon(policy.TooManyConnections)
	}
}

// remove frees all that is counted for l.
func (r *Relay) remove(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, counted := r.links[l]; !counted {
		return
	}
	delete(r.links, l)
	if r.perClient[l.From]--; r.perClient[l.From] == 0 {
		delete(r.perClient, l.From)
	}
	r.held -= l.held
	l.held = 0
}

// updateTimeout gives the link a deadline while it waits for something that
// should come soon. An idle link has none. The caller holds l.mu.
func (l *link) updateTimeout() {
	waiting := !l.closed && (l.Server == nil || l.failed || l.refusal != nil || l.up.incomplete)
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
