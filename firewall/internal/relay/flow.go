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
	maxBuffers = 64
	smallRead  = 4 << 10
	// bulkSize is the least that is worth splicing rather than copying.
	bulkSize = 16 << 10
)

var (
	buffers                  = sync.Pool{New: func() any { return new([inspect.MaxPending]byte) }}
	buffersInUse, pipesInUse atomic.Int32
)

// The ends of a flow, apart from io.EOF and the errors of its source.
var (
	errWrite       = errors.New("the destination is gone")
	errStopped     = errors.New("no more bytes may pass")
	errIntercepted = errors.New("the connection is intercepted")
)

// A flowState says whether a flow has ended, and how.
type flowState uint8

const (
	flowing    flowState = iota
	stopped              // by an error or a refusal
	halfClosed           // by an orderly end, which is being passed on
)

// A flow is one direction of a session. Only its own goroutine changes it.
type flow struct {
	src, dst Conn
	pending  []byte // the start of a message that came in pieces
	bulk     bool   // the last read was large
	started  bool   // it has a goroutine, or is about to

	// These change under the session's mu.
	cleared    int64 // how many more bytes may pass
	incomplete bool  // pending is waiting for the rest of its message
	state      flowState
}

// unlimited reports whether the rest of the flow has been cleared.
func (f *flow) unlimited() bool { return f.cleared > inspect.All/2 }

// pump moves a flow's bytes until it ends, and returns why it did.
func (s *session) pump(f *flow) error {
	for {
		err := f.src.WaitRead()
		var n int
		if err == nil && f.bulk && f.cleared >= bulkSize {
			n, err = moveBulk(f.dst, f.src, f.cleared)
			s.sent(f, n)
		}
		if err == nil && n == 0 {
			err = s.copy(f)
		}
		if err != nil {
			return err
		}
	}
}

// copy reads once, sends what is cleared, and keeps the rest for the next read.
func (s *session) copy(f *flow) error {
	var buf []byte
	if buffersInUse.Add(1) <= maxBuffers {
		pooled := buffers.Get().(*[inspect.MaxPending]byte)
		defer buffers.Put(pooled)
		buf = pooled[:]
	} else {
		buf = make([]byte, smallRead)
	}
	defer buffersInUse.Add(-1)

	have := len(f.pending)
	n, end := f.src.Read(buf[:min(len(buf), inspect.MaxPending-have)])
	if end != nil && !errors.Is(end, io.EOF) {
		return end
	}
	f.bulk = n >= smallRead
	all := buf[:n]
	if have > 0 {
		all = append(f.pending, all...) // A message that comes in many pieces isn't copied for each.
	}
	rest, err := s.forward(f, all, end != nil)
	if err == nil && len(rest) != have && !s.relay.reserve(s, len(rest)-have) {
		s.abandon(policy.TooManyConnections)
		return errStopped
	}
	switch {
	case err != nil && !errors.Is(err, errIntercepted):
		f.pending = nil
	case have > 0 && len(rest) == len(all):
		f.pending = all
	default:
		f.pending = append([]byte(nil), rest...)
	}
	if err != nil {
		s.relay.reserve(s, -have)
	}
	return cmp.Or(err, end)
}

// forward sends as much of b as is cleared, and returns the rest.
func (s *session) forward(f *flow, b []byte, eof bool) ([]byte, error) {
	for len(b) > 0 {
		err := s.inspect(f, b, eof)
		n := int(min(f.cleared, int64(len(b))))
		if n == 0 {
			return b, err
		}
		if f.dst == nil && !s.awaitServer() {
			return nil, errStopped
		}
		if _, err := f.dst.Write(b[:n]); err != nil {
			return nil, errWrite
		}
		s.sent(f, n)
		if b = b[n:]; err != nil {
			return b, err
		}
	}
	return nil, nil
}

// sent notes that n cleared bytes have been written.
func (s *session) sent(f *flow, n int) {
	s.used.Store(int64(time.Since(s.opened)))
	s.mu.Lock()
	f.cleared -= int64(n)
	refused := s.state == refusing
	s.mu.Unlock()
	if refused && f == &s.down {
		s.explain()
	}
}

// inspect has b judged as far as it can be, and adds to f.cleared. If that stays
// zero and there is no error, the rest of a message has yet to come.
func (s *session) inspect(f *flow, b []byte, eof bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for f.cleared < int64(len(b)) {
		var n int64
		var err error
		switch rest := b[f.cleared:]; {
		case s.state >= explained, f == &s.up && s.state == refusing:
			return errStopped
		case f == &s.up:
			n, err = s.stream.FromClient(rest, eof)
		default:
			n, err = s.stream.FromServer(rest, eof)
			s.changed.Broadcast()
		}
		refusal, refused := errors.AsType[*inspect.Refusal](err)
		if f == &s.up {
			f.incomplete = n == 0 && err == nil
			s.updateTimeout()
		}
		switch {
		case refused:
			if s.refuse(refusal); refusal.Reply == inspect.Reset {
				s.closeLocked(true)
			}
			return errStopped
		case f == &s.up && s.intercepted != "":
			return errIntercepted
		case err != nil && f.cleared == 0 && s.down.state != flowing:
			return errStopped // It waits for a server that has no more to say.
		case err != nil && f.cleared == 0:
			s.changed.Wait()
		case n == 0:
			return nil
		}
		f.cleared += min(n, inspect.All-f.cleared)
	}
	return nil
}
