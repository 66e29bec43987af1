package proxy

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Large buffers save system calls, and a few transfers get them. When many run
// at once, the rest do without, so that memory stays bounded.
const (
	smallBuffer = 16 << 10 // the data of one TLS record
	largeBuffer = 256 << 10
	maxLarge    = 16
)

// closeTimeout is how long the guest has to take the last bytes.
const closeTimeout = 30 * time.Second

var (
	smallBuffers = sync.Pool{New: func() any { return new([smallBuffer]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
	largeInUse   atomic.Int32
)

// getLarge returns nil if none is free.
func getLarge() []byte {
	if largeInUse.Add(1) <= maxLarge {
		return largeBuffers.Get().(*[largeBuffer]byte)[:]
	}
	largeInUse.Add(-1)
	return nil
}

func putLarge(b []byte) {
	largeInUse.Add(-1)
	largeBuffers.Put((*[largeBuffer]byte)(b[:largeBuffer]))
}

// A batchConn joins the writes that come while an earlier one is under way.
// crypto/tls writes each record by itself, and the guest's network costs far
// more for each write than for each byte. No timer holds anything back.
type batchConn struct {
	net.Conn
	mu      sync.Mutex
	changed sync.Cond
	pending []byte // nil if nothing is waiting
	writing bool   // The connection is being written to.
	err     error  // Once it is set, Write takes nothing more.
}

func newBatchConn(conn net.Conn) *batchConn {
	c := &batchConn{Conn: conn}
	c.changed.L = &c.mu
	return c
}

func (c *batchConn) Write(p []byte) (written int, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for written < len(p) {
		switch {
		case c.err != nil:
			return written, c.err
		case c.pending == nil && c.beginBatch():
		case c.pending == nil && !c.writing:
			n, err := c.writeUnlocked(p[written:])
			return written + n, err
		case len(c.pending) == cap(c.pending):
			c.changed.Wait()
		default:
			n := min(len(p)-written, cap(c.pending)-len(c.pending))
			c.pending = append(c.pending, p[written:written+n]...)
			written += n
		}
	}
	return written, nil
}

func (c *batchConn) beginBatch() bool {
	if c.pending = getLarge()[:0]; c.pending != nil {
		c.changed.Broadcast()
	}
	return c.pending != nil
}

// writeUnlocked lets go of c.mu while it writes.
func (c *batchConn) writeUnlocked(p []byte) (int, error) {
	c.writing = true
	c.mu.Unlock()
	n, err := c.Conn.Write(p)
	c.mu.Lock()
	if c.writing = false; err != nil {
		c.err = err
	}
	c.changed.Broadcast()
	return n, err
}

// run writes the batches. It closes the connection after Close, or a failure.
func (c *batchConn) run() {
	defer c.Conn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		for c.writing || c.pending == nil && c.err == nil {
			c.changed.Wait()
		}
		if c.pending == nil {
			return
		}
		// Writers that are ready to run may add to the batch first.
		for size := 0; size < len(c.pending); {
			size = len(c.pending)
			c.mu.Unlock()
			runtime.Gosched()
			c.mu.Lock()
		}
		batch := c.pending
		c.pending = nil
		c.changed.Broadcast()
		_, _ = c.writeUnlocked(batch) // The next Write has the error.
		putLarge(batch)
	}
}

// SetWriteDeadline does nothing, because crypto/tls ends the deadline as soon as
// it has written its last record, which may still be waiting here.
func (c *batchConn) SetWriteDeadline(time.Time) error { return nil }

// Close makes run end once it has written what is waiting.
func (c *batchConn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = net.ErrClosed
	c.changed.Broadcast()
	return c.Conn.SetWriteDeadline(time.Now().Add(closeTimeout))
}

// A bufferedConn reads several TLS records with one system call. It has a buffer
// only while data comes faster than it is read.
type bufferedConn struct {
	net.Conn
	mu        sync.Mutex // Close gives the buffer back.
	buf, rest []byte
	bulk      bool // The last read from the socket was large.
}

func (c *bufferedConn) Read(p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.buf == nil {
		if c.bulk {
			c.buf = getLarge()
		}
		if c.buf == nil {
			n, err = c.Conn.Read(p)
			c.bulk = n >= smallBuffer
			return n, err
		}
		n, err = c.Conn.Read(c.buf) // A socket gives data or an error, never both.
		c.rest, c.bulk = c.buf[:n], n > smallBuffer
	}
	n = copy(p, c.rest)
	if c.rest = c.rest[n:]; len(c.rest) == 0 {
		c.release()
	}
	return n, err
}

func (c *bufferedConn) Close() error {
	err := c.Conn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.release()
	return err
}

func (c *bufferedConn) release() {
	if c.buf != nil {
		putLarge(c.buf)
	}
	c.buf, c.rest = nil, nil
}
