package spec

import (
	"fmt"
	"strings"

	"github.com/limabean/limabean/policy"
)

// Summary sums up the policy as the VM enforces it, as in "github, 2 domains, locked"
// or "read (npm, python), gateway". Rules whose time has passed don't count.
func (s Spec) Summary() string {
	parts := []string{string(s.Policy.Mode())}
	if s.Policy.Mode() == policy.Allowlist {
		parts = s.describeGrants()
	}
	if s.Gateway {
		parts = append(parts, "gateway")
	} else if s.Policy.Locked() {
		parts = append(parts, "locked")
	}
	return strings.Join(parts, ", ")
}

func (s Spec) describeGrants() []string {
	parts := describeTargets(Live(s.Policy, Allow))
	if s.Gateway {
		if reads := describeTargets(Live(s.Policy, Read)); len(reads) > 0 {
			parts = append(parts, "read ("+strings.Join(reads, ", ")+")")
		}
		if pushes := Live(s.Policy, Push); len(pushes) == 1 {
			parts = append(parts, "push ("+pushes[0].Subject()+")")
		} else if len(pushes) > 1 {
			parts = append(parts, fmt.Sprintf("push (%d rules)", len(pushes)))
		}
	}
	if len(parts) == 0 {
		return []string{"offline"}
	}
	return parts
}

// describeTargets names the presets among rules, and counts the other domains and addresses.
func describeTargets(rules []policy.Rule) (parts []string) {
	groups, rest := Grouped(rules)
	for _, g := range groups {
		parts = append(parts, g.Preset)
	}
	domains, addresses := make(map[policy.Name]bool, len(rest)), map[policy.Target]bool{}
	for _, r := range rest {
		if r.Prefix.IsValid() {
			addresses[anyPort(r.Target)] = true
		} else {
			domains[r.Name] = true
		}
	}
	count := func(n int, one, many string) {
		if n == 1 {
			parts = append(parts, "1 "+one)
		} else if n > 1 {
			parts = append(parts, fmt.Sprintf("%d %s", n, many))
		}
	}
	count(len(domains), "domain", "domains")
	count(len(addresses), "address", "addresses")
	return parts
}
