package netstack

import (
	"io"
	"net/netip"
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
	usualBudget = 12 << 20
	// usualParts keeps about so many buffers of that budget for connections that have
	// given theirs up. Linux fills a window far below an earlier one only every 200 ms.
	usualParts = 32
	// bufferBudget bounds all other growth in one direction.
	bufferBudget = 8 << 20
	// growthParts limits one doubling to that part of the budget that is left.
	growthParts = 8
	// shrinkAfter is how long a send buffer outlasts its use. TCP can't take back a
	// window, so an idle receive buffer shrinks only when another needs its memory.
	shrinkAfter = time.Second
	// slowAfter is how many bytes must wait for the smallest buffer before a person could notice.
	slowAfter = 256 << 10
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

// A span reaches from the lowest sequence number that a connection has had to
// past the highest. Its ends don't wrap around.
type span struct{ low, high int64 }

// add takes in a segment, and returns how much longer the span has become.
func (s *span) add(sequence uint32, size int) int64 {
	before := s.high - s.low
	if before == 0 {
		s.low, s.high = int64(sequence), int64(sequence)
	}
	start := s.high + int64(int32(sequence-uint32(s.high)))
	s.low, s.high = min(s.low, start), max(s.high, start+int64(size))
	return s.high - s.low - before
}

// An endpoint is the stack's, with its buffers sized from the budgets.
type endpoint struct {
	*tcp.Endpoint // nil during the handshake
	stack         *Stack
	id            stack.TransportEndpointID
	dest          netip.AddrPort // the server's address, on whichever side that is
	entry         int64          // in the stack's journal
	established   atomic.Bool
	receiveSize   atomic.Int64 // changes under mu
	used          atomic.Int64 // when a byte was last read or written, as time since the stack's start
	unanswered    atomic.Bool  // That byte was written.
	arrived       span         // Only the link's reader uses it.
	// held is the length of that span, less what has been read. Unlike the stack's
	// count it includes segments that are out of order.
	held atomic.Int64
	// holding is set while the reader may have bytes that it has yet to pass on.
	holding atomic.Bool
	lent    atomic.Bool  // The receive buffer has given way, and the guest may still use its old window.
	starved atomic.Int64 // bytes that have passed a buffer which could not grow from the smallest size

	mu       sync.Mutex // taken before the stack's lock on the endpoint
	sendSize int64
	written  bool // since the shrink timer was set
	shrink   *time.Timer
	released bool
}

// newEndpoint is called before the handshake, and its caller must release the endpoint.
func (s *Stack) newEndpoint(id stack.TransportEndpointID, dest netip.AddrPort) *endpoint {
	e := &endpoint{stack: s, id: id, dest: dest, entry: s.journal.add(id), sendSize: minBuffer}
	e.receiveSize.Store(minBuffer)
	s.endpoints.Store(id, e)
	return e
}

// open is called once the handshake is complete.
func (e *endpoint) open(ep *tcp.Endpoint) {
	e.Endpoint = ep
	ep.SocketOptions().SetSendBufferSize(minBuffer, true) // This turns the stack's own tuning off.
	e.established.Store(true)
	e.growReceive(usualBuffer, usualBudget/2/usualBuffer) // The other half is for those that upload.
}

// ModerateRecvBuf turns the stack's own tuning off.
func (e *endpoint) ModerateRecvBuf(int) {}

func (e *endpoint) touch(written bool) {
	e.used.Store(int64(time.Since(e.stack.started)))
	e.unanswered.Store(written)
}

// LastUsed makes an endpoint a fair.Member. One is in use while it or its reader holds bytes.
func (e *endpoint) LastUsed() (at time.Time, carried bool) {
	if e.held.Load() != 0 || e.holding.Load() {
		return time.Now(), true
	}
	return e.stack.started.Add(time.Duration(e.used.Load())), true
}

// starve counts bytes that have passed the smallest buffer.
func (e *endpoint) starve(n int64) {
	if total := e.starved.Add(n); total >= slowAfter && total-n < slowAfter {
		e.stack.cfg.Slowed(e.dest)
	}
}

// Read enlarges the receive buffer if the guest had filled half of its window.
func (e *endpoint) Read(w io.Writer, opts tcpip.ReadOptions) (tcpip.ReadResult, tcpip.Error) {
	result, err := e.Endpoint.Read(w, opts)
	if result.Count > 0 {
		e.touch(false)
		e.held.Add(-int64(result.Count))
	}
	switch size := e.receiveSize.Load(); {
	case result.Count < minBuffer/4 || size >= maxBuffer || int64(result.Count+e.unread()) < size/4:
	case size >= usualBuffer:
		e.growReceive(2*size, growthParts)
	case !e.claimUsual(usualParts, shrinkAfter):
		e.starve(int64(result.Count))
	}
	return result, err
}

// expect counts a segment that is about to be delivered, and takes back a buffer
// that has given way. Otherwise the guest would have to send part of its window
// again, so any buffer that is empty just now gives way to this one.
func (e *endpoint) expect(sequence uint32, payload int) {
	e.held.Add(e.arrived.add(sequence, max(payload, 1))) // A bare FIN can be held too.
	if e.lent.Load() {
		e.claimUsual(1, 0)
	}
}

// claimUsual takes the receive buffer to the usual size, if need be at the cost of one that has been idle that long.
func (e *endpoint) claimUsual(parts int64, idle time.Duration) bool {
	for s := e.stack; !e.growReceive(usualBuffer, parts); {
		s.holdersMu.Lock()
		victim, found := s.holders.Victim(struct{}{}, idle)
		s.holdersMu.Unlock()
		if !found || !victim.lend() {
			return false
		}
	}
	return true
}

// lend shrinks a receive buffer of the usual size, unless it holds anything.
func (e *endpoint) lend() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.receiveSize.Load() != usualBuffer {
		return false
	}
	// In this order, either a segment on its way is seen here, or expect sees the flag.
	if e.lent.Store(true); e.held.Load() != 0 {
		e.lent.Store(false)
		return false
	}
	e.setReceiveSize(minBuffer)
	e.SocketOptions().SetReceiveBufferSize(minBuffer, true)
	e.stack.usual.give(usualBuffer - minBuffer)
	return true
}

// setReceiveSize records a size, and leaves the budgets and the stack to its caller, who holds e.mu.
func (e *endpoint) setReceiveSize(size int64) {
	e.receiveSize.Store(size)
	s := e.stack
	s.holdersMu.Lock()
	defer s.holdersMu.Unlock()
	if s.holders.Remove(struct{}{}, e); size == usualBuffer {
		s.holders.Add(struct{}{}, e)
	}
}

// growReceive reports false if the budget has no room for a receive buffer of the next size.
func (e *endpoint) growReceive(next, parts int64) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	size, from := e.receiveSize.Load(), &e.stack.receiving
	if size < usualBuffer {
		next, from = usualBuffer, &e.stack.usual
	}
	if e.released || size >= next {
		return true
	}
	if !from.take(next-size, parts) {
		return false
	}
	e.setReceiveSize(next)
	e.SocketOptions().SetReceiveBufferSize(next, true)
	e.lent.Store(false)
	return true
}

// Write first doubles the send buffer until p would fit twice, since the guest
// delays the ACK of a lone segment. It doubles it again if it is full.
func (e *endpoint) Write(p tcpip.Payloader, opts tcpip.WriteOptions) (int64, tcpip.Error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.written = true
	e.touch(true)
	for e.sendSize < 2*int64(p.Len()) && e.growSend() {
	}
	wanted := int64(p.Len())
	for {
		n, err := e.Endpoint.Write(p, opts)
		if _, full := err.(*tcpip.ErrWouldBlock); !full || !e.growSend() {
			if e.sendSize == minBuffer && 2*wanted > minBuffer {
				e.starve(n)
			}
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
	if size := e.receiveSize.Load(); size >= usualBuffer {
		e.setReceiveSize(minBuffer)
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
