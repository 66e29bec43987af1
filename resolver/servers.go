package resolver

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/limabean/limabean/policy"
)

const (
	// failoverAfter is how long a server has before the next one is asked too.
	failoverAfter = 400 * time.Millisecond
	// resendAfter is the wait between queries once every server has had one.
	resendAfter = time.Second
	// pollTime is how long one of several open exchanges is read at a time.
	pollTime = 100 * time.Millisecond
	// fallbackTime is how long a fallback server is asked first.
	fallbackTime = time.Minute
	// maxAliasQueries bounds the queries for CNAME targets in one lookup.
	maxAliasQueries = 8
)

var (
	errNoServers = errors.New("no upstream DNS server is configured")
	errTimeout   = errors.New("no upstream DNS server answered in time")
)

// servers is the Upstream that asks a list of DNS servers.
type servers struct {
	addrs    []netip.AddrPort
	dialer   *dialer
	fallback atomic.Pointer[fallback]
}

// A fallback is a server that answered when those before it didn't.
type fallback struct {
	index int
	until time.Time
}

// Resolve follows a CNAME chain that a server left unfinished.
func (u *servers) Resolve(ctx context.Context, name policy.Name, qtype uint16) (Answer, error) {
	q := question{name, qtype}
	deadline := time.Now().Add(lookupTimeout)
	ttl := uint32(maxCacheTTL)
	for range 1 + maxAliasQueries {
		resp, err := u.ask(ctx, q, deadline)
		if err != nil {
			return Answer{}, err
		}
		resp.limitTTL(ttl)
		if resp.alias == "" {
			return resp.Answer, nil
		}
		q.name, ttl = resp.alias, resp.TTL
	}
	return Answer{}, errAliasLoop
}

// ask returns the first usable response to q. It starts with one server, and
// asks the next whenever all have failed or failoverAfter has passed. Slow
// exchanges are still read after that, in turns. A repeat is a new exchange, in
// case the first one's port was at fault.
func (u *servers) ask(ctx context.Context, q question, deadline time.Time) (response, error) {
	open := make([]exchange, 0, 2)
	defer func() {
		for _, e := range open {
			u.dialer.put(e.socket)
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
		if len(open) == 0 && asked >= len(u.addrs) {
			return response{}, failed
		}
		if len(open) == 0 || now.After(next) {
			index := (first + asked) % len(u.addrs)
			if asked++; asked < len(u.addrs) {
				next = now.Add(failoverAfter)
			} else {
				next = now.Add(resendAfter)
			}
			e, err := u.send(ctx, index, q)
			if err != nil {
				failed = fmt.Errorf("%v: %w", u.addrs[index], err)
				continue
			}
			open = slices.Insert(open, 0, e)
		}
		e := open[0]
		resp, err := e.poll(ctx, now, deadline)
		if err == nil {
			if e.index != first {
				u.fallback.Store(&fallback{e.index, now.Add(fallbackTime)})
			}
			return resp, nil
		}
		if open = slices.Delete(open, 0, 1); errors.Is(err, os.ErrDeadlineExceeded) {
			open = append(open, e)
		} else {
			failed = fmt.Errorf("%v: %w", u.addrs[e.index], err)
			u.dialer.put(e.socket)
		}
	}
	return response{}, errTimeout
}

// first returns the index of the server to start with.
func (u *servers) first(now time.Time) int {
	if s := u.fallback.Load(); s != nil && now.Before(s.until) {
		return s.index
	}
	return 0
}
