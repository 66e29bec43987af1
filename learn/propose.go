package learn

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// Proposal is what ending learning would do. Both lists are sorted.
type Proposal struct {
	Domains   []Use // to add to the allowlist
	Addresses []Use // dialled with no lookup, and so blocked from then on
	// Incomplete means that too many names were used to keep them all apart, and
	// that some of them are not in Domains.
	Incomplete bool
}

// Use is a target and the number of lookups or connections that led to it.
type Use struct {
	Target policy.Target
	Count  uint64
}

// Rules returns the allow rules for p.Domains.
func (p Proposal) Rules() []policy.Rule {
	rules := make([]policy.Rule, len(p.Domains))
	for i, use := range p.Domains {
		rules[i] = policy.Rule{Target: use.Target}
	}
	return rules
}

// Propose turns learned names into the domains to allow: each one's registered
// domain, or with exact the name itself. It leaves out what the rules of p,
// waiting or in force, already allow or deny. Every target is valid in a rule,
// whatever the guest sent. docs/reference/policy.md has the whole rule.
func Propose(learned []api.Learned, p *policy.Policy, exact bool) Proposal {
	p = p.AsAllowlist()
	var proposal Proposal
	domains, addresses := tally{}, tally{}
	for _, l := range learned {
		n := policy.Name(l.Name)
		switch {
		case l.Name == api.Overflow:
			proposal.Incomplete = proposal.Incomplete || l.Kind != Connection
		case l.Kind == Connection:
			if t, ok := blockedAddress(p, l.Name); ok {
				addresses[t] += l.Lookups
			}
		case !couldBeRule(n) || !needsRule(p, n, l.Private):
		case l.Folded && (exact || l.Private || !standsForSubdomains(n)):
			proposal.Incomplete = true
		case exact || l.Private:
			domains.add(n, l.Lookups)
		default:
			domains.add(ruleFor(n), l.Lookups)
		}
	}
	proposal.Domains, proposal.Addresses = domains.sorted(), addresses.sorted()
	return proposal
}

// Suggest returns, sorted, the whole domains that would let through what was
// blocked and still is under p. It never suggests an address.
//
// Deprecated: Use an [Advisor] and [PlanFor], which put the narrowest rules first.
func Suggest(entries []api.Entry, p *policy.Policy) []policy.Target {
	plan := PlanFor(NewAdvisor(p, false).Review(entries))
	if len(plan.Domains) == 0 {
		plan.Domains = plan.Names
	}
	return append([]policy.Target(nil), plan.Domains...)
}

// somePrivate stands for a name's private addresses, which aren't recorded.
var somePrivate = netip.MustParseAddr("fd00::1")

// needsRule reports whether n is neither usable under p nor denied by it.
func needsRule(p *policy.Policy, n policy.Name, private bool) bool {
	v := p.Lookup(n)
	if v.Allowed && private {
		return p.AnswerPorts(n, somePrivate).Empty()
	}
	return v.Reason == policy.NotListed
}

// standsForSubdomains reports whether the names folded into domain would each
// have led to it.
func standsForSubdomains(domain policy.Name) bool {
	return ruleFor("a."+domain) == ruleFor(domain)
}

func blockedAddress(p *policy.Policy, name string) (policy.Target, bool) {
	dest, err := netip.ParseAddrPort(name)
	if err != nil {
		return policy.Target{}, false
	}
	a := dest.Addr().Unmap().WithZone("")
	t := policy.Target{Prefix: netip.PrefixFrom(a, a.BitLen()), Port: dest.Port()}
	return t, p.Address(a, dest.Port()).Rule == nil
}

type tally map[policy.Target]uint64

// add counts n if a rule can name it just as it is.
func (t tally) add(n policy.Name, count uint64) {
	if target := nameTarget(n, 0); target.Name != "" {
		t[target] += count
	}
}

func (t tally) sorted() []Use {
	var uses []Use
	for _, target := range slices.SortedFunc(maps.Keys(t), compareTargets) {
		uses = append(uses, Use{target, t[target]})
	}
	return uses
}

func compareTargets(a, b policy.Target) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), a.Prefix.Compare(b.Prefix), cmp.Compare(a.Port, b.Port), cmp.Compare(a.LastPort, b.LastPort))
}
