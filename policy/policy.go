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
// labels or prefix lengths, not the number of rules.
type Policy struct {
	file   File // without its text
	now    time.Time
	mode   Mode
	live   int
	expiry time.Time
	host   []netip.Prefix

	names        map[Name]node
	prefixes     map[netip.Prefix]node
	lengths      []int // of the keys of prefixes, longest first
	addressRules []Rule
	asAllowlist  func() *Policy
}

// At compiles the rules that have not expired at now. host holds the host's
// addresses, which [Host] stands for and which no DNS answer can open.
func (f *File) At(now time.Time, host ...netip.Prefix) *Policy {
	p := &Policy{
		file: *f, now: now, mode: f.Mode(),
		names:    make(map[Name]node, len(f.rules)+len(clockRules)),
		prefixes: map[netip.Prefix]node{},
	}
	p.file.text = ""
	p.asAllowlist = sync.OnceValue(func() *Policy {
		f := p.file
		f.switches &= locked
		f.allows = true
		return f.At(p.now, p.host...)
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
		if r.Expired(now) {
			continue
		}
		p.live++
		if !r.Until.IsZero() && (p.expiry.IsZero() || r.Until.Before(p.expiry)) {
			p.expiry = r.Until
		}
		if p.mode == Allowlist || r.holdsWhileOpen() {
			p.index(r)
		}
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
	if r.Name == "" {
		p.indexPrefix(r.Prefix, r)
		return
	}
	p.names[r.Name] = p.names[r.Name].with(r)
	if r.Name == Host {
		for _, h := range p.host {
			p.indexPrefix(h, r)
		}
	}
}

func (p *Policy) indexPrefix(prefix netip.Prefix, r *Rule) {
	p.prefixes[prefix] = p.prefixes[prefix].with(r)
	if !slices.Contains(p.lengths, prefix.Bits()) {
		p.lengths = append(p.lengths, prefix.Bits())
	}
	p.addressRules = append(p.addressRules, Rule{Deny: r.Deny, Target: Target{Prefix: prefix, Port: r.Port}, Until: r.Until})
}

// Mode returns the file's mode.
func (p *Policy) Mode() Mode { return p.mode }

// Locked reports whether the file asks for the lock.
func (p *Policy) Locked() bool { return p.file.Locked() }

// Checked reports whether connections' names are checked, as they are under a
// locked allowlist.
func (p *Policy) Checked() bool { return p.file.Locked() && p.mode == Allowlist }

// Digest returns the file's digest.
func (p *Policy) Digest() string { return p.file.digest }

// Len counts the file's distinct rules that have not expired.
func (p *Policy) Len() int { return p.live }

// NextExpiry returns when the next rule ends and the file must be compiled again.
func (p *Policy) NextExpiry() (time.Time, bool) { return p.expiry, !p.expiry.IsZero() }

// AddressRules returns the address rules in force, with the rules for [Host]
// turned into the host's addresses. They may overlap. While open or
// learning, only deny rules are in force.
func (p *Policy) AddressRules() []Rule { return slices.Clone(p.addressRules) }
