package resolver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/sync/semaphore"
)

// maxIdleSockets bounds the sockets that are kept for reuse.
const maxIdleSockets = 256

// A dialer makes the sockets that reach upstream servers.
type dialer struct {
	net.Dialer
	tcp *semaphore.Weighted // bounds the exchanges over TCP

	mu   sync.Mutex
	idle []*socket
}

// newDialer returns a dialer that applies control, if any, to each new socket.
func newDialer(control func(fd uintptr) error) *dialer {
	d := &dialer{tcp: semaphore.NewWeighted(maxTCPExchanges)}
	if control != nil {
		d.Control = func(_, _ string, raw syscall.RawConn) (err error) {
			rawErr := raw.Control(func(fd uintptr) { err = control(fd) })
			return errors.Join(rawErr, err)
		}
	}
	return d
}

// A socket is a UDP socket with a buffer for one exchange.
type socket struct {
	*net.UDPConn
	server netip.AddrPort
	reuse
	buffer [maxUDPSize + 1]byte // one more, to tell a datagram that was cut
}

// get returns a socket on a new random port. It is connected to server, so the
// kernel drops what comes from anywhere else.
func (d *dialer) get(ctx context.Context, server netip.AddrPort) (*socket, error) {
	if s := d.take(); s != nil {
		if s.server == server && s.reconnect() {
			return s, nil
		}
		_ = s.Close()
	}
	conn, err := d.DialUDP(ctx, "udp", netip.AddrPort{}, server)
	if err != nil {
		return nil, err
	}
	return &socket{UDPConn: conn, server: server}, nil
}

// take returns an idle socket, or nil.
func (d *dialer) take() (s *socket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if last := len(d.idle) - 1; last >= 0 {
		s, d.idle = d.idle[last], d.idle[:last]
	}
	return s
}

// put takes s back. It is kept only if nothing of this use can reach the next.
func (d *dialer) put(s *socket) {
	keep := s.disconnect()
	d.mu.Lock()
	if keep = keep && len(d.idle) < maxIdleSockets; keep {
		d.idle = append(d.idle, s)
	}
	d.mu.Unlock()
	if !keep {
		_ = s.Close()
	}
}

func (d *dialer) close() {
	for s := d.take(); s != nil; s = d.take() {
		_ = s.Close()
	}
}
