//go:build linux

package lab

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// recordLimit bounds the bytes that a server keeps; it counts them all.
const recordLimit = 1 << 20

// A Record is what has arrived at a server. It is safe for concurrent use.
type Record struct {
	mu          sync.Mutex
	connections int
	bytes       int
	received    []byte
}

// Connections returns the number of TCP connections accepted.
func (r *Record) Connections() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.connections
}

// Bytes returns the number of bytes that the server has read.
func (r *Record) Bytes() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bytes
}

// Received returns the first mebibyte that the server has read, from all clients.
func (r *Record) Received() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return string(r.received)
}

func (r *Record) add(p []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes += len(p)
	r.received = append(r.received, p[:min(len(p), recordLimit-len(r.received))]...)
}

type recordedListener struct {
	*net.TCPListener
	record *Record
}

func (l recordedListener) Accept() (net.Conn, error) {
	c, err := l.TCPListener.Accept()
	if err != nil {
		return nil, err
	}
	l.record.mu.Lock()
	defer l.record.mu.Unlock()
	l.record.connections++
	return recordedConn{c, l.record}, nil
}

type recordedConn struct {
	net.Conn
	record *Record
}

func (c recordedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.record.add(p[:n])
	return n, err
}

// CloseWrite lets a handler half-close.
func (c recordedConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

// A Server is a TCP or UDP server that records what arrives.
type Server struct {
	Record
	Addr  netip.AddrPort
	close func()
}

// Close stops the server and closes its connections. The end of the test does too.
func (s *Server) Close() { s.close() }

// TCP starts a server that calls handle for each connection, then closes it.
func (h *Host) TCP(at netip.AddrPort, handle func(net.Conn)) *Server {
	h.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	s := new(Server)
	l := recordedListener{h.Listen(at), &s.Record}
	s.Addr = netip.AddrPortFrom(at.Addr(), l.Addr().(*net.TCPAddr).AddrPort().Port())
	s.close = func() {
		l.Close()
		cancel()
	}
	h.t.Cleanup(s.close)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				handle(conn)
			}()
		}
	}()
	return s
}

// Echo is a TCP handler that sends back what it reads.
func Echo(c net.Conn) { _, _ = io.CopyBuffer(c, c, make([]byte, 4096)) }

// Discard is a TCP handler that only reads.
func Discard(c net.Conn) { _, _ = io.Copy(io.Discard, c) }

// Chatter is a TCP handler that speaks first and never stops, while it reads.
func Chatter(c net.Conn) {
	go func() {
		for ; ; time.Sleep(10 * time.Millisecond) {
			if _, err := io.WriteString(c, "chatter\n"); err != nil {
				return
			}
		}
	}()
	Discard(c)
}

// UDP starts a server that sends each datagram back. The address must not be unspecified.
func (h *Host) UDP(at netip.AddrPort) *Server {
	h.t.Helper()
	conn := h.ListenUDP(at)
	s := &Server{Addr: conn.LocalAddr().(*net.UDPAddr).AddrPort(), close: func() { conn.Close() }}
	go func() {
		buf := make([]byte, 1<<16)
		for {
			n, from, err := conn.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			s.add(buf[:n])
			_, _ = conn.WriteToUDPAddrPort(buf[:n], from)
		}
	}()
	return s
}
