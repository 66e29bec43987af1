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

// A layer holds the name rules of one kind, so that kinds can't hide each other.
type layer struct {
	names    map[Name]node
	patterns map[Name][]Name // the keys of names that are patterns, by their parent
}

// The layers, with the widest grant first. Each is followed by one for its
// public rules. Deny rules are in the first.
const (
	allowLayer = 2 * iota
	readLayer
	pushLayer
	layerCount
)

func layerOf(r *Rule) (i int) {
	if r.Push != (Push{}) {
		i = pushLayer
	} else if r.Read {
		i = readLayer
	}
	if r.Public {
		i++
	}
	return i
}

func (l *layer) add(r *Rule) {
	if l.names == nil {
		l.names, l.patterns = map[Name]node{}, map[Name][]Name{}
	}
	n, known := l.names[r.Name]
	if l.names[r.Name] = n.with(r); !known && r.IsPattern() {
		l.patterns[r.Name.parent()] = append(l.patterns[r.Name.parent()], r.Name)
	}
}

// chain is the nodes that cover one name or address: layer by layer, and in
// each the most specific first.
type chain []node

// chainBuffer keeps a chain of ordinary length on the caller's stack.
type chainBuffer [8]node

func (p *Policy) nameChain(buf *chainBuffer, n Name) chain {
	return p.layerChain(buf, n, allowLayer, layerCount)
}

// layerChain is nameChain for the layers from first up to end.
func (p *Policy) layerChain(buf *chainBuffer, n Name, first, end int) chain {
	c := buf[:0]
	for i := first; i < end; i++ {
		l := &p.layers[i]
		for domain := n; domain != "" && l.names != nil; domain = domain.parent() {
			if found, ok := l.names[domain]; ok {
				c = append(c, found)
			}
			// A push rule is for one host, and a parent domain's rules don't open the computer.
			if i >= pushLayer || n == Host && p.mode == Allowlist {
				break
			}
			for _, pattern := range l.patterns[domain.parent()] {
				if domain.matchedBy(pattern) {
					c = append(c, l.names[pattern])
				}
			}
		}
	}
	return c
}

// privateChain returns the rules that can open a private address for n.
func (p *Policy) privateChain(buf *chainBuffer, n Name) chain {
	return append(buf[:0], p.layers[allowLayer].names[n], p.layers[readLayer].names[n], p.layers[pushLayer].names[n])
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
		case clock && n.allow != nil && n.allow.Read: // The clock's own rule is the wider.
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
