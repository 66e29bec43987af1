package learn

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// Options say how learning ends.
type Options struct {
	Now time.Time
	// Gateway says that the VM is behind the gateway, as the command of `limabean run` is.
	Gateway bool
	// Read proposes read rules, and allow rules only for the ports other than 80
	// and 443 that those names were used on. It needs Gateway.
	Read bool
	// Exact keeps every name whole.
	Exact bool
	// Except are domains to add no rule for. Their uses are listed as refused.
	Except []policy.Name
}

// A Proposal is what ending learning would do. Every use that was recorded
// passes under File, or is in Refused.
type Proposal struct {
	// File is the policy with Added, and with learning ended.
	File    *policy.File
	Added   []Addition // sorted
	Refused []Refused  // sorted
	// Gaps say, as sentences, why some uses may not have been recorded.
	Gaps []string
}

// An Addition is a proposed rule, with what led to it.
type Addition struct {
	Rule  policy.Rule
	Names []policy.Name // sorted
	Count uint64        // of their lookups, or of connections if there was no lookup
}

// Rules returns the rules of p.Added.
func (p Proposal) Rules() []policy.Rule {
	rules := make([]policy.Rule, len(p.Added))
	for i, a := range p.Added {
		rules[i] = a.Rule
	}
	return rules
}

// Propose works out the rules that a learning policy needs for what was used,
// and judges every use by them. It doesn't change f. Every rule is valid and
// names a domain, whatever the guest sent. The error says that the rules don't
// fit in the file. docs/reference/learning.md describes the choice of domains.
func Propose(learned []api.Learned, f *policy.File, o Options) (Proposal, error) {
	if o.Read && !o.Gateway {
		return Proposal{}, errors.New("read rules need a VM behind the gateway")
	}
	p := Proposal{File: new(*f), Added: additions(learned, f, o), Gaps: gaps(learned)}
	if err := p.File.Add(p.Rules()...); err != nil {
		return Proposal{}, err
	}
	p.File.SetLearning(false)
	p.Refused = refusedUses(learned, o.compile(p.File), o.Gateway)
	return p, nil
}

func (o Options) compile(f *policy.File) *policy.Policy {
	if o.Gateway {
		f = f.BehindGateway()
	}
	return f.At(o.Now, netip.PrefixFrom(setup.HostAddr, setup.HostAddr.BitLen()))
}

// A usage is all that was recorded of one name.
type usage struct {
	lookups, connections uint64
	// public and private say which kinds of address the name led to.
	public, private  bool
	searched, folded bool
	// ports counts the connections that reading doesn't cover.
	ports map[uint16]uint64
}

// usages gathers the rows of each name that could become a rule.
func usages(learned []api.Learned) map[policy.Name]usage {
	all := map[policy.Name]usage{}
	for _, l := range learned {
		n := policy.Name(l.Name)
		if l.Kind == api.Missing || l.Ambiguous || l.Kind == Connection && !l.Address.IsValid() || !couldBeRule(n) {
			continue
		}
		u := all[n]
		if l.Kind == Connection {
			u.connections += l.Lookups
			if !api.CanRead(policy.Target{Name: n, Port: l.Port}) {
				if u.ports == nil {
					u.ports = map[uint16]uint64{}
				}
				u.ports[l.Port] += l.Lookups
			}
		} else {
			u.lookups += l.Lookups
		}
		u.public = u.public || policy.IsPublic(l.Address) || !l.Address.IsValid() && l.Type == "" && !l.Private
		u.private = u.private || l.Private && l.Address != setup.HostAddr
		u.searched, u.folded = u.searched || l.Searched, u.folded || l.Folded
		all[n] = u
	}
	return all
}

// additions returns the rules for the names that f's rules neither allow nor deny.
func additions(learned []api.Learned, f *policy.File, o Options) []Addition {
	p, readSites := o.compile(f).AsAllowlist(), map[policy.Name]bool{}
	for r := range f.All() {
		if r.Read && o.Gateway && !o.Read {
			readSites[r.Name.Site()] = true
		}
	}
	used, domains := usages(learned), map[policy.Name]policy.Name{}
	// Only a domain that itself led to a private address is added without `public`.
	chosen, private := map[policy.Name]bool{}, map[policy.Name]bool{}
	for n, u := range used {
		if domain := o.domainFor(n, u, readSites); needsRule(p, n, u.private) && nameTarget(domain, 0).Name != "" {
			domains[n], chosen[domain], private[n] = domain, true, u.private
		}
	}
	added := map[policy.Rule]Addition{}
	add := func(r policy.Rule, n policy.Name, count uint64) {
		r.Public = !private[r.Name]
		added[r] = Addition{r, append(added[r].Names, n), added[r].Count + count}
	}
	for _, n := range slices.Sorted(maps.Keys(domains)) {
		domain, u := domains[n], used[n]
		// A wider rule does for a subdomain, but for its private addresses.
		for parent := range parents(domain) {
			if chosen[parent] && !u.private {
				domain = parent
			}
		}
		add(policy.Rule{Read: o.Read, Target: policy.Target{Name: domain}}, n, cmp.Or(u.lookups, u.connections))
		for port, count := range u.ports {
			if t := nameTarget(n, port); o.Read && t.Name != "" {
				add(policy.Rule{Target: t}, n, count)
			}
		}
	}
	return slices.SortedFunc(maps.Values(added), func(a, b Addition) int { return compareTargets(a.Rule.Target, b.Rule.Target) })
}

// domainFor returns the domain to allow for n, or "" if none is to be added. readSites
// holds the domains whose allow rule would lift the limits of a read or push rule.
func (o Options) domainFor(n policy.Name, u usage, readSites map[policy.Name]bool) policy.Name {
	site := n.Site()
	// A search domain may answer for any name, and so says nothing of who was meant.
	whole := o.Exact || !u.public || u.private || u.searched || readSites[site] ||
		slices.ContainsFunc(o.Except, func(e policy.Name) bool { return e.Under(site) })
	switch {
	case n.SpellsAddress(), slices.ContainsFunc(o.Except, n.Under), u.folded && (whole || !standsForSubdomains(n)):
		return ""
	case whole:
		return n
	}
	return site
}

// somePrivate stands for a name's private address where that isn't known.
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
func standsForSubdomains(domain policy.Name) bool { return ("a." + domain).Site() == domain.Site() }

var gapSentences = map[api.Gap]string{
	api.GapInterrupted:  "the network service was killed or could not write its record while learning, so some of what was used may be missing",
	api.GapFlood:        "connections came faster than they could be recorded, so some ports may be missing",
	api.GapOlderRelease: "learning began under an older release, which recorded no ports and only some types of lookup",
}

func gaps(learned []api.Learned) []string {
	found := map[string]bool{}
	for _, l := range learned {
		if l.Kind == api.Missing {
			found[cmp.Or(gapSentences[api.Gap(l.Name)], "part of the record is missing")] = true
		} else if l.Folded {
			found["more names were used than can be kept apart, so the list may lack some"] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

func compareTargets(a, b policy.Target) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), a.Prefix.Compare(b.Prefix), cmp.Compare(a.Port, b.Port), cmp.Compare(a.LastPort, b.LastPort))
}
