package run

import (
	"encoding/gob"
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl/ui"
)

// A channel is one end of a socket between the caller and init. Values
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

// sendFile sends a descriptor, and closes it here. The other end must read
// nothing else from this channel, since gob reads ahead.
func (c *channel) sendFile(f *os.File) error {
	defer f.Close()
	return unix.Sendmsg(c.fd, []byte{0}, unix.UnixRights(int(f.Fd())), nil, 0)
}

var errPeerGone = errors.New("the other end of the channel is closed")

func (c *channel) receiveFile() (*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4))
	n, controlLen, _, _, err := unix.Recvmsg(c.fd, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if errors.Is(err, unix.ECONNRESET) || err == nil && n == 0 {
		return nil, errPeerGone
	}
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlLen])
	if err != nil || len(messages) == 0 {
		return nil, errors.New("no descriptor came from init")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "from init"), nil
}

var errInitGone = errors.New("the run's init process ended unexpectedly")

// messages returns the two reports that init makes at most. Once it has gone,
// a failure that says so takes the place of those it didn't make.
func (c *channel) messages() <-chan message {
	messages := make(chan message, 2)
	go func() {
		for range cap(messages) {
			var m message
			if c.receive(&m) != nil {
				m.Failure = &failure{gone: true}
			}
			messages <- m
		}
	}()
	return messages
}

// A message is init's report to the caller. Unless it has a failure, the first
// means "ready" and the second has the command's status.
type message struct {
	Failure *failure
	Status  syscall.WaitStatus
}

// A failure is an error on its way between processes.
type failure struct {
	Text  string
	Hint  string
	Start *StartError
	// gone is set by the caller, in place of a report that init never made.
	gone bool
}

func failureOf(err error) *failure {
	f := &failure{Text: err.Error(), Hint: ui.HintOf(err)}
	errors.As(err, &f.Start)
	return f
}

func (f *failure) err() error {
	switch {
	case f == nil:
		return nil
	case f.gone:
		return errInitGone
	case f.Start != nil:
		return f.Start
	}
	return ui.Failure("%s", f.Text).Hint("%s", f.Hint)
}
