package local

import (
	"net/netip"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// tighten returns the policy that a run enforces for f. In a run, only a rule
// for [policy.Host] opens the computer's loopback, so the address that stands
// for it is cut out of the ranges that f allows.
func tighten(f *policy.File) (*policy.File, error) {
	coversHost := func(r policy.Rule) bool { return !r.Deny && r.Prefix.Contains(api.HostAddr) }
	enforced := *f
	var rest []policy.Rule
	for _, r := range enforced.Remove(coversHost) {
		for _, r.Prefix = range without(r.Prefix, api.HostAddr) {
			rest = append(rest, r)
		}
	}
	return &enforced, enforced.Add(rest...)
}

// without returns the ranges that make up p, but for the IPv4 address a in it.
func without(p netip.Prefix, a netip.Addr) (ranges []netip.Prefix) {
	for bit := p.Bits(); bit < a.BitLen(); bit++ {
		sibling := a.As4()
		sibling[bit/8] ^= 0x80 >> (bit % 8)
		ranges = append(ranges, netip.PrefixFrom(netip.AddrFrom4(sibling), bit+1).Masked())
	}
	return ranges
}
