package resolver

import (
	"context"
	"net/netip"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"

	"github.com/limabean/limabean/policy"
)

// lookupTimeout ends a lookup before the 5 s that clients wait.
const lookupTimeout = 3 * time.Second

// An Upstream finds the records of a name that the policy has allowed.
type Upstream interface {
	// Resolve is called concurrently. It returns within a few seconds, and
	// soon after ctx ends. An error gives the client SERVFAIL, unless it is a
	// server's own response code.
	Resolve(ctx context.Context, name policy.Name, qtype uint16) (Answer, error)
}

// An Answer is what a reply says. Its records have the question's name and
// type. Its slices are shared and never changed.
type Answer struct {
	Rcode int
	TTL   uint32
	Addrs []netip.Addr // for A and AAAA, of that family
	Data  [][]byte     // for other types: each record's data in wire form

	blocked policy.Reason // why the policy kept the records from the client, if it did
}

func (a Answer) len() int { return len(a.Addrs) + len(a.Data) }

// negative reports whether a says that the name or the type doesn't exist.
func (a Answer) negative() bool {
	return a.Rcode == dns.RcodeNameError || a.Rcode == dns.RcodeSuccess && a.len() == 0
}

// A cachedUpstream is an Upstream with what it has answered.
type cachedUpstream struct {
	Upstream
	cache    cache
	inFlight singleflight.Group
}

// lookup asks upstream, and caches the answer. Callers with the same question
// share one query, so that repeating it doesn't improve a forger's odds
// (RFC 5452 section 5).
func (u *cachedUpstream) lookup(ctx context.Context, q question, now func() time.Time) (Answer, error) {
	key := string([]byte{byte(q.qtype >> 8), byte(q.qtype)}) + string(q.name)
	a, err, _ := u.inFlight.Do(key, func() (any, error) {
		a, err := u.Resolve(ctx, q.name, q.qtype)
		if err == nil {
			u.cache.put(q, a, now())
		}
		return a, err
	})
	return a.(Answer), err
}
