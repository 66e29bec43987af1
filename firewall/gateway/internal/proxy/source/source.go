// Package source reads a secret's value from a variable, a file or a command,
// and reads it again as the token rotates. No error holds anything that was read.
package source

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// A command is too slow to run for each request, so its output is cached.
const (
	refreshAfter = 20 * time.Second // Then it runs again in the background.
	expireAfter  = time.Minute      // Then requests wait for it.
	retryAfter   = time.Second      // This spaces the runs that a guest can cause.
	keepAfter    = 5 * time.Minute  // While the command fails, its last value serves for this long.
)

// A Source is safe for concurrent use.
type Source struct {
	read   func(context.Context) ([]byte, error)
	cached bool
	seen   func(value string)
	now    func() time.Time

	ctx     context.Context
	cancel  context.CancelFunc
	flight  singleflight.Group
	running sync.RWMutex // Each reading holds it for reading, so that Close can wait.

	mu   sync.Mutex
	last reading
	good reading // the last that had a value
}

type reading struct {
	value    string
	err      error
	at       time.Time
	rejected bool // A server has answered this value with a 401.
}

// New returns the source that spec describes: env:VAR, file:PATH or cmd:COMMAND.
// It calls seen with each value before any caller gets it.
func New(spec string, seen func(value string)) (*Source, error) {
	read, cached, err := reader(spec)
	if err != nil {
		return nil, err
	}
	// The monotonic clock stops while a laptop sleeps, and a token's life doesn't.
	s := &Source{read: read, cached: cached, seen: seen, now: func() time.Time { return time.Now().Round(0) }}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Close ends a command that is running.
func (s *Source) Close() {
	s.cancel()
	s.running.Lock()
	defer s.running.Unlock()
}

// Value returns the current value. The one before it serves while a command has
// only lately begun to fail, or a file is being rewritten, unless a server has refused it.
func (s *Source) Value(ctx context.Context) (string, error) {
	value, err := s.current(ctx)
	if err == nil || ctx.Err() != nil {
		return value, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	recent := s.cached && s.now().Sub(s.good.at).Abs() < keepAfter || errors.As(err, new(rewriting))
	if recent && s.good.value != "" && !s.good.rejected {
		return s.good.value, nil
	}
	return "", err
}

func (s *Source) current(ctx context.Context) (string, error) {
	if !s.cached {
		r := s.refresh()
		return r.value, r.err
	}
	last := s.latest()
	age := s.now().Sub(last.at).Abs()
	usable := last.err == nil && !last.rejected && age < expireAfter
	if age < retryAfter || usable && age < refreshAfter {
		return last.value, last.err
	}
	done := s.flight.DoChan("", func() (any, error) { return s.refresh(), nil })
	if usable {
		return last.value, nil
	}
	select {
	case result := <-done:
		r := result.Val.(reading)
		return r.value, r.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// Prime waits for the first reading, if there has been none.
func (s *Source) Prime(ctx context.Context) {
	if s.latest().at.IsZero() {
		_, _ = s.Value(ctx) // Err has the error.
	}
}

// Rejected notes that a server has refused the value, so that the next request reads the source again.
func (s *Source) Rejected(value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.value == value {
		s.last.rejected = true
	}
	if s.good.value == value {
		s.good.rejected = true
	}
}

// Err returns what is wrong with the source. It runs no command.
func (s *Source) Err() error {
	if !s.cached {
		return s.refresh().err
	}
	return s.latest().err
}

func (s *Source) latest() reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

func (s *Source) refresh() (r reading) {
	s.running.RLock()
	defer s.running.RUnlock()
	var data []byte
	if data, r.err = s.read(s.ctx); r.err == nil {
		r.value, r.err = token(data)
	}
	if r.err == nil {
		s.seen(r.value)
	}
	r.at = s.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last = r; r.err == nil {
		s.good = r
	}
	return r
}
