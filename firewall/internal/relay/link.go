package relay

import (
	"container/list"
	"context"
	"errors"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limabean/limabean/firewall/internal/inspect"
	"github.com/limabean/limabean/policy"
)

// A link is a client's connection together with its server's.
type link struct {
	Request
	relay    *Relay
	ctx      context.Context // ends when the link is closed
	cancel   context.CancelFunc
	up, down flow           // from the client, and to it
	workers  sync.WaitGroup // the goroutine of down

	named chan policy.Name // takes the first name that passes, to a dial under way

	opened time.Time
	used   atomic.Int64 // when bytes last passed, as time since opened

	held int // bytes counted in relay.held; guarded by relay.mu

	// mu guards Server and what follows. It is never held while a peer is awaited.
	mu          sync.Mutex
	changed     sync.Cond
	stream      *inspect.Stream
	checked     bool
	webOnly     bool           // only TLS and HTTP can have passed
	read        bool           // it is intercepted, and no policy since has let it do more than read
	peer        netip.AddrPort // the server's address: Dest, unless a fallback answered
	intercepted policy.Name
	refusal     *inspect.Refusal // once set, nothing more of the client's is cleared
	explained   bool             // the server has been dropped, and the refusal sent
	failed      bool             // one end is gone, and what it sent first is being delivered
	closed      bool
	timer       *time.Timer   // calls tick
	deadline    time.Time     // set while the link waits for something
	waiting     *list.Element // its place in relay.waiting meanwhile
}

// run serves the link until both directions have ended.
func (l *link) run() {
	if l.up.dst != nil || l.serverMaySpeakFirst() {
		l.down.started = true
		l.workers.Go(func() {
			if l.connect(false) {
				l.runDown()
			}
		})
	}
	switch err := l.pump(&l.up); {
	case errors.Is(err, errIntercepted):
		l.intercept()
	case !l.finish(&l.up, &l.down, err):
		// Closing on unread bytes would reset the connection, and could cost
		// the client the explanation.
		l.explain()
		_, _ = io.Copy(io.Discard, l.Client)
	}
	l.workers.Wait()
	l.close(false)
}

// open registers the link and decides on its destination. It returns the
// reason if it is refused.
func (l *link) open() policy.Reason {
	if !l.relay.add(l) {
		return policy.TooManyConnections
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed { // It has already given way.
		return policy.TooManyConnections
	}
	d := l.relay.decide(l.Dest, inspect.Use{})
	switch l.checked = d.Inspect; {
	case !d.Allowed:
		return policy.AddressNotAdmitted
	case l.checked:
		l.webOnly = d.WebOnly || inspect.WebPort(l.Dest.Port())
		l.stream = inspect.NewStream(l.Dest.Port(), l.webOnly, l.judge)
	default:
		l.stream = inspect.NewUnchecked(l.Dest.Port(), l.judge, l.relay.config.Intercepts != nil)
	}
	l.timer = time.AfterFunc(l.relay.timeout/ticks, l.tick)
	l.updateTimeout()
	return ""
}

// judge gives the verdict on a name that the client used. The caller holds l.mu.
func (l *link) judge(u inspect.Use) policy.Verdict {
	name, v := u.Name, l.relay.decide(l.Dest, u).Verdict
	if !v.Allowed || u.SSH {
		return v
	}
	if c := &l.relay.config; name != l.intercepted && (v.ReadOnly() || c.Intercepts != nil && c.Intercepts(name)) {
		if l.stream.Begun() || c.Intercept == nil {
			return policy.Verdict{Reason: policy.NeedsOwnConnection}
		}
		l.intercepted, l.read = name, v.ReadOnly()
	}
	select {
	case l.named <- name:
	default:
	}
	return v
}

// stillAllowed reports whether the policy in force allows the link to go on.
func (l *link) stillAllowed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stream == nil {
		return true // It has yet to ask, and will get this policy's answer.
	}
	for _, u := range l.stream.Uses() {
		// What began while everything was allowed may be an upload that is still under way.
		d := l.relay.decide(l.Dest, u)
		if l.read = l.read && d.ReadOnly(); !d.Allowed || d.ReadOnly() && !l.read {
			return false
		}
	}
	d := l.relay.decide(l.Dest, inspect.Use{})
	if d.WebOnly && !l.webOnly && len(l.stream.Uses()) == 0 {
		return false
	}
	return d.Allowed && (l.checked || !d.Inspect) && l.mayFallBackTo(l.peer)
}

func (l *link) runDown() {
	err := l.pump(&l.down)
	l.mu.Lock()
	intercepted := l.intercepted != ""
	l.mu.Unlock()
	if !intercepted {
		l.finish(&l.down, &l.up, err)
		l.explain()
	}
}

// finish passes on the end of a flow, which err caused. It reports false if
// the flow ended because of a refusal.
func (l *link) finish(f, other *flow, err error) bool {
	orderly := errors.Is(err, io.EOF)
	if orderly && f.dst == nil && (!l.down.started || !l.awaitServer()) {
		l.close(false) // The client left without a word.
		return true
	}
	l.mu.Lock()
	f.done = true
	l.changed.Broadcast()
	if l.closed || l.explained || errors.Is(err, errStopped) {
		l.mu.Unlock()
		return false
	}
	// A write may have consumed the error of a reset, and then a read sees an
	// ordinary end. It must not be passed on as one.
	srcFailed := !errors.Is(err, errWrite) && (!orderly || !other.halfClosed && f.src.Broken())
	f.halfClosed = orderly && !srcFailed
	l.failed = l.failed || !f.halfClosed
	last, bothEnded := other.done, other.halfClosed
	l.updateTimeout()
	l.mu.Unlock()

	switch {
	case srcFailed:
		l.resetAfterFlush(f.dst)
	case !orderly && last:
		l.resetAfterFlush(f.src)
	case orderly && !bothEnded: // Otherwise closing says the same.
		_ = f.dst.CloseWrite() // The opposite flow meets any error again.
	}
	return true
}

// resetAfterFlush passes on a reset once the surviving end has all that was
// sent to it. A reset discards unsent bytes, and they may explain it.
func (l *link) resetAfterFlush(survivor Conn) {
	for pause := time.Millisecond; survivor != nil && l.ctx.Err() == nil && !survivor.Broken() && survivor.Unsent() > 0; {
		time.Sleep(pause)
		pause = min(2*pause, 100*time.Millisecond)
	}
	l.reset()
}

func (l *link) reset() { l.close(true) }

// close ends both connections. An abort resets them, which also discards what
// they have yet to send.
func (l *link) close(abort bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closeLocked(abort)
}

func (l *link) closeLocked(abort bool) {
	if l.closed {
		return
	}
	l.closed = true
	l.updateTimeout()
	l.relay.remove(l)
	if l.timer != nil {
		l.timer.Stop()
	}
	for _, c := range []Conn{l.Server, l.Client} {
		if c != nil && abort {
			c.Reset()
		} else if c != nil {
			c.Close()
		}
	}
	l.cancel()
	l.changed.Broadcast()
}
