package keeper

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/limabean/limabean/firewall/gateway/control"
)

const (
	lengthSize = 4
	// maxFrame is the most that QEMU sends or takes.
	maxFrame   = 4096 + 65536
	copyBuffer = 256 << 10
	// socketBuffer holds a few copies. The kernel may grant less.
	socketBuffer = 1 << 20
)

// A streamLink is QEMU's. Each worker gets a stream of its own, and only whole
// frames are copied, so one that dies in mid-frame leaves the VM's in step.
type streamLink struct {
	vm      *net.UnixConn
	worker  atomic.Pointer[net.UnixConn]
	copying sync.WaitGroup
	used    bool
}

func newStreamLink(vm *net.UnixConn) *streamLink {
	_ = vm.SetWriteBuffer(socketBuffer) // The default size works too.
	return &streamLink{vm: vm}
}

func (l *streamLink) giveTo(c *control.Control) error {
	ours, theirs, err := control.SocketPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	_ = ours.SetWriteBuffer(socketBuffer) // The default size works too.
	if last := l.worker.Swap(ours); last != nil {
		last.Close()
	}
	// Go lets one Write at a time use a socket, so the last worker's frames can't mix with these.
	l.copying.Go(func() { copyFrames(ours, func(frames []byte) { _, _ = l.vm.Write(frames) }) })
	return c.Send(control.AttachStream, theirs)
}

// hold drops the VM's frames while no worker takes them.
func (l *streamLink) hold(context.Context) bool {
	copyFrames(l.vm, func(frames []byte) {
		l.used = true
		if worker := l.worker.Load(); worker != nil {
			_, _ = worker.Write(frames)
		}
	})
	return l.used
}

func (l *streamLink) close() {
	l.vm.Close()
	if worker := l.worker.Load(); worker != nil {
		worker.Close()
	}
	l.copying.Wait()
}

// copyFrames passes on runs of whole frames, each after its length, until src
// ends. It skips a frame that is too long.
func copyFrames(src io.Reader, write func(frames []byte)) {
	buf := make([]byte, copyBuffer)
	var have int
	var skip int64 // what has yet to come of a frame that is too long
	for {
		n, err := src.Read(buf[have:])
		rest := buf[:have+n]
		for more := true; more; {
			skipped := min(skip, int64(len(rest)))
			rest, skip = rest[skipped:], skip-skipped
			whole, tooLong := measureFrames(rest)
			if whole > 0 {
				write(rest[:whole])
			}
			rest, skip, more = rest[whole:], skip+tooLong, tooLong > 0
		}
		if have = copy(buf, rest); err != nil {
			return
		}
	}
}

// measureFrames returns the size of the whole frames at the start of b, and of
// the frame after them if that is too long.
func measureFrames(b []byte) (whole int, tooLong int64) {
	for len(b)-whole >= lengthSize {
		size := lengthSize + int64(binary.BigEndian.Uint32(b[whole:]))
		if size > lengthSize+maxFrame {
			return whole, size
		}
		if size > int64(len(b)-whole) {
			break
		}
		whole += int(size)
	}
	return whole, 0
}
