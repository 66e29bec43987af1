//go:build linux

package resolver

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"
	"unsafe"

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

	mu   sync.Mutex
	idle map[int][]*socket // by address family
}

// A socket is a non-blocking UDP socket with buffers for one exchange. Only its
// borrower uses or closes it, so fd can't go stale during a call.
type socket struct {
	fd     int
	family int
	file   *os.File // owns fd, and ties it to the runtime's poller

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
	raw, err := s.file.SyscallConn()
	if err == nil {
		err = p.prepare(raw)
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
	addr, port := server.Addr(), int(server.Port())
	if s.family == unix.AF_INET {
		return unix.Connect(s.fd, &unix.SockaddrInet4{Addr: addr.As4(), Port: port})
	}
	zone, err := zoneIndex(addr.Zone())
	if err != nil {
		return err
	}
	return unix.Connect(s.fd, &unix.SockaddrInet6{Addr: addr.As16(), Port: port, ZoneId: uint32(zone)})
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
	if _, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(s.fd), uintptr(unsafe.Pointer(&none)), unsafe.Sizeof(none)); errno != 0 {
		return false
	}
	_, err := unix.Read(s.fd, s.in[:])
	return errors.Is(err, unix.EAGAIN)
}

func (s *socket) setDeadline(t time.Time) error {
	return s.file.SetReadDeadline(t)
}

func (s *socket) send(packet []byte) error {
	_, err := unix.Write(s.fd, packet)
	return os.NewSyscallError("write", err)
}

// receive returns the next datagram, which is valid until the next call.
func (s *socket) receive() ([]byte, error) {
	n, err := s.file.Read(s.in[:])
	if errors.Is(err, io.EOF) { // an empty datagram
		err = nil
	}
	return s.in[:n], err
}
