package policy

import (
	"cmp"
	"math"
	"net/netip"
	"strconv"
	"time"
)

// Target is what a rule is about: a domain with its subdomains, or a range of
// addresses. Exactly one of Name and Prefix is set. Name may be a pattern; see
// [Target.IsPattern]. A Port of 0 means any.
type Target struct {
	Name   Name
	Prefix netip.Prefix
	Port   uint16
	// LastPort, unless it is 0, ends a range of ports that starts at Port.
	LastPort uint16
}

// PortRange returns t's ports. Any port is the range from 0.
func (t Target) PortRange() PortRange {
	if t.Port == 0 {
		return PortRange{0, math.MaxUint16}
	}
	return PortRange{t.Port, max(t.Port, t.LastPort)}
}

// String returns t as the policy file and the command line spell it.
func (t Target) String() string {
	return string(t.appendTo(nil))
}

func (t Target) appendTo(b []byte) []byte {
	brackets := t.Port != 0 && t.Prefix.Addr().Is6()
	if brackets {
		b = append(b, '[')
	}
	switch {
	case t.Prefix.IsSingleIP():
		b = t.Prefix.Addr().AppendTo(b)
	case t.Prefix.IsValid():
		b = t.Prefix.AppendTo(b)
	default:
		b = append(b, t.Name...)
	}
	if brackets {
		b = append(b, ']')
	}
	if t.Port != 0 {
		b = strconv.AppendUint(append(b, ':'), uint64(t.Port), 10)
	}
	if t.LastPort != 0 {
		b = strconv.AppendUint(append(b, '-'), uint64(t.LastPort), 10)
	}
	return b
}

// Rule is one allow, read, push or deny line. A zero Until means for ever.
type Rule struct {
	Deny bool
	// Read limits the rule to the requests that [Policy.Judge] takes for reading.
	// It is set for a push rule too, which reads its one host.
	Read bool
	// Public keeps the rule from opening a private address.
	Public bool
	Target
	// Push is set for a push rule, whose Target is the repository's host.
	Push  Push
	Until time.Time
}

// Verb returns the word that starts r's line: allow, read, push or deny.
func (r Rule) Verb() string {
	switch {
	case r.Deny:
		return "deny"
	case r.Push != Push{}:
		return "push"
	case r.Read:
		return "read"
	}
	return "allow"
}

// Subject returns the word that follows the verb: a target, or REPO[:BRANCHES].
func (r Rule) Subject() string { return string(r.Push.appendTo(r.Target.appendTo(nil))) }

// String returns r as a line of the policy file.
func (r Rule) String() string {
	return string(r.appendTo(nil))
}

func (r Rule) appendTo(b []byte) []byte {
	b = append(append(b, r.Verb()...), ' ')
	b = r.Push.appendTo(r.Target.appendTo(b))
	if !r.Until.IsZero() {
		b = r.Until.UTC().AppendFormat(append(b, " until "...), time.RFC3339)
	}
	if r.Public {
		b = append(b, " public"...)
	}
	return b
}

// OnlyPublic returns r with Public set. A deny rule, and one for an address or
// for [Host], can't have it and comes back as it is.
func (r Rule) OnlyPublic() Rule {
	r.Public = !r.Deny && !r.isAddress()
	return r
}

// isAddress reports whether t opens addresses without a lookup.
func (t Target) isAddress() bool { return t.Name == "" || t.Name == Host }

// Covers reports whether r grants, or denies, all that other does, and for at
// least as long. Adding other beside r then changes nothing.
func (r Rule) Covers(other Rule) bool {
	// Only a rule for the very name, with no star, opens a private address.
	opensPrivate := !other.Deny && !other.Public && !other.isAddress() && !other.IsPattern()
	switch {
	case r.Deny != other.Deny, other.outlasts(r), !r.Target.Covers(other.Target):
		return false
	case opensPrivate && (r.Public || r.Name != other.Name):
		return false
	case r.Push != Push{}:
		return r.Name == other.Name && r.Push.covers(other.Push)
	}
	return !r.Read || other.Verb() == "read"
}

// Expired reports whether r has an Until that is not after now.
func (r Rule) Expired(now time.Time) bool {
	return !r.Until.IsZero() && !r.Until.After(now)
}

// holdsWhileOpen reports whether r works without an allowlist. A denied name
// then gets NXDOMAIN and nothing more, which can't close just one port.
func (r Rule) holdsWhileOpen() bool {
	return r.Deny && (r.isAddress() || r.Port == 0)
}

func (r Rule) outlasts(other Rule) bool {
	return !other.Until.IsZero() && !r.Expired(other.Until)
}

// Forever returns r without its Until. Rules that are equal in this form are
// repeats of each other.
func (r Rule) Forever() Rule {
	r.Until = time.Time{}
	return r
}

// compareRules orders rules so that repeats compare equal.
func compareRules(a, b *Rule) int {
	if c := cmp.Or(compareBools(a.Deny, b.Deny), cmp.Compare(a.Name, b.Name)); c != 0 {
		return c
	}
	return cmp.Or(a.Prefix.Compare(b.Prefix), cmp.Compare(a.Port, b.Port), cmp.Compare(a.LastPort, b.LastPort),
		compareBools(a.Read, b.Read), compareBools(a.Public, b.Public),
		cmp.Compare(a.Push.Repo, b.Push.Repo), cmp.Compare(a.Push.Branches, b.Push.Branches))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
