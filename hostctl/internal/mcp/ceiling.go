package mcp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
)

// privateRanges are the addresses that policy.IsPrivate accepts.
var privateRanges = []string{
	"10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "240.0.0.0/4",
	"64:ff9b:1::/48", "fc00::/7", "fec0::/10",
}

// Ceiling is the most that a client's VMs may reach.
//
// A rule can look narrower than an entry and yet do more. A name that is itself
// a rule may resolve to a private address, which a mere subdomain may not; so a
// rule for a subdomain counts as within only beside deny rules for the private
// ranges. And naming a port other than 443 opens it for UDP, which has no name
// to check; so only an entry with that port covers it.
type Ceiling struct {
	targets []policy.Target
}

// NewCeiling returns the ceiling that consists of targets.
func NewCeiling(targets []policy.Target) *Ceiling { return &Ceiling{targets: targets} }

// String lists the ceiling's entries.
func (c *Ceiling) String() string { return strings.Join(spell(c.targets), ", ") }

func spell(targets []policy.Target) []string {
	words := make([]string, len(targets))
	for i, t := range targets {
		words[i] = t.String()
	}
	return words
}

// covers returns an error unless every target is within c. subdomains reports
// whether some are so only as subdomains of an entry.
func (c *Ceiling) covers(targets []policy.Target) (subdomains bool, err error) {
	for _, t := range targets {
		within, listed := false, false
		for _, entry := range c.targets {
			if entryCovers(entry, t) {
				within, listed = true, listed || entry.Name == t.Name
			}
		}
		if !within {
			return false, c.errBeyond(t)
		}
		subdomains = subdomains || !listed
	}
	return subdomains, nil
}

func (c *Ceiling) errBeyond(t policy.Target) error {
	if slices.ContainsFunc(c.targets, func(entry policy.Target) bool { return entryCovers(entry, policy.Target{Name: t.Name}) }) {
		return fmt.Errorf("%s would also open that port for UDP, which is beyond --max-allow: leave out the port", t)
	}
	return fmt.Errorf("%s is beyond this server's --max-allow list: %s", t, c)
}

func entryCovers(entry, t policy.Target) bool {
	samePort := entry.Port == t.Port
	switch {
	case t.Prefix.IsValid():
		return entry.Prefix.Contains(t.Prefix.Addr()) && entry.Prefix.Bits() <= t.Prefix.Bits() && (samePort || entry.Port == 0)
	case t.Name == "" || entry.Name == "":
		return false
	case t.Name == policy.Host:
		return entry.Name == policy.Host && (samePort || entry.Port == 0)
	}
	return t.Name.Under(entry.Name) && (samePort || entry.Port == 0 && t.Port == 443)
}

// holds returns an error unless f is locked and allows nothing beyond c.
func (c *Ceiling) holds(f *policy.File) error {
	switch {
	case !f.Locked():
		return errors.New("it is not locked")
	case f.Mode() != policy.Allowlist:
		return errors.New("its network is open")
	}
	var allowed []policy.Target
	denied := map[netip.Prefix]bool{}
	now := time.Now()
	for _, r := range f.Rules() {
		if !r.Deny && !r.Expired(now) {
			allowed = append(allowed, r.Target)
		} else if r.Deny && r.Port == 0 && r.Until.IsZero() {
			denied[r.Prefix] = true
		}
	}
	subdomains, err := c.covers(allowed)
	if subdomains && slices.ContainsFunc(privateRanges, func(s string) bool { return !denied[netip.MustParsePrefix(s)] }) {
		return errors.New("it has a rule for a subdomain of a listed name, which may reach private addresses")
	}
	return err
}
