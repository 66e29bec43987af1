package relay

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Conn is one end of a relayed connection.
type Conn interface {
	net.Conn
	CloseWrite() error
	// Reset closes the connection with a TCP reset.
	Reset()
	// WaitRead blocks until Read would not. It may return Read's error in its
	// place. If it is a kernel socket's, it also obeys the read deadline.
	WaitRead() error
	// Unsent returns how many written bytes the peer has yet to acknowledge.
	Unsent() int
	// Broken reports whether the connection is no longer established in either
	// direction. Bytes that arrived earlier may still be readable.
	Broken() bool
}

// TCP returns the Conn of a kernel socket.
func TCP(c *net.TCPConn) Conn {
	raw, _ := c.SyscallConn() // This fails only for a nil connection.
	_ = raw.Control(func(fd uintptr) {
		// Without this option, reads would skip urgent bytes.
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_OOBINLINE, 1)
	})
	// If the process is killed, the peer must not take what it got for all that was sent.
	_ = c.SetLinger(0) // This fails only if the connection has ended.
	return &tcpConn{c, raw}
}

type tcpConn struct {
	*net.TCPConn
	raw syscall.RawConn
}

func (c *tcpConn) Close() error {
	_ = c.SetLinger(-1) // This fails only if the connection has ended.
	return c.TCPConn.Close()
}

func (c *tcpConn) Reset() { c.TCPConn.Close() }

func (c *tcpConn) WaitRead() error {
	var peekErr error
	err := c.raw.Read(func(fd uintptr) bool {
		var b [1]byte
		_, _, peekErr = unix.Recvfrom(int(fd), b[:], unix.MSG_PEEK)
		return !errors.Is(peekErr, unix.EAGAIN)
	})
	if err != nil {
		return err
	}
	return peekErr
}

func (c *tcpConn) Unsent() (n int) {
	_ = c.raw.Control(func(fd uintptr) { n, _ = unsent(int(fd)) }) // A closed socket has none.
	return n
}

func (c *tcpConn) Broken() bool {
	var peerErr error
	err := c.raw.Control(func(fd uintptr) { _, peerErr = unix.Getpeername(int(fd)) })
	return err != nil || peerErr != nil
}
