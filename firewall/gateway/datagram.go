package gateway

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/internal/link"
	"github.com/limabean/limabean/policy"
)

const (
	// maxDatagramFlows bounds the pairs of a guest's port and a destination that have a socket.
	maxDatagramFlows = 1024
	// datagramIdle is how long such a flow outlasts its last datagram (RFC 4787, section 4.3).
	datagramIdle = 2 * time.Minute
)

var datagramBuffers = sync.Pool{New: func() any { return new([link.MaxDatagram]byte) }}

// A datagramKey names a flow of UDP datagrams or of pings.
type datagramKey struct {
	protocol policy.Protocol
	dest     netip.AddrPort // with port 0 for a ping
	port     uint16         // the guest's, or the ping's identifier
}

// A datagramFlow has a connected socket, so only its destination can answer.
type datagramFlow struct {
	conn   *os.File
	raw    syscall.RawConn
	active atomic.Bool // A datagram has passed since the idle timer was set.
}

// datagram takes one of the guest's UDP datagrams.
func (g *Gateway) datagram(dest netip.AddrPort, port uint16, payload []byte) {
	if dest.Port() == dnsPort {
		g.queries.put(dest, port, payload)
	} else if !g.pass(datagramKey{policy.UDP, dest, port}, payload) {
		g.stack.RefuseUDP(dest, port)
	}
}

// ping takes one of the guest's echo requests, and reports whether it passed.
func (g *Gateway) ping(dest netip.Addr, id uint16, message []byte) bool {
	return g.pass(datagramKey{policy.ICMP, netip.AddrPortFrom(dest, 0), id}, message)
}

// pass sends a datagram unless it is refused. Only the link's reader calls it.
func (g *Gateway) pass(key datagramKey, payload []byte) bool {
	g.mu.Lock()
	f := g.datagrams[key]
	g.mu.Unlock()
	if f == nil {
		f = g.openDatagramFlow(key)
	}
	return f != nil && !errors.Is(f.send(payload), unix.ECONNREFUSED)
}

// send drops the datagram if the socket is full, rather than hold up the link.
func (f *datagramFlow) send(payload []byte) (err error) {
	f.active.Store(true)
	_ = f.raw.Write(func(fd uintptr) bool { // A closed socket drops it too.
		_, err = unix.Write(int(fd), payload)
		return true
	})
	return err
}

// openDatagramFlow returns nil if the flow is refused.
func (g *Gateway) openDatagramFlow(key datagramKey) *datagramFlow {
	own := g.isOwn(key.dest.Addr())
	if !g.permit(key.protocol, key.dest, own) {
		return nil
	}
	conn, err := g.dialDatagrams(key)
	if err != nil {
		return nil
	}
	f := &datagramFlow{conn: conn}
	f.raw, _ = conn.SyscallConn() // This fails only for a nil file.
	if !g.addDatagramFlow(key, f, own) {
		conn.Close()
		g.refuse(key.protocol, key.dest, "", policy.Verdict{Reason: policy.TooManyConnections})
		return nil
	}
	// A policy that came before the flow was listed has not seen it.
	if !g.decide(key.protocol, key.dest, own).Allowed {
		g.closeDatagramFlow(key, f)
		return nil
	}
	return f
}

// addDatagramFlow reports whether there was room, and if so starts passing on replies.
func (g *Gateway) addDatagramFlow(key datagramKey, f *datagramFlow, own bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.datagrams) >= maxDatagramFlows || g.ctx.Err() != nil {
		return false
	}
	g.datagrams[key] = f
	g.addPeer(key.dest.Addr(), own)
	g.serving.Go(func() {
		defer g.closeDatagramFlow(key, f)
		defer context.AfterFunc(g.ctx, func() { f.conn.Close() })()
		g.passReplies(key, f)
	})
	return true
}

func (g *Gateway) closeDatagramFlow(key datagramKey, f *datagramFlow) {
	f.conn.Close()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.datagrams[key] == f {
		delete(g.datagrams, key)
		g.removePeer(key.dest.Addr())
	}
}

// passReplies runs until the flow is idle or closed. It holds no buffer while it waits.
func (g *Gateway) passReplies(key datagramKey, f *datagramFlow) {
	receive := func(fd uintptr) bool {
		buf := datagramBuffers.Get().(*[link.MaxDatagram]byte)
		defer datagramBuffers.Put(buf)
		n, err := unix.Read(int(fd), buf[:])
		switch {
		case err == nil && key.protocol == policy.ICMP:
			g.stack.SendEchoReply(key.dest.Addr(), key.port, buf[:n])
		case err == nil:
			f.active.Store(true)
			g.stack.SendUDP(key.dest, key.port, buf[:n])
		case errors.Is(err, unix.ECONNREFUSED) && key.protocol == policy.UDP:
			g.stack.RefuseUDP(key.dest, key.port)
		}
		return !errors.Is(err, unix.EAGAIN)
	}
	for {
		err := f.conn.SetReadDeadline(time.Now().Add(datagramIdle))
		for err == nil {
			err = f.raw.Read(receive)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || !f.active.Swap(false) {
			return
		}
	}
}

// revokeDatagrams closes the flows that the policy now refuses.
func (g *Gateway) revokeDatagrams() {
	g.mu.Lock()
	flows := maps.Clone(g.datagrams)
	g.mu.Unlock()
	for key, f := range flows {
		if !g.decide(key.protocol, key.dest, g.knownOwn(key.dest.Addr())).Allowed {
			g.closeDatagramFlow(key, f)
		}
	}
}
