//go:build linux

package resolver

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// maxIdleSockets bounds the sockets kept for each address family.
const maxIdleSockets = 256

// A socketPool lends out UDP sockets, each time on a new random port.
//
// Making and closing a socket costs more than the query it carries. But Linux
// frees a port that it picked itself when the socket is disconnected, and picks
// another at the next connect. So sockets are kept, and hold no port while idle.
type socketPool struct {
	control func(fd uintptr) error
	tcp     *semaphore.Weighted // for the TCP sockets, which aren't kept

	mu   sync.Mutex
	idle map[int][]*socket // by address family
}

// A socket is a non-blocking UDP socket with buffers for one exchange. Only its
// borrower uses or closes it, so fd can't go stale during a call.
type socket struct {
	fd     int
	family int
	file   *os.File // owns fd, and ties it to the runtime's poller
	raw    syscall.RawConn

	readFunc func(fd uintptr) bool // s.read, made once
	received int
	errno    syscall.Errno

	out [headerSize + maxNameSize + 4 + optSize]byte
	in  [maxUDPSize + 1]byte // one more, to tell a datagram that was cut
}

// get returns a socket that is connected to server, so that the kernel drops
// what comes from anywhere else.
func (p *socketPool) get(server netip.AddrPort) (*socket, error) {
	family := unix.AF_INET6
	if server.Addr().Unmap().Is4() {
		family = unix.AF_INET
	}
	s, err := p.take(family)
	if err != nil {
		return nil, err
	}
	if err := s.connect(server); err != nil {
		p.put(s)
		return nil, os.NewSyscallError("connect", err)
	}
	return s, nil
}

func (p *socketPool) take(family int) (*socket, error) {
	p.mu.Lock()
	if idle := p.idle[family]; len(idle) > 0 {
		s := idle[len(idle)-1]
		p.idle[family] = idle[:len(idle)-1]
		p.mu.Unlock()
		return s, nil
	}
	p.mu.Unlock()

	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	s := &socket{fd: fd, family: family, file: os.NewFile(uintptr(fd), "upstream socket")}
	s.readFunc = s.read
	if s.raw, err = s.file.SyscallConn(); err == nil {
		err = p.prepare(s.raw)
	}
	if err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	return s, nil
}

// prepare applies Config.Control to a new upstream socket, UDP or TCP.
func (p *socketPool) prepare(raw syscall.RawConn) error {
	if p.control == nil {
		return nil
	}
	var err error
	if rawErr := raw.Control(func(fd uintptr) { err = p.control(fd) }); rawErr != nil {
		return rawErr
	}
	return err
}

// put takes s back. It is kept only if nothing of this use can reach the next.
func (p *socketPool) put(s *socket) {
	if !s.reset() || !p.keep(s) {
		_ = s.file.Close()
	}
}

func (p *socketPool) keep(s *socket) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle[s.family]) == maxIdleSockets {
		return false
	}
	if p.idle == nil {
		p.idle = make(map[int][]*socket)
	}
	p.idle[s.family] = append(p.idle[s.family], s)
	return true
}

func (p *socketPool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, idle := range p.idle {
		for _, s := range idle {
			_ = s.file.Close()
		}
	}
	p.idle = nil
}

func (s *socket) connect(server netip.AddrPort) error {
	addr := server.Addr()
	// The two families have the same layout up to the port.
	to := unix.RawSockaddrInet6{Family: uint16(s.family), Addr: addr.As16()}
	be.PutUint16((*[2]byte)(unsafe.Pointer(&to.Port))[:], server.Port())
	if s.family == unix.AF_INET {
		(*unix.RawSockaddrInet4)(unsafe.Pointer(&to)).Addr = addr.As4()
	}
	zone, err := zoneIndex(addr.Zone())
	if err != nil {
		return err
	}
	to.Scope_id = uint32(zone)
	if _, errno := s.call(unix.SYS_CONNECT, unsafe.Pointer(&to), unix.SizeofSockaddrInet6); errno != 0 {
		return errno
	}
	return nil
}

// call makes a system call that takes the socket and a buffer. None of them
// blocks, so the scheduler isn't told.
func (s *socket) call(trap uintptr, buf unsafe.Pointer, size int) (int, syscall.Errno) {
	n, _, errno := unix.RawSyscall(trap, uintptr(s.fd), uintptr(buf), uintptr(size))
	return int(n), errno
}

// zoneIndex returns the interface that an IPv6 zone gives by name or number.
func zoneIndex(zone string) (int, error) {
	if zone == "" {
		return 0, nil
	}
	if index, err := strconv.Atoi(zone); err == nil {
		return index, nil
	}
	link, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, err
	}
	return link.Index, nil
}

// reset gives up the port, and reports whether that worked and left neither a
// datagram nor an error behind.
func (s *socket) reset() bool {
	none := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	if _, errno := s.call(unix.SYS_CONNECT, unsafe.Pointer(&none), int(unsafe.Sizeof(none))); errno != 0 {
		return false
	}
	return !s.read(0)
}

func (s *socket) setDeadline(t time.Time) error {
	return s.file.SetReadDeadline(t)
}

func (s *socket) send(packet []byte) error {
	if _, errno := s.call(unix.SYS_WRITE, unsafe.Pointer(&packet[0]), len(packet)); errno != 0 {
		return os.NewSyscallError("write", errno)
	}
	return nil
}

// receive waits for a datagram, which is valid until the next call.
func (s *socket) receive() ([]byte, error) {
	if err := s.raw.Read(s.readFunc); err != nil {
		return nil, err
	}
	if s.errno != 0 {
		return nil, os.NewSyscallError("read", s.errno)
	}
	return s.in[:s.received], nil
}

// read reports whether a datagram or an error was waiting.
func (s *socket) read(uintptr) bool {
	s.received, s.errno = s.call(unix.SYS_READ, unsafe.Pointer(&s.in), len(s.in))
	return s.errno != unix.EAGAIN
}
