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

// A state is how far a session has come toward its end. It only ever advances.
type state uint8

const (
	relaying  state = iota
	draining        // One end is gone, and what it sent first is being delivered.
	refusing        // Nothing more of the client's passes, and its refusal waits for the server's earlier answers.
	explained       // The server has been dropped, and the refusal sent.
	closed
)

// A check says which of a session's bytes may pass.
type check uint8

const (
	unchecked   check = iota
	anyProtocol       // Names are checked, and a protocol that has none passes.
	webOnly           // Only TLS and HTTP pass, with their names checked.
)

// A session is a client's connection together with its server's.
type session struct {
	Request
	relay    *Relay
	ctx      context.Context // ends when the session is closed
	cancel   context.CancelFunc
	up, down flow           // from the client, and to it
	workers  sync.WaitGroup // the goroutine of down

	named chan policy.Name // takes the first name that passes, to a dial under way

	opened time.Time
	used   atomic.Int64 // when bytes last passed, as time since opened

	pending int // bytes counted in relay.pending; guarded by relay.mu

	// mu guards Server and what follows. It is never held while a peer is awaited.
	mu          sync.Mutex
	changed     sync.Cond
	stream      *inspect.Stream
	state       state
	check       check
	read        bool           // it is intercepted, and no policy since has let it do more than read
	peer        netip.AddrPort // the server's address: Dest, unless a fallback answered
	intercepted policy.Name
	refusal     *inspect.Refusal // the cause, from refusing on
	timer       *time.Timer      // calls tick
	deadline    time.Time        // set while the session waits for something
	waiting     *list.Element    // its place in relay.waiting meanwhile
}

// advance moves the session on to a state, unless it is further already. The caller holds s.mu.
func (s *session) advance(to state) {
	s.state = max(s.state, to)
	s.updateTimeout()
}

// run serves the session until both directions have ended.
func (s *session) run() {
	if s.up.dst != nil || s.serverMaySpeakFirst() {
		s.down.started = true
		s.workers.Go(func() {
			if s.connect(false) {
				s.runDown()
			}
		})
	}
	switch err := s.pump(&s.up); {
	case errors.Is(err, errIntercepted):
		s.intercept()
	case !s.finish(&s.up, &s.down, err):
		// Closing on unread bytes would reset the connection, and could cost
		// the client the explanation.
		s.explain()
		_, _ = io.Copy(io.Discard, s.Client)
	}
	s.workers.Wait()
	s.close(false)
}

// open registers the session and decides on its destination. It returns the
// reason if it is refused.
func (s *session) open() policy.Reason {
	if !s.relay.add(s) {
		return policy.TooManyConnections
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == closed { // It has already given way.
		return policy.TooManyConnections
	}
	d := s.relay.decide(s.Dest, inspect.Use{})
	switch {
	case !d.Allowed:
		return policy.AddressNotAdmitted
	case d.Inspect:
		if s.check = anyProtocol; d.WebOnly || inspect.WebPort(s.Dest.Port()) {
			s.check = webOnly
		}
		s.stream = inspect.NewStream(s.Dest.Port(), s.check == webOnly, s.judge)
	default:
		s.stream = inspect.NewUnchecked(s.Dest.Port(), s.judge, s.relay.config.Intercepts != nil)
	}
	s.timer = time.AfterFunc(s.relay.timeout/ticks, s.tick)
	s.updateTimeout()
	return ""
}

// judge gives the verdict on a name that the client used. The caller holds s.mu.
func (s *session) judge(u inspect.Use) policy.Verdict {
	name, v := u.Name, s.relay.decide(s.Dest, u).Verdict
	if !v.Allowed || u.SSH {
		return v
	}
	if c := &s.relay.config; name != s.intercepted && (v.ReadOnly() || c.Intercepts != nil && c.Intercepts(name)) {
		if s.stream.Begun() || c.Intercept == nil {
			return policy.Verdict{Reason: policy.NeedsOwnConnection}
		}
		s.intercepted, s.read = name, v.ReadOnly()
	}
	select {
	case s.named <- name:
	default:
	}
	return v
}

// stillAllowed reports whether the policy in force allows the session to go on.
func (s *session) stillAllowed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream == nil {
		return true // It has yet to ask, and will get this policy's answer.
	}
	for _, u := range s.stream.Uses() {
		// What began while everything was allowed may be an upload that is still under way.
		d := s.relay.decide(s.Dest, u)
		if s.read = s.read && d.ReadOnly(); !d.Allowed || d.ReadOnly() && !s.read {
			return false
		}
	}
	d := s.relay.decide(s.Dest, inspect.Use{})
	if d.WebOnly && s.check != webOnly && len(s.stream.Uses()) == 0 {
		return false
	}
	return d.Allowed && (s.check != unchecked || !d.Inspect) && s.mayFallBackTo(s.peer)
}

func (s *session) runDown() {
	err := s.pump(&s.down)
	s.mu.Lock()
	intercepted := s.intercepted != ""
	s.mu.Unlock()
	if !intercepted {
		s.finish(&s.down, &s.up, err)
		s.explain()
	}
}

// finish passes on the end of a flow, which err caused. It reports false if
// the flow ended because of a refusal.
func (s *session) finish(f, other *flow, err error) bool {
	orderly := errors.Is(err, io.EOF)
	if orderly && f.dst == nil && (!s.down.started || !s.awaitServer()) {
		s.close(false) // The client left without a word.
		return true
	}
	s.mu.Lock()
	f.state = stopped
	s.changed.Broadcast()
	if s.state >= explained || errors.Is(err, errStopped) {
		s.mu.Unlock()
		return false
	}
	// A write may have consumed the error of a reset, and then a read sees an
	// ordinary end. It must not be passed on as one.
	srcFailed := !errors.Is(err, errWrite) && (!orderly || other.state != halfClosed && f.src.Broken())
	if orderly && !srcFailed {
		f.state = halfClosed
	} else {
		s.advance(draining)
	}
	last, bothEnded := other.state != flowing, other.state == halfClosed
	s.mu.Unlock()

	switch {
	case srcFailed:
		s.resetAfterFlush(f.dst)
	case !orderly && last:
		s.resetAfterFlush(f.src)
	case orderly && !bothEnded: // Otherwise closing says the same.
		_ = f.dst.CloseWrite() // The opposite flow meets any error again.
	}
	return true
}

// resetAfterFlush passes on a reset once the surviving end has all that was
// sent to it. A reset discards unsent bytes, and they may explain it.
func (s *session) resetAfterFlush(survivor Conn) {
	for pause := time.Millisecond; survivor != nil && s.ctx.Err() == nil && !survivor.Broken() && survivor.Unsent() > 0; {
		time.Sleep(pause)
		pause = min(2*pause, 100*time.Millisecond)
	}
	s.reset()
}

func (s *session) reset() { s.close(true) }

// close ends both connections. An abort resets them, which also discards what
// they have yet to send.
func (s *session) close(abort bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeLocked(abort)
}

func (s *session) closeLocked(abort bool) {
	if s.state == closed {
		return
	}
	s.advance(closed)
	s.relay.remove(s)
	if s.timer != nil {
		s.timer.Stop()
	}
	for _, c := range []Conn{s.Server, s.Client} {
		if c != nil && abort {
			c.Reset()
		} else if c != nil {
			c.Close()
		}
	}
	s.cancel()
	s.changed.Broadcast()
}
