package gateway

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// roamCheck is how often the computer is asked whether it has changed networks.
const roamCheck = time.Second

// sockets holds the open connections to servers, and some that have closed.
type sockets struct {
	mu  sync.Mutex
	all map[*net.TCPConn]struct{}
}

func (s *sockets) add(conn *net.TCPConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all[conn] = struct{}{}
}

// open forgets the closed connections, and returns the others.
func (s *sockets) open() []*net.TCPConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.all, func(conn *net.TCPConn, _ struct{}) bool {
		raw, err := conn.SyscallConn()
		return err != nil || raw.Control(func(uintptr) {}) != nil
	})
	return slices.Collect(maps.Keys(s.all))
}

// followNetwork closes the connections whose source address the computer has
// traded for another, until the gateway closes. The kernel would try them for
// many minutes, and the guest can't know that its network has changed. While the
// computer has no route at all they are kept, since the address may come back.
func (g *Gateway) followNetwork() {
	for tick := time.Tick(roamCheck); ; {
		select {
		case <-g.ctx.Done():
			return
		case <-tick:
		}
		gone := map[netip.Addr]bool{}
		for _, conn := range g.sockets.open() {
			source := conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
			if _, known := gone[source]; !known && source.Is4() && !source.IsLoopback() {
				own, err := g.isOwn(source)
				gone[source] = err == nil && !own
			}
			if gone[source] && routedOtherwise(source, conn.RemoteAddr().(*net.TCPAddr).AddrPort()) {
				_ = conn.SetLinger(0) // Its last bytes could never leave.
				conn.Close()
			}
		}
	}
}

// routedOtherwise reports whether a new connection would have another source
// address. A local route can give one that no interface has. It sends nothing.
func routedOtherwise(source netip.Addr, to netip.AddrPort) bool {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return false
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap() != source
}
