package policy

import (
	"iter"
	"net/netip"
	"slices"
)

// Verdict is a decision and its cause. A deny rule that matches beats every
// allow rule of its kind, however specific.
type Verdict struct {
	Allowed bool
	Reason  Reason
	Rule    *Rule // the file's rule that decided, or nil; not to be changed
}

// ReadOnly reports whether v allows by a read or push rule, so that only the
// requests that [Policy.Judge] accepts may pass.
func (v Verdict) ReadOnly() bool { return v.Allowed && v.Rule != nil && v.Rule.Read }

// Lookup decides whether n may resolve, which it may if some port is allowed.
// It doesn't allocate.
func (p *Policy) Lookup(n Name) Verdict { return p.Connect(n, 0) }

// Connect decides by name whether port may be reached. Port 0 asks for any.
func (p *Policy) Connect(n Name, port uint16) Verdict {
	var buf chainBuffer
	return p.decide(p.nameChain(&buf, n), port)
}

// Address decides by address rules alone, those for [Host] included. Port 0 asks
// for any. If Rule is nil under an Allowlist, a name may still open the address.
func (p *Policy) Address(a netip.Addr, port uint16) Verdict {
	var buf chainBuffer
	return p.decide(p.addressChain(&buf, a.Unmap()), port)
}

func (p *Policy) decide(c chain, port uint16) Verdict {
	v := c.decide(port)
	if p.mode != Allowlist && v.Reason != Denied {
		return p.unlimited()
	}
	return v
}

func (p *Policy) unlimited() Verdict {
	if p.mode == Learning {
		return Verdict{Allowed: true, Reason: WhileLearning}
	}
	return Verdict{Allowed: true, Reason: WhileOpen}
}

// NamePorts returns the ports that the rules for names allow n.
func (p *Policy) NamePorts(n Name) PortSet {
	var buf chainBuffer
	c := p.nameChain(&buf, n)
	if p.mode != Allowlist {
		return PortSet{All: c.denial(0) == nil}
	}
	return c.ports(c)
}

// Answer decides whether a may stay in an answer for the allowed name n. That
// does not by itself allow the address: loopback addresses stay, and so do those
// that an address rule covers on just one port. [Policy.AnswerPorts] says what to admit.
func (p *Policy) Answer(n Name, a netip.Addr) Verdict {
	if p.mode != Allowlist {
		return p.unlimited()
	}
	if a = a.Unmap(); a.IsLoopback() || a.IsUnspecified() {
		return Verdict{Allowed: true, Reason: Loopback}
	}
	var buf chainBuffer
	if r := p.addressChain(&buf, behindNAT64(a)).denial(0); r != nil {
		return Verdict{Reason: Denied, Rule: r}
	}
	c := p.addressChain(&buf, a)
	if r := c.denial(0); r != nil {
		return Verdict{Reason: Denied, Rule: r}
	}
	if v := c.decide(0); v.Allowed {
		return v
	}
	class := p.classify(a)
	if class == Listed || class == PrivateAddress && !p.AnswerPorts(n, a).Empty() {
		return Verdict{Allowed: true, Reason: Listed}
	}
	return Verdict{Reason: class}
}

// LongPortLists returns the lists of [Policy.NamePorts] for each name whose own
// rules make at least n ranges, so that an enforcer can prepare them once.
func (p *Policy) LongPortLists(n int) iter.Seq[[]PortRange] {
	return func(yield func([]PortRange) bool) {
		for _, l := range p.layers {
			for name, own := range l.names {
				if own.ports == nil || len(own.ports.allow.ranges)+len(own.ports.deny.ranges) < n {
					continue
				}
				set := p.NamePorts(name)
				for _, list := range [][]PortRange{set.Named, set.Except} {
					if len(list) >= n && !yield(list) {
						return
					}
				}
			}
		}
	}
}

// AnswerPorts returns the ports that an answer for n allows at a. For a public
// address they are NamePorts(n). A private one gets only the ports of n's own
// rules, not a parent's, a pattern's or a public rule's; the host, loopback,
// reserved and denied addresses get none. Address rules apply on top, and come first.
func (p *Policy) AnswerPorts(n Name, a netip.Addr) PortSet {
	if p.mode != Allowlist {
		return p.NamePorts(n)
	}
	a = a.Unmap()
	var nameBuf, addressBuf chainBuffer
	allows := p.nameChain(&nameBuf, n)
	denies := allows
	if p.addressChain(&addressBuf, a).denial(0) != nil {
		return PortSet{}
	}
	if inner := behindNAT64(a); inner != a {
		// The kernel won't match IPv4 rules against this address.
		denies = append(denies, p.addressChain(&addressBuf, inner)...)
	}
	switch p.classify(a) {
	case Listed:
		return allows.ports(denies)
	case PrivateAddress:
		return p.privateChain(&addressBuf, n).ports(denies)
	}
	return PortSet{}
}

// classify returns Listed for a public address, or what else a is.
func (p *Policy) classify(a netip.Addr) Reason {
	a = behindNAT64(a.WithZone(""))
	switch {
	case p.IsHost(a):
		return HostAddress
	case !a.IsGlobalUnicast() || within(reserved, a):
		return ReservedAddress
	case IsPrivate(a):
		return PrivateAddress
	}
	return Listed
}

var (
	nat64 = netip.MustParsePrefix("64:ff9b::/96") // RFC 6052

	reserved = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"), // "this network", RFC 1122
		netip.MustParsePrefix("::/96"),     // IPv4-compatible, RFC 4291
	}

	private = []netip.Prefix{
		netip.MustParsePrefix("10.0.0.0/8"),     // RFC 1918
		netip.MustParsePrefix("100.64.0.0/10"),  // shared address space, RFC 6598
		netip.MustParsePrefix("172.16.0.0/12"),  // RFC 1918
		netip.MustParsePrefix("192.168.0.0/16"), // RFC 1918
		netip.MustParsePrefix("240.0.0.0/4"),    // never routed in public, RFC 1112
		netip.MustParsePrefix("64:ff9b:1::/48"), // local translation, RFC 8215
		netip.MustParsePrefix("fc00::/7"),       // unique local, RFC 4193
		netip.MustParsePrefix("fec0::/10"),      // site-local, RFC 3879
	}
)

// IsPrivate reports whether a belongs to a private network, also when it is an
// IPv4 address inside an IPv4-mapped or NAT64 one. Documentation and benchmark
// ranges count as public.
func IsPrivate(a netip.Addr) bool { return within(private, behindNAT64(a.Unmap().WithZone(""))) }

// PrivateRanges returns the ranges that [IsPrivate] accepts.
func PrivateRanges() []netip.Prefix { return slices.Clone(private) }

// behindNAT64 returns the IPv4 address that a is translated to, or else a.
func behindNAT64(a netip.Addr) netip.Addr {
	if !nat64.Contains(a) {
		return a
	}
	b := a.As16()
	return netip.AddrFrom4([4]byte(b[12:]))
}

func within(prefixes []netip.Prefix, a netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a) })
}
