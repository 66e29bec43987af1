package secrets

import (
	"bufio"
	"net"
	"runtime"
	"sync"
	"time"
)

const (
	// maxBatch is how much may be waiting to be written before a writer waits too.
	maxBatch = 128 << 10
	// closeTimeout is how long the guest has to take the last bytes.
	closeTimeout = 30 * time.Second
)

var batches = sync.Pool{New: func() any { return new([]byte) }}

// A batchConn joins the writes that come while an earlier one is under way.
// crypto/tls writes each record by itself, and the guest's network costs far
// more for each write than for each byte. No timer holds anything back.
type batchConn struct {
	net.Conn
	mu      sync.Mutex
	changed sync.Cond
	pending *[]byte // nil if nothing is waiting
	err     error   // Once it is set, Write takes nothing more.
}

func newBatchConn(conn net.Conn) *batchConn {
	c := &batchConn{Conn: conn}
	c.changed.L = &c.mu
	return c
}

func (c *batchConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil && c.pending != nil && len(*c.pending)+len(p) > maxBatch {
		c.changed.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	if c.pending == nil {
		c.pending = batches.Get().(*[]byte)
		c.changed.Broadcast()
	}
	*c.pending = append(*c.pending, p...)
	return len(p), nil
}

// run does the writing. It closes the connection after Close, or a failure.
func (c *batchConn) run() {
	defer c.Conn.Close()
	for batch := c.take(); batch != nil; batch = c.take() {
		_, err := c.Conn.Write(*batch)
		*batch = (*batch)[:0]
		batches.Put(batch)
		if err != nil {
			c.Close()
			return
		}
	}
}

func (c *batchConn) take() (batch *[]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.pending == nil && c.err == nil {
		c.changed.Wait()
	}
	// Writers that are ready to run may add to the batch first.
	for size := 0; c.pending != nil && size < len(*c.pending); {
		size = len(*c.pending)
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
	batch, c.pending = c.pending, nil
	c.changed.Broadcast()
	return batch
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

// A bufferedConn reads several TLS records with one system call.
type bufferedConn struct {
	net.Conn
	r *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.r.Read(p) }
