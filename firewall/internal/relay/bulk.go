package relay

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

// A filler is a Conn in user space that can read straight into its send buffer.
type filler interface {
	// Fill waits for room, and sends some of the next n bytes of src.
	Fill(src io.Reader, n int) (int, error)
}

// A large buffer takes all that a Conn in user space has gathered, so that the
// server is woken once for it. When all are in use, flows copy as usual.
const (
	largeSize       = 512 << 10
	maxLargeBuffers = 4
)

var (
	largeBuffers      = sync.Pool{New: func() any { return new([largeSize]byte) }}
	largeBuffersInUse atomic.Int32
)

// copyLarge is moveBulk for a source in user space.
func copyLarge(dst, src Conn, limit int64) (int, error) {
	defer largeBuffersInUse.Add(-1)
	if largeBuffersInUse.Add(1) > maxLargeBuffers {
		return 0, nil
	}
	buf := largeBuffers.Get().(*[largeSize]byte)
	defer largeBuffers.Put(buf)
	n, err := src.Read(buf[:min(limit, largeSize)])
	if n == 0 && errors.Is(err, io.EOF) {
		return 0, nil // The caller's read ends the flow.
	} else if n == 0 {
		return 0, err
	}
	if _, err := dst.Write(buf[:n]); err != nil {
		return 0, errWrite
	}
	return n, nil
}

// moveBulk moves up to limit bytes that have arrived at src, in the cheapest way
// that the two ends have. If it moves none, the caller must read instead.
func moveBulk(dst, src Conn, limit int64) (total int, err error) {
	if _, inUserSpace := src.(filler); inUserSpace {
		return copyLarge(dst, src, limit)
	}
	to, ok := dst.(filler)
	from, ok2 := src.(*tcpConn)
	if !ok || !ok2 {
		return splice(dst, src, limit)
	}
	source := &arrivedReader{Reader: from}
	for {
		var arrived int
		_ = from.raw.Control(func(fd uintptr) { arrived, _ = unread(int(fd)) }) // A closed socket has none.
		if arrived = int(min(int64(arrived), limit-int64(total))); arrived <= 0 {
			return total, nil
		}
		n, err := to.Fill(source, arrived)
		switch total += n; {
		case source.err != nil:
			return total, source.err
		case err != nil:
			return total, errWrite
		}
	}
}

// An arrivedReader reads bytes that are known to be there, so an end among them
// is a failure. It keeps its error, to tell that from the destination's.
type arrivedReader struct {
	io.Reader
	err error
}

func (r *arrivedReader) Read(b []byte) (n int, err error) {
	if n, r.err = r.Reader.Read(b); errors.Is(r.err, io.EOF) {
		r.err = io.ErrUnexpectedEOF
	}
	return n, r.err
}
