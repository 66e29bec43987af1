package policy

import "net/netip"

// node holds the rules for exactly one name or prefix.
type node struct {
	allow, deny *Rule // for any port
	ports       *portRules
}

type portRules struct{ allow, deny portIndex }

func (n node) with(r *Rule) node {
	if r.Port != 0 && n.ports == nil {
		n.ports = &portRules{}
	}
	switch {
	case r.Port == 0 && r.Deny:
		n.deny = r
	case r.Port == 0:
		n.allow = r
	case r.Deny:
		n.ports.deny.add(r)
	default:
		n.ports.allow.add(r)
	}
	return n
}

// finish must be called after the last call of with.
func (n node) finish() {
	if n.ports != nil {
		n.ports.allow.finish()
		n.ports.deny.finish()
	}
}

// chain is the nodes that cover one name or address, most specific first.
type chain []node

// chainBuffer keeps a chain of ordinary length on the caller's stack.
type chainBuffer [8]node

func (p *Policy) nameChain(buf *chainBuffer, n Name) chain {
	c := buf[:0]
	for domain := n; domain != ""; domain = domain.parent() {
		if found, ok := p.names[domain]; ok {
			c = append(c, found)
		}
		if n == Host && p.mode == Allowlist {
			break // A parent domain's rules don't open the host.
		}
		for _, pattern := range p.patterns[domain.parent()] {
			if domain.matchedBy(pattern) {
				c = append(c, p.names[pattern])
			}
		}
	}
	return c
}

func (p *Policy) addressChain(buf *chainBuffer, a netip.Addr) chain {
	c := buf[:0]
	for _, bits := range p.lengths {
		if bits > a.BitLen() {
			continue
		}
		if found, ok := p.prefixes[netip.PrefixFrom(a, bits).Masked()]; ok {
			c = append(c, found)
		}
	}
	return c
}

// denial returns a rule that denies port, or every port if port is 0.
func (c chain) denial(port uint16) *Rule {
	for _, n := range c {
		if n.deny != nil {
			return n.deny
		}
		if n.ports != nil {
			if r := n.ports.deny.find(port).rule; r != nil {
				return r
			}
		}
	}
	return nil
}

// decide gives the verdict for port, or for the best of all ports if port is 0.
func (c chain) decide(port uint16) Verdict {
	if r := c.denial(port); r != nil {
		return Verdict{Reason: Denied, Rule: r}
	}
	v, clock := Verdict{Reason: NotListed}, false
	for _, n := range c {
		switch {
		case n.allow == &clockRules[0] || n.allow == &clockRules[2]:
			clock = true // A wider rule of the file's, if there is one, explains it better.
		case n.allow != nil:
			return listed(n.allow)
		case n.ports == nil || len(n.ports.allow.spans) == 0:
		case port == 0:
			if v = c.decideAny(n.ports.allow.spans); v.Allowed {
				return v
			}
		case n.ports.allow.find(port).rule != nil:
			return listed(n.ports.allow.find(port).rule)
		default:
			v.Reason = PortNotAllowed
		}
	}
	if clock {
		return Verdict{Allowed: true, Reason: Clock}
	}
	return v
}

// decideAny allows the first span that has a port which c doesn't deny.
func (c chain) decideAny(allowed []span) (v Verdict) {
	for _, s := range allowed {
		for port := int(s.First); port <= int(s.Last); port = int(v.Rule.PortRange().Last) + 1 {
			if v = (Verdict{Reason: Denied, Rule: c.denial(uint16(port))}); v.Rule == nil {
				return listed(s.rule)
			}
		}
	}
	return v
}

func listed(r *Rule) Verdict {
	return Verdict{Allowed: true, Reason: Listed, Rule: r}
}

// ports returns what the allow rules of c open, less what the deny rules of
// denies close.
func (c chain) ports(denies chain) (set PortSet) {
	if denies.denial(0) != nil {
		return set
	}
	for _, n := range c {
		if set.All = set.All || n.allow != nil; n.ports != nil {
			set.Named = merge(set.Named, n.ports.allow.ranges)
		}
	}
	var denied []PortRange
	for _, n := range denies {
		if n.ports != nil {
			denied = merge(denied, n.ports.deny.ranges)
		}
	}
	if set.Named = subtract(set.Named, denied); set.All {
		set.Except = denied
	}
	return set
}
