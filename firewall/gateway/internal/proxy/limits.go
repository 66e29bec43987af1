package proxy

import (
	"context"
	"sync"
	"time"

	"github.com/limabean/limabean/policy"
)

// The bounds on requests in progress. Past sharedRequests, only a host that has
// few may start another, so that one busy host can't shut out the rest.
const (
	sharedRequests = 384
	fewRequests    = 16
	maxRequests    = 512

	// A request that finds no room waits this long for it, unless so many do already.
	maxWait    = time.Minute
	maxWaiting = 256
)

// Past manyClients connections, each is closed after its response, so that idle ones take little memory.
const manyClients = 400

// The memory for the bodies that are being judged or sent on. A large body
// counts as at most largeBodies, so that the rest is always there for small ones.
const (
	bodyMemory  = 48 << 20
	largeBodies = 40 << 20
	// maxWithDecoded bounds a compressed body together with its decoded copy.
	maxWithDecoded = 80 << 20
	// noticeableWait is how long a request waits for that memory before the log says so.
	noticeableWait = time.Second
)

// A gate lets goroutines wait until something that they share has room.
type gate struct {
	mu      sync.Mutex
	changed chan struct{} // nil unless somebody waits
}

// enter calls take, with mu held, until it succeeds or ctx ends.
func (g *gate) enter(ctx context.Context, take func() bool) error {
	for {
		g.mu.Lock()
		if take() {
			g.mu.Unlock()
			return nil
		}
		if g.changed == nil {
			g.changed = make(chan struct{})
		}
		changed := g.changed
		g.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// leave calls give with mu held, and wakes those that wait.
func (g *gate) leave(give func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if give(); g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

// slots counts the requests in progress.
type slots struct {
	gate
	active, waiting int
	byHost          map[policy.Name]int
}

func (s *slots) take(host policy.Name) bool {
	if s.active >= maxRequests || s.active >= sharedRequests && s.byHost[host] >= fewRequests {
		return false
	}
	if s.byHost == nil {
		s.byHost = map[policy.Name]int{}
	}
	s.active++
	s.byHost[host]++
	return true
}

// acquire reports whether the request may start. It calls waits first, if it has to wait.
func (s *slots) acquire(ctx context.Context, host policy.Name, waits func()) bool {
	s.mu.Lock()
	if taken := s.take(host); taken || s.waiting >= maxWaiting {
		s.mu.Unlock()
		return taken
	}
	s.waiting++
	s.mu.Unlock()
	waits()
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	err := s.enter(ctx, func() bool { return s.take(host) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting--
	return err == nil
}

func (s *slots) release(host policy.Name) {
	s.leave(func() {
		s.active--
		if s.byHost[host]--; s.byHost[host] == 0 {
			delete(s.byHost, host)
		}
	})
}

// A budget counts the memory of bodies. Nobody waits for more of it while
// holding some, so waiting can't deadlock.
type budget struct {
	gate
	used int
	// decoding is held for as long as a large decoded copy exists, which is only while it is judged.
	decoding sync.Mutex
}

func (h *handler) logWait() { h.config.Failed(h.refusal(nil, policy.WaitedForRoom)) }

// reserve waits for room in the budget for n bytes, and returns what it has counted.
func (h *handler) reserve(ctx context.Context, n int) (int, error) {
	defer time.AfterFunc(noticeableWait, h.logWait).Stop()
	b, n := &h.memory, min(n, largeBodies)
	err := b.enter(ctx, func() bool {
		if b.used+n > bodyMemory {
			return false
		}
		b.used += n
		return true
	})
	if err != nil {
		return 0, err
	}
	return n, nil
}

func (b *budget) release(n int) {
	if n > 0 {
		b.leave(func() { b.used -= n })
	}
}
