package resolver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

const (
	// systemTTL is the longest that an answer is cached, since the computer has a
	// cache of its own and may move to another network at any moment.
	systemTTL = 5
	// libraryTimeout leaves time to ask the name servers after the system's library.
	libraryTimeout = 1500 * time.Millisecond
)

// system is the Upstream that answers as the computer's own programs are answered.
// The system's library gives only addresses, and hides the response code, so all
// else is asked of the computer's name servers.
type system struct {
	dialer *dialer
	// library is asked for addresses first. If it is complete, it has the last word
	// on whether there are any. Otherwise it knows only the hosts file.
	library  *net.Resolver
	complete bool
	// read returns the name servers for each domain, which are kept for maxAge.
	read   func(context.Context) (nameServers, error)
	maxAge time.Duration

	mu      sync.Mutex
	expires time.Time
	domains map[policy.Name]*servers
}

// UseSystem makes the computer's own settings the source of answers: its hosts
// file, and its name servers as they are at each lookup, a VPN's included.
func (r *Resolver) UseSystem() {
	s := &system{dialer: r.dialer, read: readResolvConf, library: &net.Resolver{
		PreferGo: true,
		Dial:     func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported },
	}}
	if runtime.GOOS == "darwin" {
		s.library, s.complete, s.read, s.maxAge = net.DefaultResolver, true, readScutil, time.Second
	}
	r.SetUpstream(s)
}

func (s *system) Resolve(ctx context.Context, name policy.Name, qtype uint16) (Answer, error) {
	addrs, missing := s.askLibrary(ctx, name, qtype)
	if len(addrs) > 0 {
		return Answer{Addrs: addrs, TTL: systemTTL}, nil
	}
	a, err := s.serversFor(ctx, name).Resolve(ctx, name, qtype)
	if missing && (errors.Is(err, errNoServers) || len(a.Addrs) > 0) {
		// The name is one of multicast DNS, or a filter on the computer hides it.
		return Answer{Rcode: dns.RcodeNameError}, nil
	}
	a.limitTTL(systemTTL)
	return a, err
}

// askLibrary returns a name's addresses, or reports that it is known to have none.
func (s *system) askLibrary(ctx context.Context, name policy.Name, qtype uint16) (addrs []netip.Addr, missing bool) {
	// Systems read escapes differently, so they might ask for another name.
	if addrSize(qtype) == 0 || name == "" || strings.Contains(string(name), `\`) {
		return nil, false
	}
	network := "ip4"
	if qtype == dns.TypeAAAA {
		network = "ip6"
	}
	ctx, cancel := context.WithTimeout(ctx, libraryTimeout)
	defer cancel()
	// The final dot keeps the computer's search domains from being tried.
	found, err := s.library.LookupNetIP(ctx, network, string(name)+".")
	for _, addr := range found {
		if addr = addr.Unmap().WithZone(""); addr.BitLen() == 8*addrSize(qtype) && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	dnsErr, _ := errors.AsType[*net.DNSError](err)
	// musl gives up on a name if either family gets NXDOMAIN, so only A may cause one.
	return addrs, s.complete && qtype == dns.TypeA && dnsErr != nil && dnsErr.IsNotFound
}

// serversFor returns the servers of the longest domain that name is in.
func (s *system) serversFor(ctx context.Context, name policy.Name) *servers {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !time.Now().Before(s.expires) {
		s.reload(ctx)
	}
	best, longest := &servers{}, -1
	for domain, its := range s.domains {
		if len(domain) > longest && (domain == "" || name.Under(domain)) {
			best, longest = its, len(domain)
		}
	}
	return best
}

// reload keeps the last settings if it can't read them. It also keeps each list of
// servers that is unchanged, which knows the one that answers. The caller holds s.mu.
func (s *system) reload(ctx context.Context) {
	found, err := s.read(ctx)
	if s.expires = time.Now().Add(s.maxAge); err != nil {
		return
	}
	domains := make(map[policy.Name]*servers, len(found))
	for domain, addrs := range found {
		if domains[domain] = s.domains[domain]; domains[domain] == nil || !slices.Equal(domains[domain].addrs, addrs) {
			domains[domain] = &servers{addrs: addrs, dialer: s.dialer}
		}
	}
	s.domains = domains
}
