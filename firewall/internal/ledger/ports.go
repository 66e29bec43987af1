package ledger

import (
	"net/netip"

	"github.com/limabean/limabean/policy"
)

// allowedPorts returns the ports to admit for an answer of addr for name, and
// whether p allows that answer. Without an allowlist there are none to admit.
func allowedPorts(p *policy.Policy, name policy.Name, addr netip.Addr) (policy.PortSet, bool) {
	if p == nil || !p.Lookup(name).Allowed || !p.Answer(name, addr).Allowed {
		return policy.PortSet{}, false
	}
	if p.Mode() != policy.Allowlist {
		return policy.PortSet{}, true
	}
	return p.AnswerPorts(name, addr), true
}

// mergeChanges merges all the changes to each address into one.
func mergeChanges(changes []Change) []Change {
	if len(changes) < 2 {
		return changes
	}
	at, merged := make(map[netip.Addr]int, len(changes)), changes[:0]
	for _, c := range changes {
		if i, seen := at[c.Addr]; seen {
			merged[i].To = c.To
			continue
		}
		at[c.Addr] = len(merged)
		merged = append(merged, c)
	}
	return merged
}
