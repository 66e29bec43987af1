//go:build linux

package resolver

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lookupTimeout ends a lookup before the 5 s that clients wait.
	lookupTimeout = 3 * time.Second
	// patience is how long a server has before the next one is asked too.
	patience = 400 * time.Millisecond
	// resendAfter is the wait between queries once every server has had one.
	resendAfter = time.Second
	// turn is how long one of several exchanges is listened to at a time.
	turn = 100 * time.Millisecond
	// benchTime is how long servers that were passed over are asked last.
	benchTime = time.Minute
	// maxChases bounds the queries for CNAME targets in one lookup.
	maxChases = 8
)

var (
	errNoServers = errors.New("no upstream DNS server is configured")
	errTimeout   = errors.New("no upstream DNS server answered in time")
)

// An upstream is one list of servers, with what they have answered.
type upstream struct {
	servers []netip.AddrPort
	sockets *socketPool
	cache   cache
	standIn atomic.Pointer[standIn]

	mu      sync.Mutex
	flights map[question]*flight
}

// A standIn is a server that answered when those before it didn't.
type standIn struct {
	index int
	until time.Time
}

// A flight is a question that is being asked. Its result is set before done.
type flight struct {
	done   sync.WaitGroup
	answer answer
	err    error
}

// lookup asks the servers, and caches what they say. Callers with the same
// question share one query, so that repeating it doesn't improve a forger's
// odds (RFC 5452 section 5).
func (u *upstream) lookup(ctx context.Context, q question, now func() time.Time) (answer, error) {
	f, first := u.join(q)
	if first {
		if f.answer, f.err = u.resolve(ctx, q); f.err == nil {
			u.cache.put(q, f.answer, now())
		}
		u.mu.Lock()
		delete(u.flights, q)
		u.mu.Unlock()
		f.done.Done()
	}
	f.done.Wait()
	return f.answer, f.err
}

// join returns the flight for q, and whether the caller has to carry it out.
func (u *upstream) join(q question) (f *flight, first bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if f := u.flights[q]; f != nil {
		return f, false
	}
	if u.flights == nil {
		u.flights = make(map[question]*flight)
	}
	f = new(flight)
	f.done.Add(1)
	u.flights[q] = f
	return f, true
}

// resolve answers q, following a CNAME chain that a server left unfinished.
func (u *upstream) resolve(ctx context.Context, q question) (answer, error) {
	deadline := time.Now().Add(lookupTimeout)
	ttl := uint32(maxCacheTTL)
	for range 1 + maxChases {
		resp, err := u.ask(ctx, q, deadline)
		if err != nil {
			return answer{}, err
		}
		resp.limitTTL(ttl)
		if resp.alias == "" {
			return resp.answer, nil
		}
		q.name, ttl = resp.alias, resp.ttl
	}
	return answer{}, errAliasLoop
}

// ask returns the first usable response to q. It starts with one server, and
// asks the next whenever all have failed or patience runs out. Slow exchanges
// are still listened to after that, in turns. A repeat is a new exchange, in
// case the first one's port was at fault.
func (u *upstream) ask(ctx context.Context, q question, deadline time.Time) (response, error) {
	open := make([]exchange, 0, 2)
	defer func() {
		for _, e := range open {
			u.sockets.put(e.socket)
		}
	}()
	var (
		now    = time.Now()
		first  = u.first(now)
		asked  int
		next   time.Time // when to start another exchange
		failed = errNoServers
	)
	for ; now.Before(deadline) && ctx.Err() == nil; now = time.Now() {
		if len(open) == 0 && asked >= len(u.servers) {
			return response{}, failed
		}
		if len(open) == 0 || now.After(next) {
			index := (first + asked) % len(u.servers)
			if asked++; asked < len(u.servers) {
				next = now.Add(patience)
			} else {
				next = now.Add(resendAfter)
			}
			e, err := u.send(index, q)
			if err != nil {
				failed = fmt.Errorf("%v: %w", u.servers[index], err)
				continue
			}
			open = slices.Insert(open, 0, e)
		}
		e := open[0]
		resp, err := e.poll(ctx, now, deadline)
		if err == nil {
			if e.index != first {
				u.standIn.Store(&standIn{e.index, now.Add(benchTime)})
			}
			return resp, nil
		}
		if open = slices.Delete(open, 0, 1); errors.Is(err, os.ErrDeadlineExceeded) {
			open = append(open, e)
		} else {
			failed = fmt.Errorf("%v: %w", u.servers[e.index], err)
			u.sockets.put(e.socket)
		}
	}
	return response{}, errTimeout
}

// first returns the index of the server to start with.
func (u *upstream) first(now time.Time) int {
	if s := u.standIn.Load(); s != nil && now.Before(s.until) {
		return s.index
	}
	return 0
}
