//go:build linux

package resolver

import (
	"context"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"
)

// udpReadBuffer lets a burst of queries wait. The kernel may grant less.
const udpReadBuffer = 1 << 20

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

	s := &udpServer{resolver: r, conn: conn, raw: raw}
	defer s.lookups.Wait()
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
	raw      syscall.RawConn
	lookups  sync.WaitGroup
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
		s.lookups.Go(func() {
			reply := waiting.appendReply(make([]byte, 0, 512), s.resolver.finish(ctx, waiting))
			// A reply that can't be sent is lost, as datagrams are.
			_, _ = s.conn.WriteToUDPAddrPort(reply, from)
		})
	}
}
