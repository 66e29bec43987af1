package relay

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

func unsent(fd int) (int, error) { return unix.IoctlGetInt(fd, unix.SIOCOUTQ) }
func unread(fd int) (int, error) { return unix.IoctlGetInt(fd, unix.SIOCINQ) }

const (
	maxPipes = 32      // When all are in use, bytes are copied instead.
	pipeSize = 1 << 20 // This is the most that Linux gives without privilege.
)

// A pipe carries bytes between two sockets inside the kernel. Its files close
// when the pool drops it.
type pipe struct {
	r, w     *os.File
	rfd, wfd int
}

var pipes = sync.Pool{New: func() any {
	var fds [2]int
	if unix.Pipe2(fds[:], unix.O_CLOEXEC) != nil {
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize) // A small one works too.
	return &pipe{os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe"), fds[0], fds[1]}
}}

// splice moves up to limit bytes that have arrived at src, without copying
// them. If it moves none, the caller must read instead.
//
// io.Copy splices too, but it keeps a pipe while it waits for an idle source,
// stalls at urgent data, and doesn't say which end failed.
func splice(dst, src Conn, limit int64) (int, error) {
	from, ok := src.(*tcpConn)
	to, ok2 := dst.(*tcpConn)
	defer pipesInUse.Add(-1)
	if pipesInUse.Add(1) > maxPipes || !ok || !ok2 {
		return 0, nil
	}
	p, ok := pipes.Get().(*pipe)
	if !ok {
		return 0, nil
	}
	var total int
	var err error
	move := func(in, out, most int) int {
		n, spliceErr := unix.Splice(in, nil, out, nil, most, unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK)
		err = spliceErr
		return max(int(n), 0)
	}
	_ = from.raw.Control(func(fd uintptr) { total = move(int(fd), p.wfd, int(min(limit, pipeSize))) })
	if total == 0 {
		pipes.Put(p)
		if errors.Is(err, unix.EAGAIN) {
			return 0, nil
		}
		return 0, err
	}
	left := total
	_ = to.raw.Write(func(fd uintptr) bool {
		for err = nil; left > 0 && err == nil; {
			left -= move(p.rfd, int(fd), left)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if left > 0 {
		p.r.Close()
		p.w.Close()
		return 0, errWrite
	}
	pipes.Put(p)
	return total, nil
}
