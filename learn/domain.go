package learn

import (
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/limabean/limabean/policy"
)

// ProbeName is looked up only to see it refused, so it is counted in the
// totals and nowhere else.
const ProbeName policy.Name = "limabean-doctor.example"

// githubContent is a public suffix, but all its sites are GitHub's own.
const githubContent policy.Name = "githubusercontent.com"

var (
	// sharedDomains have tenants that the public suffix list doesn't separate.
	sharedDomains = []policy.Name{"amazonaws.com", "windows.net", "cloudflarestorage.com", "fastly.net"}

	// neverRules are reverse lookups, what the resolver answers itself, and the probe.
	neverRules = []policy.Name{"in-addr.arpa", "ip6.arpa", "localhost", "invalid", ProbeName}
)

// registeredDomain returns n's public suffix with one more label, if it has one.
func registeredDomain(n policy.Name) (policy.Name, bool) {
	domain, err := publicsuffix.EffectiveTLDPlusOne(string(n))
	return policy.Name(domain), err == nil
}

// ruleFor returns the domain to allow so that n and its site's other names work,
// but not those of the site's neighbours.
func ruleFor(n policy.Name) policy.Name {
	if n.Under(githubContent) {
		return githubContent
	}
	domain, ok := registeredDomain(n)
	if !ok || !hasPublicSuffix(n) || slices.Contains(sharedDomains, domain) {
		return n
	}
	return domain
}

// hasPublicSuffix reports whether n is under a suffix on the public list.
func hasPublicSuffix(n policy.Name) bool {
	// Every private suffix has a dot; the list's guess for an unknown one has none.
	suffix, icann := publicsuffix.PublicSuffix(string(n))
	return icann || strings.Contains(suffix, ".")
}

func singleLabel(n policy.Name) bool {
	return !strings.Contains(string(n), ".")
}

// couldBeRule reports whether n is the sort of name that people allow.
func couldBeRule(n policy.Name) bool {
	return !singleLabel(n) && n != policy.Host && !slices.ContainsFunc(neverRules, n.Under)
}
