package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/internal/netstack"
)

const dialTimeout = 30 * time.Second

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// isOwn reports whether addr belongs to the computer. It asks the kernel each
// time, because a VPN or a new network can add an address at any moment. When it
// can't tell, it reports true.
func isOwn(addr netip.Addr) bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return true
	}
	err = unix.Bind(fd, &unix.SockaddrInet4{Addr: addr.As4()})
	unix.Close(fd)
	if errors.Is(err, unix.EADDRNOTAVAIL) {
		return false
	}
	// Linux can be set to let programs bind any address, so this needs confirming.
	// The route to a local address has it as its source, unless it is a secondary one.
	if probe, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 9))); err == nil {
		probe.Close()
		if probe.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap() == addr {
			return true
		}
	}
	addrs, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(addrs, func(a net.Addr) bool {
		own, ok := a.(*net.IPNet)
		return ok && own.IP.Equal(addr.AsSlice())
	})
}

// outside returns the address to dial for one that the guest used.
func (g *Gateway) outside(dest netip.AddrPort) netip.AddrPort {
	if dest.Addr() == g.cfg.Router {
		return netip.AddrPortFrom(loopback, dest.Port())
	}
	return dest
}

// dialTCP connects to a destination that the policy has allowed.
func (g *Gateway) dialTCP(ctx context.Context, dest netip.AddrPort) (*net.TCPConn, error) {
	d := net.Dialer{Timeout: dialTimeout, KeepAlive: netstack.KeepAlive}
	return d.DialTCP(ctx, "tcp4", netip.AddrPort{}, g.outside(dest))
}

// dialUDP is dialTCP for UDP. Go lets a UDP socket broadcast, which would reach
// the computer's own listeners through a subnet's broadcast address.
func (g *Gateway) dialUDP(dest netip.AddrPort) (*net.UDPConn, error) {
	d := net.Dialer{Control: func(_, _ string, c syscall.RawConn) (err error) {
		controlErr := c.Control(func(fd uintptr) {
			err = errors.Join(
				unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_BROADCAST, 0),
				// macOS would otherwise refuse a datagram of more than 9 KiB.
				unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 128<<10))
		})
		return errors.Join(controlErr, err)
	}}
	return d.DialUDP(g.ctx, "udp4", netip.AddrPort{}, g.outside(dest))
}
