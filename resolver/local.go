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
	localhost4   = Answer{Addrs: []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}}
	localhost6   = Answer{Addrs: []netip.Addr{netip.IPv6Loopback()}}
	localhostPTR = Answer{Data: [][]byte{[]byte("\x09localhost\x00")}}
)

// specialUse answers the names that never go upstream, whatever the policy
// (RFC 6761 section 6).
func specialUse(q question) (Answer, bool) {
	switch {
	case q.name.Under("localhost"):
		switch q.qtype {
		case dns.TypeA:
			return localhost4, true
		case dns.TypeAAAA:
			return localhost6, true
		}
		return Answer{}, true
	case q.name.Under("invalid"):
		return Answer{Rcode: dns.RcodeNameError}, true
	case q.name.Under("arpa"):
		return localReverse(q)
	}
	return Answer{}, false
}

// localReverse answers reverse lookups of addresses that mean nothing on the
// internet (RFC 6303). Other reverse names are up to the policy.
func localReverse(q question) (Answer, bool) {
	addr, ok := reverseAddr(q.name)
	switch {
	case !ok:
		return Answer{}, false
	case addr.IsLoopback() && q.qtype == dns.TypePTR:
		return localhostPTR, true
	case addr.IsLoopback():
		return Answer{}, true
	case policy.IsPrivate(addr) || !addr.IsGlobalUnicast():
		return Answer{Rcode: dns.RcodeNameError}, true
	}
	return Answer{}, false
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
func withheldType(qtype uint16) (Answer, bool) {
	switch qtype {
	case dns.TypeHTTPS, dns.TypeSVCB, dns.TypeANY:
		// These can carry addresses, aliases and ECH keys past the checks.
		// Given nothing, clients ask for A and AAAA.
		return Answer{}, true
	case dns.TypeNone, dns.TypeOPT, dns.TypeTKEY, dns.TypeTSIG, dns.TypeIXFR, dns.TypeAXFR, dns.TypeMAILB, dns.TypeMAILA:
		return Answer{Rcode: dns.RcodeNotImplemented}, true
	}
	return Answer{}, false
}
