package relay

import (
	"errors"
	"io"
)

// A filler is a Conn in user space that can read straight into its send buffer.
type filler interface {
	// Fill waits for room, and sends some of the next n bytes of src.
	Fill(src io.Reader, n int) (int, error)
}

// moveBulk moves up to limit bytes that have arrived at src, with no buffer of
// the relay's in between. If it moves none, the caller must read instead.
func moveBulk(dst, src Conn, limit int64) (total int, err error) {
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
