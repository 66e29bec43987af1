package netstack

import (
	"io"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/limabean/limabean/firewall/gateway/internal/link"
)

// A connection starts with small buffers, and doubles one that it fills for as
// long as the shared budget lasts. So many connections cost little, and a few are fast.
const (
	minBuffer = 2 * link.MinWindow
	maxBuffer = 1 << 20
	// usualBuffer is the receive buffer that a connection starts with while the
	// budget is ample. It has room for a burst of small segments.
	usualBuffer = 64 << 10
	// bufferBudget bounds the growth of all buffers in one direction.
	bufferBudget = 8 << 20
	// shrinkAfter is how long a send buffer outlasts its use. A receive buffer
	// never shrinks, since TCP can't take back a window.
	shrinkAfter = time.Second
)

// A budget is the memory that buffers may yet grow by.
type budget struct {
	mu   sync.Mutex
	left int64
}

// take reports whether it took n bytes. It gives a caller at most one part in
// share of what is left, so that there is something for later callers.
func (b *budget) take(n, share int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n > b.left/share {
		return false
	}
	b.left -= n
	return true
}

func (b *budget) give(n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.left += n
}

// An endpoint is the stack's, with its buffers sized from the budgets.
type endpoint struct {
	*tcp.Endpoint
	stack *Stack

	mu                    sync.Mutex // taken before the stack's lock on the endpoint
	sendSize, receiveSize int64
	written               bool // since the shrink timer was set
	shrink                *time.Timer
	released              bool
}

func newEndpoint(s *Stack, ep *tcp.Endpoint) *endpoint {
	e := &endpoint{Endpoint: ep, stack: s, sendSize: minBuffer, receiveSize: minBuffer}
	ep.SocketOptions().SetSendBufferSize(minBuffer, true) // This turns the stack's own tuning off.
	if s.receiving.take(usualBuffer-minBuffer, bufferBudget/2/usualBuffer) {
		e.receiveSize = usualBuffer
		ep.SocketOptions().SetReceiveBufferSize(usualBuffer, true)
	}
	return e
}

// ModerateRecvBuf turns the stack's own tuning off.
func (e *endpoint) ModerateRecvBuf(int) {}

// Read doubles the receive buffer if the guest had filled half of its window.
func (e *endpoint) Read(w io.Writer, opts tcpip.ReadOptions) (tcpip.ReadResult, tcpip.Error) {
	result, err := e.Endpoint.Read(w, opts)
	if result.Count < minBuffer/4 {
		return result, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if int64(result.Count+e.unread()) >= e.receiveSize/4 && e.grow(&e.receiveSize, &e.stack.receiving) {
		e.SocketOptions().SetReceiveBufferSize(e.receiveSize, true)
	}
	return result, err
}

// Write first doubles the send buffer until p would fit twice, since the guest
// delays the ACK of a lone segment. It doubles it again if it is full.
func (e *endpoint) Write(p tcpip.Payloader, opts tcpip.WriteOptions) (int64, tcpip.Error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.written = true
	for e.sendSize < 2*int64(p.Len()) && e.growSend() {
	}
	for {
		n, err := e.Endpoint.Write(p, opts)
		if _, full := err.(*tcpip.ErrWouldBlock); !full || !e.growSend() {
			return n, err
		}
	}
}

// grow doubles a size if the budget allows. The caller holds e.mu.
func (e *endpoint) grow(size *int64, from *budget) bool {
	if e.released || *size >= maxBuffer || !from.take(*size, 8) {
		return false
	}
	*size *= 2
	return true
}

// growSend is grow for the send buffer. The caller holds e.mu.
func (e *endpoint) growSend() bool {
	if !e.grow(&e.sendSize, &e.stack.sending) {
		return false
	}
	e.applySendSize()
	if e.shrink == nil {
		e.shrink = time.AfterFunc(shrinkAfter, e.shrinkIfIdle)
	}
	return true
}

// applySendSize takes the stack's lock, under which the stack writes back the
// size that it last read. The caller holds e.mu.
func (e *endpoint) applySendSize() {
	e.LockUser()
	defer e.UnlockUser()
	e.SocketOptions().SetSendBufferSize(e.sendSize, false)
}

func (e *endpoint) shrinkIfIdle() {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.released:
	case e.written || !e.sendQueueEmpty():
		e.written = false
		e.shrink.Reset(shrinkAfter)
	default:
		e.stack.sending.give(e.sendSize - minBuffer)
		e.sendSize, e.shrink = minBuffer, nil
		e.applySendSize()
	}
}

// release returns the buffers of a connection that has ended.
func (e *endpoint) release() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.shrink != nil {
		e.shrink.Stop()
	}
	e.stack.sending.give(e.sendSize - minBuffer)
	e.stack.receiving.give(e.receiveSize - minBuffer)
	e.sendSize, e.receiveSize, e.released = minBuffer, minBuffer, true
}

func (e *endpoint) unread() int {
	n, _ := e.GetSockOptInt(tcpip.ReceiveQueueSizeOption) // Only a listener has no queue.
	return n
}

// sendQueueEmpty reports whether the guest has acknowledged all that was written.
// The stack doesn't give the queue's length, but it says whether a buffer of one
// byte would have room.
func (e *endpoint) sendQueueEmpty() bool {
	e.LockUser()
	defer e.UnlockUser()
	switch e.EndpointState() {
	case tcp.StateFinWait1, tcp.StateClosing, tcp.StateLastAck:
		return false
	}
	options := e.SocketOptions()
	defer options.SetSendBufferSize(options.GetSendBufferSize(), false)
	options.SetSendBufferSize(1, false)
	return e.Readiness(waiter.WritableEvents) != 0
}
