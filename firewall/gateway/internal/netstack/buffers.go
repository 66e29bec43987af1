package netstack

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/limabean/limabean/firewall/gateway/internal/link"
)

// A connection starts with small buffers, and doubles one that it fills for as
// long as the shared budget lasts. So many connections cost little, and a few are fast.
const (
	minBuffer = 2 * link.MinWindow
	maxBuffer = 1 << 20
	// usualBuffer is a receive buffer with room for a burst of small segments, and
	// for an upload at about 1 Gbit/s. Growth up to it has a budget of its own,
	// which the idle connections with larger buffers can't have used up.
	usualBuffer = 64 << 10
	usualBudget = 16 << 20
	// bufferBudget bounds all other growth in one direction.
	bufferBudget = 8 << 20
	// growthParts limits one doubling to that part of the budget that is left.
	growthParts = 8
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
// parts of what is left, so that there is something for later callers.
func (b *budget) take(n, parts int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n > b.left/parts {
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
	*tcp.Endpoint // nil during the handshake
	stack         *Stack
	id            stack.TransportEndpointID
	entry         int64 // in the stack's journal
	established   atomic.Bool
	receiveSize   atomic.Int64 // changes under mu
	used          atomic.Int64 // when a byte was last read or written, as time since the stack's start

	mu       sync.Mutex // taken before the stack's lock on the endpoint
	sendSize int64
	written  bool // since the shrink timer was set
	shrink   *time.Timer
	released bool
}

// newEndpoint is called before the handshake, and its caller must release the endpoint.
func (s *Stack) newEndpoint(id stack.TransportEndpointID) *endpoint {
	e := &endpoint{stack: s, id: id, entry: s.journal.add(id), sendSize: minBuffer}
	e.receiveSize.Store(minBuffer)
	s.endpoints.Store(id, e)
	return e
}

// open is called once the handshake is complete.
func (e *endpoint) open(ep *tcp.Endpoint) {
	e.Endpoint = ep
	ep.SocketOptions().SetSendBufferSize(minBuffer, true) // This turns the stack's own tuning off.
	e.established.Store(true)
	e.growReceive(usualBudget / 2 / usualBuffer) // The other half is for those that upload.
}

// ModerateRecvBuf turns the stack's own tuning off.
func (e *endpoint) ModerateRecvBuf(int) {}

func (e *endpoint) touch() { e.used.Store(int64(time.Since(e.stack.started))) }

// Read enlarges the receive buffer if the guest had filled half of its window.
func (e *endpoint) Read(w io.Writer, opts tcpip.ReadOptions) (tcpip.ReadResult, tcpip.Error) {
	result, err := e.Endpoint.Read(w, opts)
	if result.Count > 0 {
		e.touch()
	}
	if size := e.receiveSize.Load(); result.Count >= minBuffer/4 && size < maxBuffer && int64(result.Count+e.unread()) >= size/4 {
		e.growReceive(growthParts)
	}
	return result, err
}

// growReceive takes the receive buffer to the usual size, or doubles it from there.
func (e *endpoint) growReceive(parts int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	size := e.receiveSize.Load()
	next, from := 2*size, &e.stack.receiving
	if size < usualBuffer {
		next, from = usualBuffer, &e.stack.usual
	}
	if !e.released && from.take(next-size, parts) {
		e.receiveSize.Store(next)
		e.SocketOptions().SetReceiveBufferSize(next, true)
	}
}

// Write first doubles the send buffer until p would fit twice, since the guest
// delays the ACK of a lone segment. It doubles it again if it is full.
func (e *endpoint) Write(p tcpip.Payloader, opts tcpip.WriteOptions) (int64, tcpip.Error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.written = true
	e.touch()
	for e.sendSize < 2*int64(p.Len()) && e.growSend() {
	}
	for {
		n, err := e.Endpoint.Write(p, opts)
		if _, full := err.(*tcpip.ErrWouldBlock); !full || !e.growSend() {
			return n, err
		}
	}
}

// growSend doubles the send buffer if the budget allows. The caller holds e.mu.
func (e *endpoint) growSend() bool {
	if e.released || e.sendSize >= maxBuffer || !e.stack.sending.take(e.sendSize, growthParts) {
		return false
	}
	e.sendSize *= 2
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
	e.sendSize, e.released = minBuffer, true
	if size := e.receiveSize.Swap(minBuffer); size >= usualBuffer {
		e.stack.usual.give(usualBuffer - minBuffer)
		e.stack.receiving.give(size - usualBuffer)
	}
	e.stack.endpoints.CompareAndDelete(e.id, e)
	e.stack.journal.remove(e.entry)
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
	// Readiness also returns the guest's half-close, which it wasn't asked for.
	return e.Readiness(waiter.WritableEvents)&waiter.WritableEvents != 0
}
