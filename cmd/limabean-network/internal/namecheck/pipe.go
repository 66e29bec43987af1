//go:build linux

package namecheck

import (
	"errors"

	"golang.org/x/sys/unix"
)

// A pipe carries bytes between two sockets inside the kernel. A flow has one
// only while there are bytes in it.
type pipe struct {
	r, w int
	size int // bytes in it
}

// takePipe returns an empty pipe, or nil if there is none to be had.
func (l *loop) takePipe() *pipe {
	if p := l.spare; p != nil {
		l.spare = nil
		return p
	}
	if !l.pipes.take(1) {
		return nil
	}
	var fds [2]int
	if unix.Pipe2(fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		l.pipes.give(1)
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize) // a small one works too
	return &pipe{r: fds[0], w: fds[1]}
}

// returnPipe takes back an empty pipe.
func (l *loop) returnPipe(p *pipe) {
	if l.spare == nil {
		l.spare = p
	} else {
		l.closePipe(p)
	}
}

func (l *loop) closePipe(p *pipe) {
	unix.Close(p.r)
	unix.Close(p.w)
	l.pipes.give(1)
}

// fillPipe splices cleared bytes from the flow's source, and reports whether
// there were any. If not, and the flow goes on, a peek must find out why: splice
// also stops at urgent data.
func (c *conn) fillPipe(f *flow) bool {
	p := c.loop.takePipe()
	if p == nil {
		return false
	}
	n, err := splice(f.src.fd, p.w, int(min(f.cleared, pipeSize)))
	if n == 0 {
		c.loop.returnPipe(p)
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			c.sourceFailed(f)
		}
		return false
	}
	f.pipe, p.size = p, n
	f.cleared -= int64(n)
	return true
}

// emptyPipe splices to the flow's destination, and reports whether it took any.
func (c *conn) emptyPipe(f *flow) bool {
	n, err := splice(f.pipe.r, f.dst.fd, f.pipe.size)
	if err != nil {
		return c.sendFailed(f, err)
	}
	if f.pipe.size -= n; f.pipe.size == 0 {
		c.loop.returnPipe(f.pipe)
		f.pipe = nil
	}
	return true
}
