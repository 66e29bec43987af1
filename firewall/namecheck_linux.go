package firewall

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/internal/relay"
	"github.com/limabean/limabean/policy"
)

// acceptPause is how long to stop accepting when not even one descriptor is free.
const acceptPause = 100 * time.Millisecond

// keepAlive makes a socket, and those that it accepts, probe an idle peer every
// 25 s. That keeps a half-closed connection in conntrack, which forgets one after
// 60 s and with it the redirect. A peer counts as gone after about 12 minutes.
func keepAlive(fd int) error {
	return errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 25),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 25),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 28),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1))
}

// A NameCheck relays the connections that the rules redirect to CheckPort, and
// checks their TLS and HTTP names. It refuses all of them until the Firewall has a policy.
type NameCheck struct {
	firewall *Firewall
	relay    *relay.Relay
}

// NameCheck returns a name check for the addresses that f admits. Its refusals go
// to Config.Refused, and advice gives the text of a 403 after its first line.
// That function is called concurrently, and must not block.
func (f *Firewall) NameCheck(advice func(policy.Refusal) string) *NameCheck {
	c := &NameCheck{firewall: f}
	config := relay.Config{
		Flow:    func(dest netip.AddrPort) (*policy.Policy, policy.Flow) { return f.flow(policy.TCP, dest) },
		Dial:    c.dial,
		Ledger:  f.ledger,
		Refused: f.refused,
		Advice:  advice,
	}
	// A connection takes two descriptors. Over a third are left for the rest of the service.
	config.MaxConns = int(min(relay.MaxConns, fileLimit()/4))
	c.relay = relay.New(config)
	return c
}

// Review resets the connections that the policy no longer allows. Call it after Firewall.Enforce.
func (c *NameCheck) Review() { c.relay.Review() }

// Serve relays the connections that are redirected to ln, and closes it. When
// ctx ends, it resets them and returns nil. ln must be plain TCP (see
// [net.ListenConfig.SetMultipathTCP]), and should have net's own keep-alive off.
func (c *NameCheck) Serve(ctx context.Context, ln *net.TCPListener) error {
	var conns sync.WaitGroup
	defer conns.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer ln.Close()
	context.AfterFunc(ctx, func() { ln.Close() })
	if err := control(ln, keepAlive); err != nil {
		return err
	}
	warn := sync.OnceFunc(func() { c.firewall.log.Warn("the name check is short of descriptors, and can't take every connection") })
	for {
		conn, err := ln.AcceptTCP()
		switch {
		case err == nil && nearFileLimit(conn):
			warn()
			relay.TCP(conn).Reset()
		case err == nil:
			conns.Go(func() { c.serveConn(ctx, conn) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			warn()
			time.Sleep(acceptPause)
		}
	}
}

// nearFileLimit reports whether three quarters of the descriptors are in use, given
// that conn got the lowest free one. With none left, a connection could not even be
// accepted and reset, and would hang in the backlog.
func nearFileLimit(conn *net.TCPConn) (near bool) {
	_ = control(conn, func(fd int) error { // It fails only for a closed connection.
		near = uint64(fd) >= fileLimit()/4*3
		return nil
	})
	return near
}

func fileLimit() uint64 {
	files := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // It fails only for an unknown resource.
	return files.Cur
}

func (c *NameCheck) serveConn(ctx context.Context, conn *net.TCPConn) {
	client := relay.TCP(conn)
	from := addrPort(conn.RemoteAddr()).Addr()
	dest, err := originalDestination(conn, from.Is6())
	if err != nil || dest == addrPort(conn.LocalAddr()) {
		client.Reset() // It was made to the listener itself, and has nowhere to go.
		return
	}
	c.relay.Serve(ctx, relay.Request{Client: client, From: from, Dest: dest})
}

// dial connects to a server with a socket that the rules don't redirect.
func (c *NameCheck) dial(ctx context.Context, dest netip.AddrPort, ready bool) (relay.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) (err error) {
		closed := raw.Control(func(fd uintptr) {
			if ready {
				// The client's first bytes are ready, and can carry the handshake's last ACK.
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1)
			}
			err = errors.Join(keepAlive(int(fd)), MarkChecked(fd))
		})
		return errors.Join(closed, err)
	}}
	conn, err := dialer.DialContext(ctx, "tcp", dest.String()) // DialTCP would bind, and so run out of ports sooner.
	if err != nil {
		c.firewall.log.Debug("the name check can't dial", zap.Stringer("address", dest), zap.Error(err))
		return nil, err
	}
	return relay.TCP(conn.(*net.TCPConn)), nil
}

// originalDestination asks conntrack where a redirected connection was going.
// x/sys has no call for the option, so this borrows calls for structures that
// begin with enough room for a socket address.
func originalDestination(conn *net.TCPConn, v6 bool) (dest netip.AddrPort, err error) {
	err = control(conn, func(fd int) error {
		if v6 {
			info, err := unix.GetsockoptIPv6MTUInfo(fd, unix.SOL_IPV6, unix.SO_ORIGINAL_DST)
			port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, info.Addr.Port))
			dest = netip.AddrPortFrom(netip.AddrFrom16(info.Addr.Addr), port)
			return err
		}
		req, err := unix.GetsockoptIPv6Mreq(fd, unix.SOL_IP, unix.SO_ORIGINAL_DST)
		sa := req.Multiaddr // family, port, address
		dest = netip.AddrPortFrom(netip.AddrFrom4([4]byte(sa[4:8])), binary.BigEndian.Uint16(sa[2:]))
		return err
	})
	return dest, err
}

func control(conn syscall.Conn, f func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return errors.Join(closed, err)
}

// addrPort drops the zone of a TCP address, and unmaps an IPv4 one.
func addrPort(addr net.Addr) netip.AddrPort {
	a := addr.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}
