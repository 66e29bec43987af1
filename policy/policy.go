package policy

import (
	"net/netip"
	"slices"
	"sync"
	"time"
)

// clockRules keep the guest's time right beside every allowlist but offline.
// Naming port 123 lets UDP through while connections are checked.
var clockRules = []Rule{
	{Target: Target{Name: "ntp.ubuntu.com"}},
	{Target: Target{Name: "ntp.ubuntu.com", Port: 123}},
	{Target: Target{Name: "ntp-bootstrap.ubuntu.com"}},
	{Target: Target{Name: "ntp-bootstrap.ubuntu.com", Port: 123}},
}

// Policy is a File's meaning at one time. It is immutable, and so is all that
// its methods return pointers to. The cost of a verdict follows the number of
// labels, prefix lengths and patterns, not the number of rules.
type Policy struct {
	file   File // without its text
	mode   Mode
	live   int
	expiry time.Time
	host   []netip.Prefix

	layers       [layerCount]layer
	pushes       []*Rule
	prefixes     map[netip.Prefix]node
	lengths      []int   // of the keys of prefixes, longest first
	addressRules []*Rule // with those for Host
	asAllowlist  func() *Policy
}

// At compiles the rules that have not expired at now. host holds the host's
// addresses, which [Host] stands for and which no DNS answer can open.
func (f *File) At(now time.Time, host ...netip.Prefix) *Policy {
	return f.Without(func(r Rule) bool { return r.Expired(now) }, host...)
}

// Without is At for a caller that knows better than one clock which rules have
// ended. It asks ended once about each temporary rule, before it returns.
func (f *File) Without(ended func(Rule) bool, host ...netip.Prefix) *Policy {
	skip := make([]bool, len(f.rules))
	for i, r := range f.rules {
		skip[i] = !r.Until.IsZero() && ended(r)
	}
	return f.compile(skip, host)
}

// compile indexes the rules but for those that skip marks.
func (f *File) compile(skip []bool, host []netip.Prefix) *Policy {
	p := &Policy{file: *f, mode: f.Mode(), prefixes: map[netip.Prefix]node{}}
	p.file.text = ""
	p.asAllowlist = sync.OnceValue(func() *Policy {
		f := p.file
		f.switches &= locked
		f.allows = true
		return f.compile(skip, p.host)
	})
	for _, h := range host {
		if h.Addr().Is4In6() {
			h = netip.PrefixFrom(h.Addr().Unmap(), h.Bits()-96)
		}
		if h.IsValid() {
			p.host = append(p.host, h.Masked())
		}
	}
	if p.mode == Allowlist && !f.Offline() {
		for i := range clockRules {
			p.index(&clockRules[i])
		}
	}
	for i := range f.rules {
		r := &f.rules[i]
		if skip[i] {
			continue
		}
		p.live++
		if !r.Until.IsZero() && (p.expiry.IsZero() || r.Until.Before(p.expiry)) {
			p.expiry = r.Until
		}
		if p.mode == Allowlist && (!r.Read || f.gateway) || r.holdsWhileOpen() {
			p.index(r)
		}
	}
	for _, l := range p.layers {
		for _, n := range l.names {
			n.finish()
		}
	}
	for _, n := range p.prefixes {
		n.finish()
	}
	slices.Sort(p.lengths)
	slices.Reverse(p.lengths)
	return p
}

// AsAllowlist returns the policy that p's rules would make as an allowlist, the
// clock's names included: what waits while learning. Its Digest is still p's.
func (p *Policy) AsAllowlist() *Policy {
	if p.mode == Allowlist && !p.file.Offline() {
		return p
	}
	return p.asAllowlist()
}

func (p *Policy) index(r *Rule) {
	if r.Name != "" {
		p.layers[layerOf(r)].add(r)
	}
	if r.Push != (Push{}) {
		p.pushes = append(p.pushes, r)
	}
	if r.isAddress() {
		p.addressRules = append(p.addressRules, r)
		for _, prefix := range p.prefixesOf(r) {
			p.prefixes[prefix] = p.prefixes[prefix].with(r)
			if !slices.Contains(p.lengths, prefix.Bits()) {
				p.lengths = append(p.lengths, prefix.Bits())
			}
		}
	}
}

// prefixesOf returns the addresses of an address rule, or of a rule for Host.
func (p *Policy) prefixesOf(r *Rule) []netip.Prefix {
	if r.Name == Host {
		return p.host
	}
	return []netip.Prefix{r.Prefix}
}

// IsHost reports whether a is one of the addresses that [Host] stands for.
func (p *Policy) IsHost(a netip.Addr) bool { return within(p.host, a.Unmap()) }

// Mode returns the file's mode.
func (p *Policy) Mode() Mode { return p.mode }

// Locked reports whether the file asks for the lock.
func (p *Policy) Locked() bool { return p.file.Locked() }

// Checked reports whether connections' names are checked, as they are under a
// locked allowlist.
func (p *Policy) Checked() bool { return p.file.Locked() && p.mode == Allowlist }

// Reads reports whether any read or push rule is in force.
func (p *Policy) Reads() bool {
	return slices.ContainsFunc(p.layers[readLayer:], func(l layer) bool { return l.names != nil })
}

// Digest returns the file's digest.
func (p *Policy) Digest() string { return p.file.digest }

// Len counts the file's distinct rules that have not expired.
func (p *Policy) Len() int { return p.live }

// NextExpiry returns when the next rule ends and the file must be compiled again.
func (p *Policy) NextExpiry() (time.Time, bool) { return p.expiry, !p.expiry.IsZero() }

// AddressRules returns the address rules in force, with the rules for [Host]
// turned into the host's addresses. They may overlap. While open or
// learning, only deny rules are in force.
func (p *Policy) AddressRules() []Rule {
	rules := slices.Grow([]Rule(nil), len(p.addressRules))
	for _, r := range p.addressRules {
		rule := *r
		rule.Name = ""
		for _, rule.Prefix = range p.prefixesOf(r) {
			rules = append(rules, rule)
		}
	}
	return rules
}
