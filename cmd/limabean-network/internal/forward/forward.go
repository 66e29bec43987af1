// Package forward lets a gateway's forwarded ports reach the servers that listen
// only on the guest's loopback, as most development servers do. It needs no privileges.
package forward

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/policy/setup"
)

const (
	// portTimeout is how long the gateway has to name the port.
	portTimeout = 10 * time.Second
	// acceptPause is the wait after a failed accept, as when no descriptor is free.
	acceptPause = 100 * time.Millisecond
)

// Command returns the command that a gateway's guest runs as a service.
func Command() *cobra.Command {
	return &cobra.Command{
		Use:    "forward",
		Short:  "Carry the gateway's forwarded ports to this VM's loopback",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			l, err := net.ListenTCP("tcp4", &net.TCPAddr{Port: setup.ForwarderPort})
			if err != nil {
				return err
			}
			for {
				if conn, err := l.AcceptTCP(); err == nil {
					go serve(conn)
				} else {
					time.Sleep(acceptPause)
				}
			}
		},
	}
}

// serve takes only the gateway's connections, so that a container can't reach the loopback.
func serve(caller *net.TCPConn) {
	defer caller.Close()
	var port uint16
	if caller.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap() != setup.HostAddr ||
		caller.SetReadDeadline(time.Now().Add(portTimeout)) != nil ||
		binary.Read(caller, binary.BigEndian, &port) != nil || caller.SetReadDeadline(time.Time{}) != nil {
		return
	}
	server, err := dial(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
	if err != nil {
		// Node takes "localhost" for ::1.
		if server, err = dial(netip.IPv6Loopback(), port); err != nil {
			return
		}
	}
	defer server.Close()
	_, _ = caller.Write([]byte{0}) // The copies meet any error again.
	var copies sync.WaitGroup
	copies.Go(func() { pass(server, caller) })
	pass(caller, server)
	copies.Wait()
}

func dial(addr netip.Addr, port uint16) (*net.TCPConn, error) {
	return net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
}

// pass copies one direction. It passes on its end as a half-close, and a failure as a reset.
func pass(dst, src *net.TCPConn) {
	if _, err := io.Copy(dst, src); err == nil && dst.CloseWrite() == nil {
		return
	}
	for _, conn := range []*net.TCPConn{dst, src} {
		_ = conn.SetLinger(0) // This fails only if the connection has ended.
		conn.Close()
	}
}
