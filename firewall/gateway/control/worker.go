package control

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// ControlFD is the descriptor on which `limabean-gateway worker` finds its [Control].
const ControlFD = 3

// TapMTU is the MTU that a tap device should have when it is a gateway's link.
const TapMTU = 65520

// A Message is one byte on a [Control].
type Message byte

// The messages to a worker. Those that attach a link carry its descriptor, and
// replace any earlier link.
const (
	AttachTap      Message = 't' // a tap device, opened with IFF_TAP|IFF_NO_PI|IFF_VNET_HDR
	AttachStream   Message = 's' // a stream of frames, each after its length, as QEMU sends them
	AttachDatagram Message = 'd' // a socket with a frame in each datagram, as vz has
	Drain          Message = 'f' // pass on what the guest has sent, for at most 2 s
	Ping           Message = 'p' // reply unless some part is stuck
)

// The messages from a worker.
const (
	Ready   Message = 'R' // the policy is in force, and the status socket answers
	Drained Message = 'F' // the reply to Drain
	Pong    Message = 'P' // the reply to Ping
	failed  Message = 'E' // the text of the error that ends the worker follows
)

// A Control is the socket between a gateway's worker and the process that
// started it, which is the keeper or `limabean run`. The worker ends when it closes.
type Control struct{ conn *net.UnixConn }

// NewControl returns the parent's end, and the file to give the worker as [ControlFD].
func NewControl() (*Control, *os.File, error) {
	ours, theirs, err := SocketPair()
	if err != nil {
		return nil, nil, err
	}
	return &Control{ours}, theirs, nil
}

// OpenControl takes over the worker's end.
func OpenControl(f *os.File) (*Control, error) {
	conn, err := unixConn(f)
	if err != nil {
		return nil, err
	}
	return &Control{conn}, nil
}

// SocketPair returns one end of a Unix stream to use, and one for another process.
func SocketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock() // macOS has no SOCK_CLOEXEC.
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	if ours, err = unixConn(os.NewFile(uintptr(fds[0]), "socket")); err != nil {
		syscall.Close(fds[1])
		return nil, nil, err
	}
	return ours, os.NewFile(uintptr(fds[1]), "socket"), nil
}

func unixConn(f *os.File) (*net.UnixConn, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	if conn, ok := conn.(*net.UnixConn); ok {
		return conn, nil
	}
	conn.Close()
	return nil, errors.New("not a Unix socket")
}

// Send sends m, with a copy of link's descriptor unless link is nil.
func (c *Control) Send(m Message, link syscall.Conn) error {
	if link == nil {
		_, err := c.conn.Write([]byte{byte(m)})
		return err
	}
	raw, err := link.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		_, _, err = c.conn.WriteMsgUnix([]byte{byte(m)}, syscall.UnixRights(int(fd)), nil)
	})
	return errors.Join(controlErr, err)
}

// Receive returns the next message, and the descriptor that came with it or nil.
// The file is in non-blocking mode, so closing it interrupts a read.
func (c *Control) Receive() (Message, *os.File, error) {
	b, fd, err := ReceiveFD(c.conn)
	if err != nil || fd < 0 {
		return Message(b), nil, err
	}
	if err := syscall.SetNonblock(fd, true); err != nil {
		syscall.Close(fd)
		return 0, nil, err
	}
	return Message(b), os.NewFile(uintptr(fd), "link"), nil
}

// Fail tells the parent why the worker is about to end.
func (c *Control) Fail(cause error) {
	_, _ = c.conn.Write(append([]byte{byte(failed)}, cause.Error()...)) // The parent may have ended first.
	c.Close()
}

// A WorkerError is the cause that a worker gave for its end.
type WorkerError string

func (e WorkerError) Error() string { return string(e) }

// Await returns once m has come. It fails if the worker ends first.
func (c *Control) Await(m Message) error {
	got, _, err := c.Receive()
	switch {
	case err != nil || got == m:
		return err
	case got == failed:
		text, _ := io.ReadAll(io.LimitReader(c.conn, maxText)) // What has come is the best there is.
		return WorkerError(text)
	}
	return fmt.Errorf("the gateway sent %q in place of %q", got, m)
}

// StopReceiving makes Receive fail, and leaves the socket open for Fail.
func (c *Control) StopReceiving() { _ = c.conn.SetReadDeadline(time.Unix(1, 0)) } // A closed socket fails too.

// Close closes the socket, which ends the worker.
func (c *Control) Close() error { return c.conn.Close() }

// ReceiveFD reads one byte, and the descriptor that came with it or -1.
func ReceiveFD(conn *net.UnixConn) (b byte, fd int, err error) {
	data, oob := make([]byte, 1), make([]byte, syscall.CmsgSpace(4))
	_, oobn, _, _, err := conn.ReadMsgUnix(data, oob)
	if err != nil || oobn == 0 {
		return data[0], -1, err
	}
	messages, err := syscall.ParseSocketControlMessage(oob[:oobn])
	if err != nil || len(messages) == 0 {
		return 0, -1, errors.New("a malformed control message")
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return 0, -1, errors.New("a control message without a descriptor")
	}
	for _, extra := range fds[1:] {
		syscall.Close(extra)
	}
	return data[0], fds[0], nil
}
