package learn

import (
	"iter"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/limabean/limabean/policy"
)

// ProbeName is looked up only to see it refused, so it is counted in the
// totals and nowhere else.
const ProbeName policy.Name = "limabean-doctor.example"

// neverRules are reverse lookups, what the resolver answers itself, and the probe.
var neverRules = []policy.Name{"in-addr.arpa", "ip6.arpa", "localhost", "invalid", ProbeName}

// registeredDomain returns n's public suffix with one more label, if it has one.
func registeredDomain(n policy.Name) (policy.Name, bool) {
	domain, err := publicsuffix.EffectiveTLDPlusOne(string(n))
	return policy.Name(domain), err == nil
}

func singleLabel(n policy.Name) bool {
	return !strings.Contains(string(n), ".")
}

// couldBeRule reports whether n is the sort of name that people allow.
func couldBeRule(n policy.Name) bool {
	return !singleLabel(n) && n != policy.Host && !slices.ContainsFunc(neverRules, n.Under)
}

// parents yields the domains above n, the nearest first.
func parents(n policy.Name) iter.Seq[policy.Name] {
	return func(yield func(policy.Name) bool) {
		for _, rest, ok := strings.Cut(string(n), "."); ok && yield(policy.Name(rest)); {
			_, rest, ok = strings.Cut(rest, ".")
		}
	}
}
