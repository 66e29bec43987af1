package ledger

import (
	"net/netip"
	"slices"

	"github.com/limabean/limabean/policy"
)

// allowedPorts returns the ports to admit for an answer of addr for name, and
// whether p allows that answer. Without an allowlist there are none to admit.
func allowedPorts(p *policy.Policy, name policy.Name, addr netip.Addr) (policy.Ports, bool) {
	if p == nil || !p.Lookup(name).Allowed || !p.Answer(name, addr).Allowed {
		return policy.Ports{}, false
	}
	if p.Mode() != policy.Allowlist {
		return policy.Ports{}, true
	}
	return p.Grants(name, addr), true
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
			return max(a.Admission(port), b.Admission(port)) >= policy.AdmittedAnyPort
		}),
	}
}

func merged(a, b []uint16) []uint16 {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

// fold merges all the changes to each address into one.
func fold(changes []Change) []Change {
	if len(changes) < 2 {
		return changes
	}
	at, folded := make(map[netip.Addr]int, len(changes)), changes[:0]
	for _, c := range changes {
		if i, seen := at[c.Addr]; seen {
			folded[i].To = c.To
			continue
		}
		at[c.Addr] = len(folded)
		folded = append(folded, c)
	}
	return folded
}
