package resolver

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/net/ipv4"
)

const (
	// batchSize is the most datagrams that one system call reads or sends.
	batchSize = 64
	// udpReadBuffer lets a burst of queries wait. The kernel may grant less.
	udpReadBuffer = 1 << 20
	// maxIdleWorkers bounds the goroutines that a listener keeps for reuse.
	maxIdleWorkers = 128
	// msgDontWait is Linux's MSG_DONTWAIT.
	msgDontWait = 0x40
)

// ServePacket answers queries on conn until ctx ends, when it returns nil, or
// reading fails. Either way it closes conn and waits for its lookups.
//
// conn must be bound to one address, so that replies come from it.
func (r *Resolver) ServePacket(ctx context.Context, conn net.PacketConn) error {
	defer conn.Close()
	s := &udpServer{resolver: r, conn: conn, jobs: make(chan udpJob)}
	defer s.workers.Wait()
	defer close(s.jobs)
	serving, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(serving, func() { _ = conn.Close() })

	batches, queries := batchesOf(conn)
	for i := range queries {
		queries[i].Buffers = [][]byte{make([]byte, maxUDPSize)}
	}
	replies := make([]ipv4.Message, 0, len(queries))
	for {
		n, err := batches.ReadBatch(queries, 0)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("serving DNS on %v: %w", conn.LocalAddr(), err)
		}
		// A reply that can't be sent at once is dropped, so that no client
		// holds up another.
		for rest := s.serve(serving, queries[:n], replies); len(rest) > 0; {
			sent, _ := batches.WriteBatch(rest, msgDontWait)
			rest = rest[max(sent, 1):]
		}
		for _, m := range queries[:n] {
			m.Buffers[0] = m.Buffers[0][:maxUDPSize]
		}
	}
}

// A batchConn reads and sends several datagrams at a time.
type batchConn interface {
	ReadBatch(messages []ipv4.Message, flags int) (int, error)
	WriteBatch(messages []ipv4.Message, flags int) (int, error)
}

// batchesOf returns the fastest way to use conn, and room for one batch.
func batchesOf(conn net.PacketConn) (batchConn, []ipv4.Message) {
	if udp, ok := conn.(*net.UDPConn); ok {
		_ = udp.SetReadBuffer(udpReadBuffer) // the default size works too
		if runtime.GOOS == "linux" {
			// Its batch calls serve IPv6 sockets as well.
			return ipv4.NewPacketConn(udp), make([]ipv4.Message, batchSize)
		}
	}
	return oneByOne{conn}, make([]ipv4.Message, 1)
}

// oneByOne makes batches of one datagram.
type oneByOne struct{ net.PacketConn }

func (c oneByOne) ReadBatch(m []ipv4.Message, _ int) (n int, err error) {
	m[0].N, m[0].Addr, err = c.ReadFrom(m[0].Buffers[0])
	return 1, err
}

func (c oneByOne) WriteBatch(m []ipv4.Message, _ int) (int, error) {
	_, err := c.WriteTo(m[0].Buffers[0], m[0].Addr)
	return 1, err
}

type udpServer struct {
	resolver *Resolver
	conn     net.PacketConn
	workers  sync.WaitGroup
	idle     atomic.Int32
	jobs     chan udpJob // to idle workers
}

type udpJob struct {
	lookup *pending
	from   net.Addr
}

// serve appends the replies that need no waiting, each in its query's buffer,
// and starts the other lookups.
func (s *udpServer) serve(ctx context.Context, queries, replies []ipv4.Message) []ipv4.Message {
	now := s.resolver.now()
	for _, m := range queries {
		req := request{client: clientOf(m.Addr)}
		if !req.read(m.Buffers[0][:m.N]) {
			continue
		}
		a, waiting := s.resolver.begin(&req, now)
		if waiting == nil {
			m.Buffers[0] = req.appendReply(m.Buffers[0][:0], a)
			replies = append(replies, m)
			continue
		}
		job := udpJob{waiting, m.Addr}
		select {
		case s.jobs <- job:
		default:
			s.workers.Go(func() { s.work(ctx, job) })
		}
	}
	return replies
}

// work finishes job, and then others while there is a need. Reusing the
// goroutine saves growing a new stack for each lookup.
func (s *udpServer) work(ctx context.Context, job udpJob) {
	var reply []byte
	for more := true; more; s.idle.Add(-1) {
		reply = job.lookup.appendReply(reply[:0], s.resolver.finish(ctx, job.lookup))
		// A reply that can't be sent is lost, as datagrams are.
		_, _ = s.conn.WriteTo(reply, job.from)
		if more = s.idle.Add(1) <= maxIdleWorkers; more {
			job, more = <-s.jobs
		}
	}
}

// clientOf returns the IP address of a UDP or TCP peer.
func clientOf(peer net.Addr) netip.Addr {
	if ip, ok := peer.(interface{ AddrPort() netip.AddrPort }); ok {
		return ip.AddrPort().Addr().Unmap().WithZone("")
	}
	return netip.Addr{}
}
