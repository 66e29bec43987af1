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

// Rule is one allow or deny line. A zero Until means for ever.
type Rule struct {
	Deny bool
	Target
	Until time.Time
}

// String returns r as a line of the policy file.
func (r Rule) String() string {
	return string(r.appendTo(nil))
}

func (r Rule) appendTo(b []byte) []byte {
	if r.Deny {
		b = append(b, "deny "...)
	} else {
		b = append(b, "allow "...)
	}
	b = r.Target.appendTo(b)
	if !r.Until.IsZero() {
		b = r.Until.UTC().AppendFormat(append(b, " until "...), time.RFC3339)
	}
	return b
}

// Expired reports whether r has an Until that is not after now.
func (r Rule) Expired(now time.Time) bool {
	return !r.Until.IsZero() && !r.Until.After(now)
}

// holdsWhileOpen reports whether r works without an allowlist. A denied name
// then gets NXDOMAIN and nothing more, which can't close just one port.
func (r Rule) holdsWhileOpen() bool {
	return r.Deny && (r.Name == "" || r.Name == Host || r.Port == 0)
}

func (r Rule) outlasts(other Rule) bool {
	return !other.Until.IsZero() && !r.Expired(other.Until)
}

// forever returns r without its Until. Rules that are equal in this form are
// repeats of each other.
func (r Rule) forever() Rule {
	return Rule{Deny: r.Deny, Target: r.Target}
}

// compareRules orders rules so that repeats compare equal.
func compareRules(a, b *Rule) int {
	if a.Deny != b.Deny {
		if a.Deny {
			return 1
		}
		return -1
	}
	if c := cmp.Compare(a.Name, b.Name); c != 0 {
		return c
	}
	return cmp.Or(a.Prefix.Compare(b.Prefix), cmp.Compare(a.Port, b.Port), cmp.Compare(a.LastPort, b.LastPort))
}
