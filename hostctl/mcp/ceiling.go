package mcp

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/policy"
)

// Ceiling is the most that a client's VMs may reach.
//
// A rule can look narrower than an entry and yet do more. A name that is itself
// a rule may resolve to a private address, which a mere subdomain may not; so a
// rule for a subdomain counts as within only beside deny rules for the private
// ranges. And naming a port other than 443 opens it for UDP, which has no name
// to check; so only an entry with that port covers it.
type Ceiling struct {
	rules []policy.Rule
}

// NewCeiling returns the ceiling that consists of targets.
func NewCeiling(targets []policy.Target) *Ceiling {
	c := new(Ceiling)
	for _, t := range targets {
		c.rules = append(c.rules, policy.Rule{Target: t})
	}
	return c
}

// String lists the ceiling's entries.
func (c *Ceiling) String() string {
	names := make([]string, len(c.rules))
	for i, r := range c.rules {
		names[i] = r.Target.String()
	}
	return strings.Join(names, ", ")
}

// covers returns an error unless every allow rule is within c. subdomains
// reports whether some are so only as subdomains of an entry.
func (c *Ceiling) covers(allowed []policy.Rule) (subdomains bool, err error) {
	for _, r := range allowed {
		within, listed := c.find(r.Target)
		if !within {
			if anyPort, _ := c.find(policy.Target{Name: r.Name}); anyPort {
				return false, fmt.Errorf("%s would also open that port for UDP, which is beyond --max-allow: leave out the port", r.Target)
			}
			return false, fmt.Errorf("%s is beyond this server's --max-allow list: %s", r.Target, c)
		}
		subdomains = subdomains || !listed
	}
	return subdomains, nil
}

// find reports whether an entry passes all that a rule for t would in a locked
// VM, and whether one such entry has the same name.
func (c *Ceiling) find(t policy.Target) (within, listed bool) {
	udp := spec.PassesUDP(t)
	for _, entry := range c.rules {
		if entry.Target.Covers(t) && (!udp || entry.Port != 0) {
			within, listed = true, listed || entry.Name == t.Name
		}
	}
	return within, listed
}

// denyPrivate returns the rules that keep a VM from every private address.
func denyPrivate() (denies []policy.Rule) {
	for _, p := range policy.PrivateRanges() {
		denies = append(denies, policy.Rule{Deny: true, Target: policy.Target{Prefix: p}})
	}
	return denies
}

// holds returns an error unless f allows nothing beyond c, in a VM that is locked or behind a gateway.
func (c *Ceiling) holds(f *policy.File, gateway bool) error {
	switch {
	case !f.Locked() && !gateway:
		return errors.New("it is not locked")
	case f.Mode() != policy.Allowlist:
		return errors.New("its network is open")
	}
	subdomains, err := c.covers(spec.Grants(f))
	denies := spec.Live(f, spec.Deny)
	if subdomains && slices.ContainsFunc(denyPrivate(), func(r policy.Rule) bool { return !slices.Contains(denies, r) }) {
		return errors.New("it has a rule for a subdomain of a listed name, which may reach private addresses")
	}
	return err
}
