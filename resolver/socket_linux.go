package resolver

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// reuse lets a socket serve many exchanges. Linux frees a port that it picked
// itself when the socket is disconnected, and picks another at the next connect.
// Only the socket's borrower uses or closes it, so fd can't go stale.
//
// A new socket from net.Dialer for each query costs a lookup with a TTL of 0
// at least a fifth more CPU time.
type reuse struct {
	fd   int
	peer unix.Sockaddr
}

// disconnect gives up the port, and reports whether that worked and left
// neither a datagram nor an error behind.
func (s *socket) disconnect() bool {
	if s.peer == nil {
		if raw, err := s.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				s.fd = int(fd)
				s.peer, _ = unix.Getpeername(s.fd)
			})
		}
		if s.peer == nil {
			return false
		}
	}
	// unix.Connect has no way to give AF_UNSPEC.
	none := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	if _, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(s.fd), uintptr(unsafe.Pointer(&none)), unsafe.Sizeof(none)); errno != 0 {
		return false
	}
	_, err := unix.Read(s.fd, s.buffer[:])
	return err == unix.EAGAIN
}

func (s *socket) reconnect() bool { return unix.Connect(s.fd, s.peer) == nil }
