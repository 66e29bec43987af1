package local

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl"
)

// A channel is one end of a socket between two of a run's processes. Values
// travel as gob, which keeps arguments that aren't UTF-8 as they are.
type channel struct {
	*os.File
	fd      int
	encoder *gob.Encoder
	decoder *gob.Decoder
}

func newChannel() (near, far *channel, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return channelOn(fds[0]), channelOn(fds[1]), nil
}

func channelOn(fd int) *channel {
	f := os.NewFile(uintptr(fd), "channel")
	return &channel{File: f, fd: fd, encoder: gob.NewEncoder(f), decoder: gob.NewDecoder(f)}
}

func (c *channel) send(v any) error    { return c.encoder.Encode(v) }
func (c *channel) receive(v any) error { return c.decoder.Decode(v) }

func (c *channel) sendFile(fd int) error {
	return unix.Sendmsg(c.fd, []byte{0}, unix.UnixRights(fd), nil, 0)
}

func (c *channel) receiveFile() (fd int, err error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(c.fd, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) == 0 {
		return 0, io.ErrUnexpectedEOF
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return 0, err
	}
	return fds[0], nil
}

// reports returns the two reports that a helper makes at most. Once it has
// gone, a failure that says so takes the place of those it didn't make.
func (c *channel) reports(role string) <-chan report {
	reports := make(chan report, 2)
	go func() {
		for range cap(reports) {
			var r report
			if c.receive(&r) != nil {
				r.Failure = &failure{Text: "the run's " + role + " process ended unexpectedly"}
			}
			reports <- r
		}
	}()
	return reports
}

// A report is a helper's message to the caller. An empty one means "ready".
type report struct {
	Failure *failure
	Status  syscall.WaitStatus // from init
	Record  Record             // from the keeper
}

// A failure is an error on its way between processes.
type failure struct {
	Text, Hint string
	Start      *StartError
}

func failureOf(err error) *failure {
	f := &failure{Text: err.Error(), Hint: hostctl.Hint(err)}
	errors.As(err, &f.Start)
	return f
}

func (f *failure) err() error {
	if f.Start != nil {
		return f.Start
	}
	return &hostctl.Error{Err: errors.New(f.Text), Hint: f.Hint}
}
