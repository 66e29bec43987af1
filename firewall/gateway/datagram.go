package gateway

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/internal/link"
	"github.com/limabean/limabean/policy"
)

// datagramIdle is how long a flow outlasts its last datagram (RFC 4787, section 4.3).
const datagramIdle = 2 * time.Minute

var datagramBuffers = sync.Pool{New: func() any { return new([link.MaxDatagram]byte) }}

// A datagramKey names a flow of UDP datagrams or of pings.
type datagramKey struct {
	protocol policy.Protocol
	dest     netip.AddrPort // with port 0 for a ping
	port     uint16         // the guest's, or the ping's identifier
}

// A datagramFlow has a connected socket, so only its destination can answer.
type datagramFlow struct {
	key  datagramKey
	conn *os.File
	raw  syscall.RawConn
	used atomic.Pointer[time.Time] // when a datagram last passed
}

func (f *datagramFlow) touch() { f.used.Store(new(time.Now())) }

// LastUsed makes a flow a fair.Member.
func (f *datagramFlow) LastUsed() (at time.Time, carried bool) { return *f.used.Load(), true }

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
	if f == nil {
		return false
	}
	err := f.send(payload)
	if slices.Contains(routeErrors, err) {
		// The socket's source address may be of a network that the computer has left.
		g.closeDatagramFlow(f)
		if f = g.openDatagramFlow(key); f == nil {
			return false
		}
		err = f.send(payload)
		g.reportError(key.protocol, key.dest, err)
	}
	return !errors.Is(err, unix.ECONNREFUSED)
}

var routeErrors = []error{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.ENETDOWN, unix.EADDRNOTAVAIL, unix.EINVAL}

// send drops the datagram if the socket is full, rather than hold up the link.
func (f *datagramFlow) send(payload []byte) (err error) {
	f.touch()
	_ = f.raw.Write(func(fd uintptr) bool { // A closed socket drops it too.
		_, err = unix.Write(int(fd), payload)
		return true
	})
	return err
}

// openDatagramFlow returns nil if the flow is refused.
func (g *Gateway) openDatagramFlow(key datagramKey) *datagramFlow {
	own, ok := g.checkOwn(key.protocol, key.dest)
	if !ok || !g.permit(key.protocol, key.dest, own) {
		return nil
	}
	g.makeDatagramRoom(key.dest)
	conn, err := g.dialDatagrams(key)
	if err != nil {
		g.reportError(key.protocol, key.dest, err)
		return nil
	}
	f := &datagramFlow{key: key, conn: conn}
	f.raw, _ = conn.SyscallConn() // This fails only for a nil file.
	f.touch()
	if !g.addDatagramFlow(f, own) {
		conn.Close()
		return nil
	}
	// A policy that came before the flow was listed has not seen it.
	if !g.decide(key.protocol, key.dest, own).Allowed {
		g.closeDatagramFlow(f)
		return nil
	}
	return f
}

// makeDatagramRoom closes a flow if the table is full. Nothing tells the gateway
// that the guest has closed a socket, and a flow that is still in use opens again
// with its next datagram.
func (g *Gateway) makeDatagramRoom(dest netip.AddrPort) {
	var victim *datagramFlow
	g.mu.Lock()
	if g.datagramsByDest.Len() >= withinFiles(maxDatagramFlows, datagramParts) {
		victim, _ = g.datagramsByDest.Victim(dest, 0)
	}
	g.mu.Unlock()
	if victim != nil {
		g.closeDatagramFlow(victim)
		g.fail(victim.key.protocol, victim.key.dest, policy.TooManyConnections)
	}
}

// addDatagramFlow starts passing on replies. It reports false if the gateway has closed.
func (g *Gateway) addDatagramFlow(f *datagramFlow, own bool) bool {
	key := f.key
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.datagrams[key] = f
	g.datagramsByDest.Add(key.dest, f)
	g.addPeer(key.dest.Addr(), own)
	g.serving.Go(func() {
		defer g.closeDatagramFlow(f)
		defer context.AfterFunc(g.ctx, func() { f.conn.Close() })()
		g.passReplies(key, f)
	})
	return true
}

func (g *Gateway) closeDatagramFlow(f *datagramFlow) {
	f.conn.Close()
	g.mu.Lock()
	defer g.mu.Unlock()
	if key := f.key; g.datagramsByDest.Remove(key.dest, f) {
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
			f.touch()
			g.stack.SendUDP(key.dest, key.port, buf[:n])
		case errors.Is(err, unix.ECONNREFUSED) && key.protocol == policy.UDP:
			g.stack.RefuseUDP(key.dest, key.port)
		}
		return !errors.Is(err, unix.EAGAIN)
	}
	for {
		err := f.conn.SetReadDeadline(f.used.Load().Add(datagramIdle))
		for err == nil {
			err = f.raw.Read(receive)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(*f.used.Load()) >= datagramIdle {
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
			g.closeDatagramFlow(f)
		}
	}
}
