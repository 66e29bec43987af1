//go:build linux

package lab

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// zoneTTL is the TTL of records made from addresses.
const zoneTTL = 300

// A Zone is all the names that the internet knows. It is safe for concurrent use.
type Zone struct {
	t         T
	mu        sync.RWMutex
	records   map[string][]dns.RR
	wildcards map[string]func(label string) []netip.Addr
}

func newZone(t T) *Zone {
	return &Zone{t: t, records: map[string][]dns.RR{}, wildcards: map[string]func(string) []netip.Addr{}}
}

// Set replaces a name's records with these addresses.
func (z *Zone) Set(name string, addrs ...netip.Addr) {
	name = dns.CanonicalName(name)
	z.mu.Lock()
	defer z.mu.Unlock()
	z.records[name] = addressRecords(name, addrs)
}

// Add adds records in zone file syntax, such as "www.a.test 60 CNAME edge.b.test".
func (z *Zone) Add(records ...string) {
	z.t.Helper()
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, text := range records {
		rr, err := dns.NewRR(text)
		check(z.t, err)
		name := dns.CanonicalName(rr.Header().Name)
		z.records[name] = append(z.records[name], rr)
	}
}

// Wildcard has addrs answer for the names one label below domain that have no
// records of their own. No addresses means no such name.
func (z *Zone) Wildcard(domain string, addrs func(label string) []netip.Addr) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.wildcards[dns.CanonicalName(domain)] = addrs
}

// Numbered gives each name such as "n17.domain" the address [Nth](17).
func (z *Zone) Numbered(domain string) {
	z.Wildcard(domain, func(label string) []netip.Addr {
		n, err := strconv.Atoi(strings.TrimPrefix(label, "n"))
		if err != nil {
			return nil
		}
		return []netip.Addr{Nth(n)}
	})
}

// Nth returns one of the 131,070 host addresses of 198.18.0.0/15, wrapping around.
func Nth(n int) netip.Addr {
	var a [4]byte
	binary.BigEndian.PutUint32(a[:], 198<<24|18<<16+1+uint32(n%131070))
	return netip.AddrFrom4(a)
}

func addressRecords(name string, addrs []netip.Addr) []dns.RR {
	records := make([]dns.RR, len(addrs))
	for i, a := range addrs {
		header := dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: zoneTTL}
		if a.Is4() {
			records[i] = &dns.A{Hdr: header, A: a.AsSlice()}
		} else {
			header.Rrtype = dns.TypeAAAA
			records[i] = &dns.AAAA{Hdr: header, AAAA: a.AsSlice()}
		}
	}
	return records
}

func (z *Zone) find(name string) (records []dns.RR, exists bool) {
	label, domain, _ := strings.Cut(name, ".")
	z.mu.RLock()
	records, exists = z.records[name]
	wildcard := z.wildcards[domain]
	z.mu.RUnlock()
	if exists || wildcard == nil {
		return records, exists
	}
	records = addressRecords(name, wildcard(label))
	return records, len(records) > 0
}

// resolve follows aliases as a recursive server does, and returns records that
// the caller may change. A loop is given as it is.
func (z *Zone) resolve(name string, qtype uint16) (answer []dns.RR, exists bool) {
	var visited []string
	for name = dns.CanonicalName(name); !slices.Contains(visited, name); {
		visited = append(visited, name)
		records, exists := z.find(name)
		if !exists {
			return answer, false
		}
		for _, rr := range records {
			if alias, ok := rr.(*dns.CNAME); ok && qtype != dns.TypeCNAME {
				name = dns.CanonicalName(alias.Target)
			} else if rr.Header().Rrtype != qtype {
				continue
			}
			answer = append(answer, dns.Copy(rr))
		}
	}
	return answer, true
}
