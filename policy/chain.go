package policy

import (
	"net/netip"
	"slices"
)

// node holds the rules for exactly one name or prefix.
type node struct {
	allow, deny *Rule // for any port
	ports       *portRules
}

type portRules struct {
	allow, deny map[uint16]*Rule
	order       []uint16 // the keys of allow, as the file has them
}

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
		n.ports.deny = withPort(n.ports.deny, r)
	default:
		n.ports.allow = withPort(n.ports.allow, r)
		n.ports.order = append(n.ports.order, r.Port)
	}
	return n
}

func withPort(rules map[uint16]*Rule, r *Rule) map[uint16]*Rule {
	if rules == nil {
		rules = map[uint16]*Rule{}
	}
	rules[r.Port] = r
	return rules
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
		if n.ports != nil && n.ports.deny[port] != nil {
			return n.ports.deny[port]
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
		case n.ports == nil || len(n.ports.order) == 0:
		case port == 0:
			for _, named := range n.ports.order {
				r := c.denial(named)
				if r == nil {
					return listed(n.ports.allow[named])
				}
				v = Verdict{Reason: Denied, Rule: r}
			}
		case n.ports.allow[port] != nil:
			return listed(n.ports.allow[port])
		default:
			v.Reason = PortNotAllowed
		}
	}
	if clock {
		return Verdict{Allowed: true, Reason: Clock}
	}
	return v
}

func listed(r *Rule) Verdict {
	return Verdict{Allowed: true, Reason: Listed, Rule: r}
}

// ports returns what the allow rules of c open, less what the deny rules of
// denies close.
func (c chain) ports(denies chain) Ports {
	var ports Ports
	if denies.denial(0) != nil {
		return ports
	}
	for _, n := range c {
		ports.All = ports.All || n.allow != nil
		if n.ports == nil {
			continue
		}
		for _, port := range n.ports.order {
			if denies.denial(port) == nil {
				ports.Named = append(ports.Named, port)
			}
		}
	}
	for _, n := range denies {
		if ports.All && n.ports != nil {
			for port := range n.ports.deny {
				ports.Except = append(ports.Except, port)
			}
		}
	}
	slices.Sort(ports.Named)
	slices.Sort(ports.Except)
	ports.Named, ports.Except = slices.Compact(ports.Named), slices.Compact(ports.Except)
	return ports
}
