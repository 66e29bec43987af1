package relay

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limabean/limabean/firewall/internal/inspect"
	"github.com/limabean/limabean/policy"
)

const (
	// maxBuffers bounds the full-size buffers in use. Past it, flows read
	// smallRead bytes at a time, so receivers that stall take little memory.
	maxBuffers = 256
	smallRead  = 4 << 10
	// bulkSize is the least that is worth splicing rather than copying.
	bulkSize = 16 << 10
)

var (
	buffers                  = sync.Pool{New: func() any { return new([inspect.MaxHeld]byte) }}
	buffersInUse, pipesInUse atomic.Int32
)

// The ends of a flow, apart from io.EOF and the errors of its source.
var (
	errWrite       = errors.New("the destination is gone")
	errStopped     = errors.New("no more bytes may pass")
	errIntercepted = errors.New("the connection is intercepted")
)

// A flow is one direction of a link. Only its own goroutine changes it.
type flow struct {
	src, dst Conn
	held     []byte // the start of a message that came in pieces
	bulk     bool   // the last read was large
	started  bool   // it has a goroutine, or is about to

	// These change under the link's mu.
	cleared    int64 // how many more bytes may pass
	incomplete bool  // held is waiting for the rest of its message
	done       bool
	halfClosed bool // its orderly end is being passed on
}

// unlimited reports whether the rest of the flow has been cleared.
func (f *flow) unlimited() bool { return f.cleared > inspect.All/2 }

// pump moves a flow's bytes until it ends, and returns why it did.
func (l *link) pump(f *flow) error {
	for {
		err := f.src.WaitRead()
		var n int
		if err == nil && f.bulk && f.cleared >= bulkSize {
			n, err = moveBulk(f.dst, f.src, f.cleared)
			l.sent(f, n)
		}
		if err == nil && n == 0 {
			err = l.copy(f)
		}
		if err != nil {
			return err
		}
	}
}

// copy reads once, sends what is cleared, and holds the rest.
func (l *link) copy(f *flow) error {
	var buf []byte
	if buffersInUse.Add(1) <= maxBuffers {
		pooled := buffers.Get().(*[inspect.MaxHeld]byte)
		defer buffers.Put(pooled)
		buf = pooled[:]
	} else {
		buf = make([]byte, min(len(f.held)+smallRead, inspect.MaxHeld))
	}
	defer buffersInUse.Add(-1)

	have := copy(buf, f.held)
	n, end := f.src.Read(buf[have:])
	if end != nil && !errors.Is(end, io.EOF) {
		return end
	}
	f.bulk = n >= smallRead
	rest, err := l.forward(f, buf[:have+n], end != nil)
	if err == nil && len(rest) != have && !l.relay.hold(l, len(rest)-have) {
		l.abandon(policy.TooManyConnections)
		return errStopped
	}
	if f.held = nil; err == nil || errors.Is(err, errIntercepted) {
		f.held = append(f.held, rest...)
	}
	if err != nil {
		l.relay.hold(l, -have)
	}
	return cmp.Or(err, end)
}

// forward sends as much of b as is cleared, and returns the rest.
func (l *link) forward(f *flow, b []byte, eof bool) ([]byte, error) {
	for len(b) > 0 {
		err := l.clear(f, b, eof)
		n := int(min(f.cleared, int64(len(b))))
		if n == 0 {
			return b, err
		}
		if f.dst == nil && !l.awaitServer() {
			return nil, errStopped
		}
		if _, err := f.dst.Write(b[:n]); err != nil {
			return nil, errWrite
		}
		l.sent(f, n)
		if b = b[n:]; err != nil {
			return b, err
		}
	}
	return nil, nil
}

// sent notes that n cleared bytes have been written.
func (l *link) sent(f *flow, n int) {
	l.used.Store(int64(time.Since(l.opened)))
	l.mu.Lock()
	f.cleared -= int64(n)
	refused := l.refusal != nil
	l.mu.Unlock()
	if refused && f == &l.down {
		l.explain()
	}
}

// clear has b inspected as far as it can be, and adds to f.cleared. If that stays
// zero and there is no error, the rest of a message has yet to come.
func (l *link) clear(f *flow, b []byte, eof bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for f.cleared < int64(len(b)) {
		var n int64
		var err error
		switch rest := b[f.cleared:]; {
		case l.closed, l.explained, f == &l.up && l.refusal != nil:
			return errStopped
		case f == &l.up:
			n, err = l.stream.FromClient(rest, eof)
		default:
			n, err = l.stream.FromServer(rest, eof)
			l.changed.Broadcast()
		}
		refusal, refused := errors.AsType[*inspect.Refusal](err)
		if f == &l.up {
			f.incomplete = n == 0 && err == nil
			l.updateTimeout()
		}
		switch {
		case refused:
			if l.refuse(refusal); refusal.Reply == inspect.Reset {
				l.closeLocked(true)
			}
			return errStopped
		case f == &l.up && l.intercepted != "":
			return errIntercepted
		case err != nil && f.cleared == 0 && l.down.done:
			return errStopped // It waits for a server that has no more to say.
		case err != nil && f.cleared == 0:
			l.changed.Wait()
		case n == 0:
			return nil
		}
		f.cleared += min(n, inspect.All-f.cleared)
	}
	return nil
}
