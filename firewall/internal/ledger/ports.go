package ledger

import (
	"net/netip"
	"slices"

	"github.com/limabean/limabean/policy"
)

// Grant returns the ports that an answer of addr for name opens under p, and
// whether p allows that answer. Without an allowlist there is nothing to open.
func Grant(p *policy.Policy, name policy.Name, addr netip.Addr) (policy.Ports, bool) {
	if !p.Lookup(name).Allowed || !p.Admits(name, addr).Allowed {
		return policy.Ports{}, false
	}
	if p.Mode() != policy.Allowlist {
		return policy.Ports{}, true
	}
	return p.Grants(name, addr), true
}

// Covers reports whether ports includes port.
func Covers(ports policy.Ports, port uint16) bool {
	return slices.Contains(ports.Named, port) || ports.All && !slices.Contains(ports.Except, port)
}

// union returns the ports in either. It shares, and never alters, their slices.
func union(a, b policy.Ports) policy.Ports {
	if a.Empty() {
		return b
	}
	return policy.Ports{
		All:   a.All || b.All,
		Named: merged(a.Named, b.Named),
		Except: slices.DeleteFunc(merged(a.Except, b.Except), func(port uint16) bool {
			return Covers(a, port) || Covers(b, port)
		}),
	}
}

func merged(a, b []uint16) []uint16 {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}
