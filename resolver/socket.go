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

// A dialer makes the sockets that reach upstream servers.
type dialer struct {
	net.Dialer
	tcp *semaphore.Weighted // bounds the exchanges over TCP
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

// A socket is a UDP socket with buffers for one exchange.
type socket struct {
	*net.UDPConn
	out [headerSize + maxNameSize + 4 + optSize]byte
	in  [maxUDPSize + 1]byte // one more, to tell a datagram that was cut
}

var buffers = sync.Pool{New: func() any { return new(socket) }}

// get returns a socket on a new random port. It is connected to server, so the
// kernel drops what comes from anywhere else.
func (d *dialer) get(ctx context.Context, server netip.AddrPort) (*socket, error) {
	conn, err := d.DialUDP(ctx, "udp", netip.AddrPort{}, server)
	if err != nil {
		return nil, err
	}
	s := buffers.Get().(*socket)
	s.UDPConn = conn
	return s, nil
}

func (d *dialer) put(s *socket) {
	_ = s.Close()
	buffers.Put(s)
}

func (d *dialer) close() {}
