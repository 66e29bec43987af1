package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/internal/netstack"
	"github.com/limabean/limabean/policy"
)

const dialTimeout = 30 * time.Second

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// A foreignAddr is an address that could be bound, though no interface had it.
type foreignAddr struct {
	addr netip.Addr
	seen time.Time
}

// isOwn reports whether addr belongs to one of the computer's interfaces. It asks
// the kernel each time, because a VPN or a new network can add an address at any
// moment. It fails if no descriptor is free.
func (g *Gateway) isOwn(addr netip.Addr) (bool, error) {
	// Trying to bind the address is far quicker than listing the interfaces.
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return false, err
	}
	err = unix.Bind(fd, &unix.SockaddrInet4{Addr: addr.As4()})
	unix.Close(fd)
	if errors.Is(err, unix.EADDRNOTAVAIL) {
		return false, nil
	}
	// Linux can be set to let programs bind other addresses too.
	if last := g.foreign.Load(); last != nil && last.addr == addr && time.Since(last.seen) < time.Second {
		return false, nil
	}
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return false, err
	}
	own := slices.ContainsFunc(addrs, func(a net.Addr) bool {
		prefix, ok := a.(*net.IPNet)
		return ok && prefix.IP.Equal(addr.AsSlice())
	})
	if !own {
		g.foreign.Store(&foreignAddr{addr, time.Now()})
	}
	return own, nil
}

// checkOwn is isOwn for a new flow. If it can't tell, that flow alone must be
// refused, which it records.
func (g *Gateway) checkOwn(protocol policy.Protocol, dest netip.AddrPort) (own, ok bool) {
	own, err := g.isOwn(dest.Addr())
	if err != nil {
		g.refuseBusy(protocol, dest)
	}
	return own, err == nil
}

// outside returns the address to dial for one that the guest used.
func (g *Gateway) outside(dest netip.AddrPort) netip.AddrPort {
	if dest.Addr() == g.cfg.Router {
		return netip.AddrPortFrom(loopback, dest.Port())
	}
	return dest
}

// dialTCP connects to a destination that the policy has allowed, through the company's proxy if it has one.
func (g *Gateway) dialTCP(ctx context.Context, dest netip.AddrPort) (conn *net.TCPConn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if proxy := g.companyProxy(dest); proxy != nil {
		conn, err = g.dialThrough(ctx, proxy, dest)
	} else {
		conn, err = g.dialSocket(ctx, g.outside(dest).String())
	}
	g.reportError(policy.TCP, dest, err)
	return conn, err
}

func (g *Gateway) dialSocket(ctx context.Context, address string) (*net.TCPConn, error) {
	// DialTCP would bind first, and so use up a port for all destinations.
	conn, err := (&net.Dialer{KeepAlive: netstack.KeepAlive, Control: leaveFilesFree}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	g.sockets.add(conn.(*net.TCPConn))
	return conn.(*net.TCPConn), nil
}

// dialDatagrams returns a connected socket for a flow that the policy has allowed.
// Unlike one of package net's it can't broadcast, which would reach the computer's
// own listeners. ICMP's is the kind that needs no privileges and sends only pings.
func (g *Gateway) dialDatagrams(key datagramKey) (*os.File, error) {
	protocol := unix.IPPROTO_UDP
	if key.protocol == policy.ICMP {
		protocol = unix.IPPROTO_ICMP
	}
	syscall.ForkLock.RLock() // macOS has no SOCK_CLOEXEC.
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, protocol)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	to := g.outside(key.dest)
	err = errors.Join(
		unix.SetNonblock(fd, true),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 128<<10), // macOS would refuse a datagram of over 9 KiB.
		unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}))
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), to.String()), nil
}
