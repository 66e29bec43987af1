//go:build linux

package namecheck

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// takeListener returns a descriptor for ln that the Go runtime doesn't poll,
// and closes ln. Accepted sockets inherit the options set here.
func takeListener(ln *net.TCPListener) (int, error) {
	defer ln.Close()
	raw, err := ln.SyscallConn()
	if err != nil {
		return -1, err
	}
	fd := -1
	if closed := raw.Control(func(s uintptr) { fd, err = unix.FcntlInt(s, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil || err != nil {
		return -1, errors.Join(closed, err)
	}
	if err := setOptions(fd); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// setOptions makes a socket send at once, and notice a peer that has vanished.
func setOptions(fd int) error {
	return os.NewSyscallError("setsockopt", errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepAlive),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
	))
}

// keepUrgentInLine makes urgent bytes ordinary ones. Otherwise a byte that a
// peek skipped could turn up in the stream later.
func keepUrgentInLine(fd int) error {
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_OOBINLINE, 1))
}

// originalDestination asks conntrack where a redirected connection was going.
// x/sys has no call for the option, so these borrow calls for structures that
// begin with enough room for a socket address.
func originalDestination(fd int, v6 bool) (netip.AddrPort, error) {
	if v6 {
		info, err := unix.GetsockoptIPv6MTUInfo(fd, unix.SOL_IPV6, unix.SO_ORIGINAL_DST)
		if err != nil {
			return netip.AddrPort{}, err
		}
		port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, info.Addr.Port))
		return netip.AddrPortFrom(netip.AddrFrom16(info.Addr.Addr), port), nil
	}
	req, err := unix.GetsockoptIPv6Mreq(fd, unix.SOL_IP, unix.SO_ORIGINAL_DST)
	if err != nil {
		return netip.AddrPort{}, err
	}
	sa := req.Multiaddr // family, port, address
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sa[4:8])), binary.BigEndian.Uint16(sa[2:])), nil
}

func localAddress(fd int) netip.AddrPort {
	sa, _ := unix.Getsockname(fd)
	return addrPortOf(sa)
}

func addrPortOf(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

// dial returns a socket that has begun connecting to dest. If there are bytes
// ready for it, they will carry the last step of the handshake.
func dial(dest netip.AddrPort, ready bool, control func(fd uintptr) error) (int, error) {
	var family int
	var sa unix.Sockaddr
	if addr, port := dest.Addr(), int(dest.Port()); addr.Is4() {
		family, sa = unix.AF_INET, &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
	} else {
		family, sa = unix.AF_INET6, &unix.SockaddrInet6{Addr: addr.As16(), Port: port}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	if err = errors.Join(setOptions(fd), keepUrgentInLine(fd)); err == nil && control != nil {
		err = control(uintptr(fd))
	}
	if err == nil && ready {
		err = os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1))
	}
	if err == nil {
		err = os.NewSyscallError("connect", unix.Connect(fd, sa))
	}
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// stillSending reports whether a live socket has bytes that it hasn't sent. If
// so, it is made to signal that it is writable only when it has none.
func stillSending(fd int) bool {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Notsent_bytes == 0 || info.State == unix.BPF_TCP_CLOSE {
		return false
	}
	if unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 1) != nil {
		return false
	}
	// The kernel signals only if someone has found the socket unwritable.
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
	return ready == 0 || err != nil
}

// reset closes a socket with a TCP reset.
func reset(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // if not, a FIN
	closeSocket(fd)
}

// The calls below never sleep, so they skip the scheduler's hand-over. On an
// error they return 0.

func closeSocket(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

func receive(fd int, b []byte, flags int) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_RECVFROM,
		uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), uintptr(flags), 0, 0))
}

func send(fd int, b []byte, flags int) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_SENDTO,
		uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), uintptr(flags|unix.MSG_NOSIGNAL), 0, 0))
}

func splice(from, to, n int) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_SPLICE,
		uintptr(from), 0, uintptr(to), 0, uintptr(n), unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK))
}

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
