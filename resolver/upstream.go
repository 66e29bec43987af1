package resolver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"

	"github.com/limabean/limabean/policy"
)

const (
	// lookupTimeout ends a lookup before the 5 s that clients wait.
	lookupTimeout = 3 * time.Second
	// systemTTL stands in for the TTL, which the system's resolver doesn't give.
	systemTTL = 5
)

// An Upstream finds the records of a name that the policy has allowed.
type Upstream interface {
	// Resolve is called concurrently. It returns within a few seconds, and
	// soon after ctx ends. An error gives the client SERVFAIL.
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

// System returns an Upstream that asks r, usually net.DefaultResolver, and so
// knows the names of the computer's VPN and hosts file. It finds only
// addresses: other types get an empty answer.
func System(r *net.Resolver) Upstream { return system{r} }

type system struct{ resolver *net.Resolver }

func (s system) Resolve(ctx context.Context, name policy.Name, qtype uint16) (Answer, error) {
	network := "ip4"
	if qtype == dns.TypeAAAA {
		network = "ip6"
	} else if qtype != dns.TypeA {
		return Answer{}, nil
	}
	if name == "" || strings.Contains(string(name), `\`) {
		// Systems read escapes differently, so they might ask for another name.
		return Answer{Rcode: dns.RcodeNameError}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	// The final dot keeps the computer's search domains from being tried.
	found, err := s.resolver.LookupNetIP(ctx, network, string(name)+".")
	dnsErr, _ := errors.AsType[*net.DNSError](err)
	_, otherFamily := errors.AsType[*net.AddrError](err)
	switch notFound := dnsErr != nil && dnsErr.IsNotFound; {
	case notFound && qtype == dns.TypeA:
		return Answer{Rcode: dns.RcodeNameError}, nil
	case notFound || otherFamily:
		// The error doesn't tell a missing name from a missing type, and
		// musl gives up on a name if either family gets NXDOMAIN.
		return Answer{}, nil
	}
	a := Answer{TTL: systemTTL}
	for _, addr := range found {
		if addr = addr.Unmap().WithZone(""); addr.BitLen() == 8*addrSize(qtype) && !slices.Contains(a.Addrs, addr) {
			a.Addrs = append(a.Addrs, addr)
		}
	}
	return a, err
}
