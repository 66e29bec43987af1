//go:build linux

package resolver

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

var (
	localhost4   = answer{addrs: []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}}
	localhost6   = answer{addrs: []netip.Addr{netip.IPv6Loopback()}}
	localhostPTR = answer{rdata: [][]byte{[]byte("\x09localhost\x00")}}
)

// specialUse answers the names that never go upstream, whatever the policy
// (RFC 6761 section 6).
func specialUse(q question) (answer, bool) {
	switch {
	case q.name.Under("localhost"):
		switch q.qtype {
		case dns.TypeA:
			return localhost4, true
		case dns.TypeAAAA:
			return localhost6, true
		}
		return answer{}, true
	case q.name.Under("invalid"):
		return answer{rcode: dns.RcodeNameError}, true
	case q.name.Under("arpa"):
		return localReverse(q)
	}
	return answer{}, false
}

// localReverse answers reverse lookups of addresses that mean nothing on the
// internet (RFC 6303). Other reverse names are up to the policy.
func localReverse(q question) (answer, bool) {
	addr, ok := reverseAddr(q.name)
	switch {
	case !ok:
		return answer{}, false
	case addr.IsLoopback() && q.qtype == dns.TypePTR:
		return localhostPTR, true
	case addr.IsLoopback():
		return answer{}, true
	case policy.IsPrivate(addr) || !addr.IsGlobalUnicast():
		return answer{rcode: dns.RcodeNameError}, true
	}
	return answer{}, false
}

// reverseAddr returns the address that a complete reverse name stands for.
func reverseAddr(name policy.Name) (netip.Addr, bool) {
	if octets, ok := strings.CutSuffix(string(name), ".in-addr.arpa"); ok {
		addr, err := netip.ParseAddr(octets)
		if err != nil || !addr.Is4() {
			return netip.Addr{}, false
		}
		b := addr.As4()
		slices.Reverse(b[:])
		return netip.AddrFrom4(b), true
	}
	rest, ok := strings.CutSuffix(string(name), ".ip6.arpa")
	nibbles := strings.Split(rest, ".")
	if !ok || len(nibbles) != 32 {
		return netip.Addr{}, false
	}
	var b [16]byte
	for i, label := range nibbles {
		nibble, err := strconv.ParseUint(label, 16, 4)
		if err != nil {
			return netip.Addr{}, false
		}
		b[15-i/2] |= byte(nibble) << (4 * (i % 2))
	}
	return netip.AddrFrom16(b), true
}

// withheldType answers the types that don't go upstream even for an allowed
// name.
func withheldType(qtype uint16) (answer, bool) {
	switch qtype {
	case dns.TypeHTTPS, dns.TypeSVCB, dns.TypeANY:
		// These can carry addresses, aliases and ECH keys past the checks.
		// Given nothing, clients ask for A and AAAA.
		return answer{}, true
	case dns.TypeNone, dns.TypeOPT, dns.TypeTKEY, dns.TypeTSIG, dns.TypeIXFR, dns.TypeAXFR, dns.TypeMAILB, dns.TypeMAILA:
		return answer{rcode: dns.RcodeNotImplemented}, true
	}
	return answer{}, false
}
