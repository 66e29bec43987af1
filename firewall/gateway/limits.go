package gateway

import (
	"errors"
	"math"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/internal/netstack"
	"github.com/limabean/limabean/firewall/internal/fair"
	"github.com/limabean/limabean/policy"
)

const (
	// maxStreams bounds the guest's TCP connections, pending ones included. One
	// that is stalled in both directions takes about 45 KiB beside the shared budgets.
	maxStreams = 1024
	// maxLocalStreams bounds those to one of the gateway's own services. Each is
	// counted apart, and takes this many at once, so that it always has room.
	maxLocalStreams = 256
	// maxDatagramFlows bounds the pairs of a guest's port and a destination that have a socket.
	maxDatagramFlows = 1024
	// maxForwarded bounds the connections to one forwarded port. They are counted
	// apart too, so a guest that is at its limit can still be reached.
	maxForwarded = 256

	// fullWait is how long new connections wait for room while none ends.
	fullWait = 3 * time.Second
	// briefIdle is how long a connection to one of the gateway's services, or to a
	// forwarded port, must have been silent to give way. Its client is near, and soon has another.
	briefIdle = time.Second
)

// Under a low limit on open files, each kind of flow gets one part in so many.
// The resolver takes a third, and the rest is for logs and the status socket.
const (
	streamParts    = 3
	datagramParts  = 8
	forwardedParts = 16
)

// withinFiles returns most, or less if that is over one part of the limit on open files.
func withinFiles(most, parts int) int {
	limit := unix.Rlimit{Cur: math.MaxInt32}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // It fails only for an unknown resource.
	return int(max(1, min(uint64(most), limit.Cur/uint64(parts))))
}

// A streamTable groups streams by their destination. The gateway's mu guards it.
type streamTable struct {
	fair.Table[netip.AddrPort, *stream]
	limit func() int
	// idle has the times for which a stream must have been silent to give way, to be tried in turn.
	idle      []time.Duration
	freed     chan struct{} // if set, is told when a stream ends
	fullSince time.Time     // when a newcomer first found no room, unless a stream has ended since
}

// admitStream is addStream for a SYN. If there is no room it answers the request, and reports false.
func (g *Gateway) admitStream(s *stream, r *netstack.Request, own bool) bool {
	waited, added := g.addStream(s, own)
	switch {
	case added:
	case waited < fullWait:
		g.fail(policy.TCP, s.dest, policy.TooManyConnections)
		r.Drop() // The guest sends its SYN again.
	default:
		g.refuseBusy(policy.TCP, s.dest)
		r.Refuse()
	}
	return added
}

// addStream counts s, and ends another stream if that must give way. If there is
// no room, it returns for how long there has been none.
func (g *Gateway) addStream(s *stream, own bool) (waited time.Duration, added bool) {
	victim, waited, added := g.tryAddStream(s, s.table.limit(), own)
	if victim != nil {
		g.fail(policy.TCP, victim.dest, policy.TooManyConnections)
		victim.cancel()
		<-victim.ended // Its socket and memory are now free.
	}
	return waited, added
}

func (g *Gateway) tryAddStream(s *stream, limit int, own bool) (victim *stream, waited time.Duration, added bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return nil, 0, false
	}
	t := s.table
	if t.Len() >= limit {
		for _, idle := range t.idle {
			if victim == nil {
				victim, _ = t.Victim(s.dest, idle)
			}
		}
		if victim == nil {
			if t.fullSince.IsZero() {
				t.fullSince = time.Now()
			}
			return nil, time.Since(t.fullSince), false
		}
		t.Remove(victim.dest, victim)
	}
	t.Add(s.dest, s)
	g.addPeer(s.dest.Addr(), own)
	g.serving.Add(1)
	return victim, 0, true
}

func (g *Gateway) removeStream(s *stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.table.Remove(s.dest, s) {
		s.table.fullSince = time.Time{}
		select {
		case s.table.freed <- struct{}{}:
		default:
		}
	}
	g.removePeer(s.dest.Addr())
	close(s.ended)
	g.serving.Done()
}

// refuseBusy records a flow that is refused for lack of room.
func (g *Gateway) refuseBusy(protocol policy.Protocol, dest netip.AddrPort) {
	g.refuse(protocol, dest, g.ledger.NameFor(dest.Addr(), policy.Verdict{}), policy.Verdict{Reason: policy.TooManyConnections})
}

// leaveFilesFree refuses a new socket once three quarters of the descriptors are
// in use, so that DNS has some however many connections the HTTP proxy opens. The
// kernel gives out the lowest free number.
func leaveFilesFree(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) {
		if int(fd) >= 3*withinFiles(math.MaxInt32, 4) {
			err = unix.EMFILE
		}
	})
	return errors.Join(controlErr, err)
}
