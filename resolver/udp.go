//go:build linux

package resolver

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// udpReadBuffer lets a burst of queries wait. The kernel may grant less.
	udpReadBuffer = 1 << 20
	// maxIdleWorkers bounds the goroutines that a listener keeps for reuse.
	maxIdleWorkers = 128
)

// ServeUDP answers queries on conn until ctx ends, when it returns nil, or
// reading fails. Either way it closes conn and waits for its lookups.
//
// conn must be bound to one address, so that replies come from it.
func (r *Resolver) ServeUDP(ctx context.Context, conn *net.UDPConn) error {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err == nil {
		err = conn.SetReadBuffer(udpReadBuffer)
	}
	if err != nil {
		return fmt.Errorf("serving DNS on %v: %w", conn.LocalAddr(), err)
	}

	s := &udpServer{resolver: r, conn: conn, jobs: make(chan udpJob)}
	defer s.workers.Wait()
	defer close(s.jobs)
	serving, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(serving, func() { _ = conn.Close() })

	in := newBatch(raw)
	for {
		if err := in.read(); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("serving DNS on %v: %w", conn.LocalAddr(), err)
		}
		s.serve(serving, in, r.now())
		in.flush()
	}
}

type udpServer struct {
	resolver *Resolver
	conn     *net.UDPConn
	workers  sync.WaitGroup
	idle     atomic.Int32
	jobs     chan udpJob // to idle workers
}

type udpJob struct {
	lookup *pending
	from   netip.AddrPort
}

// serve queues the replies that need no waiting, and starts the other lookups.
func (s *udpServer) serve(ctx context.Context, in *batch, now time.Time) {
	for i := range in.len() {
		packet, from := in.datagram(i)
		req := request{client: from.Addr().Unmap().WithZone("")}
		if !req.read(packet) {
			continue
		}
		a, waiting := s.resolver.begin(&req, now)
		if waiting == nil {
			in.reply(i, req.appendReply(packet[:0], a))
			continue
		}
		select {
		case s.jobs <- udpJob{waiting, from}:
		default:
			s.workers.Go(func() { s.work(ctx, udpJob{waiting, from}) })
		}
	}
}

// work finishes job, and then others while there is a need. Staying on saves
// growing a new stack for each lookup.
func (s *udpServer) work(ctx context.Context, job udpJob) {
	var reply []byte
	for more := true; more; s.idle.Add(-1) {
		reply = job.lookup.appendReply(reply[:0], s.resolver.finish(ctx, job.lookup))
		// A reply that can't be sent is lost, as datagrams are.
		_, _ = s.conn.WriteToUDPAddrPort(reply, job.from)
		if more = s.idle.Add(1) <= maxIdleWorkers; more {
			job, more = <-s.jobs
		}
	}
}
