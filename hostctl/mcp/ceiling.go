package mcp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/policy"
)

// Ceiling is the most that a client's VMs may reach.
type Ceiling struct {
	rules []policy.Rule
	// private holds the names that the person spelled out, which may have private addresses.
	private map[policy.Name]bool
}

// NewCeiling returns the ceiling that consists of rules.
func NewCeiling(rules []policy.Rule) *Ceiling {
	c := &Ceiling{rules: rules, private: map[policy.Name]bool{}}
	_, spelled := spec.Grouped(rules)
	for _, r := range spelled {
		c.private[r.Name] = true
	}
	return c
}

// String lists the ceiling's entries, as create_vm would take them.
func (c *Ceiling) String() string { return spec.RuleFlags(c.rules) }

// check returns an error unless r is within c.
//
// A rule can look narrower than an entry and yet do more. Without `public`, a
// rule for a subdomain may reach a private address, which the entry may not. And
// naming a port other than 443 opens it for UDP, which has no name to check; so
// only an entry with that port covers it.
func (c *Ceiling) check(r policy.Rule) error {
	switch {
	case c.covers(r):
		return nil
	case c.covers(r.OnlyPublic()):
		return fmt.Errorf("%q may reach a private address, which is beyond --max-allow: it should end in `public`", r)
	case slices.ContainsFunc(c.rules, func(entry policy.Rule) bool { return entry.Covers(r.OnlyPublic()) }):
		return fmt.Errorf("%s would also open that port for UDP, which is beyond --max-allow: leave out the port", r.Target)
	}
	return fmt.Errorf("%s %s is beyond this server's --max-allow, --max-read and --max-push: %s", r.Verb(), r.Subject(), c)
}

func (c *Ceiling) covers(r policy.Rule) bool {
	udp := !r.Read && spec.PassesUDP(r.Target)
	return slices.ContainsFunc(c.rules, func(entry policy.Rule) bool { return entry.Covers(r) && (!udp || entry.Port != 0) })
}

// holds returns an error unless s allows nothing beyond c, and is locked or behind a gateway.
func (c *Ceiling) holds(s spec.Spec) error {
	switch {
	case !s.Locked() && !s.Gateway:
		return errors.New("it is not locked")
	case s.Policy.Mode() != policy.Allowlist:
		return errors.New("its network is open")
	}
	for _, r := range spec.Grants(s.Policy) {
		if err := c.check(r); err != nil {
			return err
		}
	}
	return nil
}

// grant returns the rule that a client gets when it names r. Only a ceiling,
// which may be nil, lets it reach this computer or a private address.
func (c *Ceiling) grant(r policy.Rule) (policy.Rule, error) {
	if c != nil {
		if !c.private[r.Name] || !c.covers(r) {
			r = r.OnlyPublic()
		}
		return r, c.check(r)
	}
	local, err := isLocal(r.Target)
	if local {
		err = fmt.Errorf("%s reaches this computer or a private network, which only the server's --max-allow can permit", r.Target)
	}
	return r.OnlyPublic(), err
}

// notPublic holds the addresses that are neither private nor the internet's.
var notPublic = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("224.0.0.0/3"),
	netip.MustParsePrefix("::/3"), netip.MustParsePrefix("4000::/2"), netip.MustParsePrefix("8000::/1"),
}

// isLocal reports whether t opens, without a lookup, an address of this computer or one that isn't public.
func isLocal(t policy.Target) (bool, error) {
	if !t.Prefix.IsValid() {
		return t.Name == policy.Host, nil
	}
	own, err := net.InterfaceAddrs()
	return slices.ContainsFunc(slices.Concat(policy.PrivateRanges(), notPublic), t.Prefix.Overlaps) || slices.ContainsFunc(own, func(a net.Addr) bool {
		p, _ := netip.ParsePrefix(a.String())
		return t.Prefix.Contains(p.Addr())
	}), err
}
