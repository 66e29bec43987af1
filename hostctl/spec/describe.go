package spec

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
)

// Describe sums a policy up: "open", "learning", "offline" or "6 domains",
// then ", locked". Rules whose time has passed don't count.
func Describe(f *policy.File) string {
	if f.Locked() {
		return DescribeMode(f) + ", locked"
	}
	return DescribeMode(f)
}

// DescribeMode is Describe without the lock.
func DescribeMode(f *policy.File) string {
	if f.Mode() == policy.Allowlist {
		return countAllowed(Live(f, false))
	}
	return string(f.Mode())
}

func countAllowed(rules []policy.Rule) string {
	domains, addresses := map[policy.Name]bool{}, map[string]bool{}
	for _, r := range rules {
		if r.Prefix.IsValid() {
			addresses[r.Prefix.String()] = true
		} else {
			domains[r.Name] = true
		}
	}
	var parts []string
	for _, c := range []struct {
		n         int
		one, many string
	}{{len(domains), "domain", "domains"}, {len(addresses), "address", "addresses"}} {
		if c.n == 1 {
			parts = append(parts, "1 "+c.one)
		} else if c.n > 1 {
			parts = append(parts, fmt.Sprintf("%d %s", c.n, c.many))
		}
	}
	if len(parts) == 0 {
		return "offline"
	}
	return strings.Join(parts, ", ")
}

// Live returns the deny rules or the allow rules that have not run out.
func Live(f *policy.File, deny bool) []policy.Rule {
	now := time.Now()
	return slices.DeleteFunc(slices.Clone(f.Rules()), func(r policy.Rule) bool {
		return r.Deny != deny || r.Expired(now)
	})
}
