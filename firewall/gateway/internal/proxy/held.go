package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy"
)

const (
	// smallBody is the most of a body that is held outside the budget, which the bound on requests makes safe.
	smallBody = 16 << 10
	// bodyTimeout is how long the guest has to send a body once there is memory for it.
	bodyTimeout = 2 * time.Minute
)

// A held is a body in memory. A large one is mapped, and not on the heap, so
// that it is freed at once and not at the next collection.
type held struct {
	mu      sync.Mutex // The transport may still be reading when the request ends.
	data    []byte
	mapping []byte
	freed   bool
	budget  *budget
	counted int
}

// readAll reads r to its end, which must come within limit bytes. It calls
// reserve before it takes more than a small body's memory.
func readAll(r io.Reader, limit int, reserve func() error) (_ *held, err error) {
	h := new(held)
	if h.data, err = io.ReadAll(io.LimitReader(r, smallBody+1)); err != nil || len(h.data) <= smallBody {
		return h, err
	}
	if err := reserve(); err != nil {
		return h, err
	}
	// Only the pages that are written take memory.
	if h.mapping, err = unix.Mmap(-1, 0, max(limit, smallBody)+1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE); err != nil {
		return h, err
	}
	n := copy(h.mapping, h.data)
	for err == nil && n < len(h.mapping) {
		var more int
		more, err = r.Read(h.mapping[n:])
		n += more
	}
	if h.data = h.mapping[:n]; n > limit {
		return h, policy.ErrBodyTooLarge
	} else if errors.Is(err, io.EOF) {
		err = nil
	}
	return h, err
}

// hold is readAll within the budget. The result must be freed, even with an error.
// setDeadline is the reader's, so that a guest that stalls can't keep the memory.
func (h *handler) hold(ctx context.Context, r io.Reader, limit int, setDeadline func(time.Time) error) (*held, error) {
	counted := 0
	body, err := readAll(r, limit, func() (err error) {
		if counted, err = h.reserve(ctx, limit); err != nil {
			return err
		}
		return setDeadline(time.Now().Add(bodyTimeout))
	})
	if counted > 0 && err == nil {
		_ = setDeadline(time.Time{}) // This fails only if the guest has gone.
	}
	body.budget, body.counted = &h.memory, min(counted, len(body.data))
	h.memory.release(counted - body.counted)
	return body, err
}

// Read gives the data once, and frees it at its end.
func (h *held) Read(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.freed && len(h.data) > 0 {
		return 0, net.ErrClosed
	}
	n := copy(p, h.data)
	if h.data = h.data[n:]; len(h.data) > 0 {
		return n, nil
	}
	h.freeLocked()
	return n, io.EOF
}

func (h *held) free() {
	if h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.freeLocked()
	}
}

func (h *held) freeLocked() {
	if h.freed {
		return
	}
	if h.freed = true; h.mapping != nil {
		_ = unix.Munmap(h.mapping) // This fails only for what isn't a mapping.
	}
	h.budget.release(h.counted)
}
