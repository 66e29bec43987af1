package policy

import (
	"cmp"
	"slices"
	"sort"
)

// PortRange is the ports from First to Last, both included.
type PortRange struct{ First, Last uint16 }

// PortSet is a set of ports. Its lists are sorted, and their ranges neither
// overlap nor touch. Sets share their lists, so these must not be changed.
type PortSet struct {
	All    bool        // every port but those in Except
	Named  []PortRange // the allowed ports that a rule names
	Except []PortRange // empty unless All
}

// Empty reports whether no port is allowed.
func (s PortSet) Empty() bool { return !s.All && len(s.Named) == 0 }

// Admission returns what an address that is admitted on s has on one port.
func (s PortSet) Admission(port uint16) Admission {
	switch {
	case contains(s.Named, port):
		return AdmittedOnThisPort
	case s.All && !contains(s.Except, port):
		return AdmittedAnyPort
	}
	return AdmittedElsewhere
}

// Union returns the ports that are in either set.
func (s PortSet) Union(other PortSet) PortSet {
	if !s.All {
		s, other = other, s
	}
	covered := other.Named
	if other.All {
		covered = subtract(s.Except, other.Except)
	}
	return PortSet{All: s.All, Named: merge(s.Named, other.Named), Except: subtract(s.Except, covered)}
}

func contains(ranges []PortRange, port uint16) bool {
	i := sort.Search(len(ranges), func(i int) bool { return ranges[i].Last >= port })
	return i < len(ranges) && ranges[i].First <= port
}

// merge returns the ports in a or b.
func merge(a, b []PortRange) (merged []PortRange) {
	switch {
	case len(a) == 0:
		return b
	case len(b) == 0 || slices.Equal(a, b):
		return a
	}
	for len(a)+len(b) > 0 {
		if len(a) == 0 || len(b) > 0 && b[0].First < a[0].First {
			a, b = b, a
		}
		merged, a = appendRange(merged, a[0]), a[1:]
	}
	return merged
}

// appendRange adds r, which starts no earlier than any of ranges.
func appendRange(ranges []PortRange, r PortRange) []PortRange {
	if n := len(ranges) - 1; n >= 0 && int(r.First) <= int(ranges[n].Last)+1 {
		ranges[n].Last = max(ranges[n].Last, r.Last)
		return ranges
	}
	return append(ranges, r)
}

// subtract returns the ports of a that are not in b.
func subtract(a, b []PortRange) (rest []PortRange) {
	if len(b) == 0 {
		return a
	}
	for _, r := range a {
		next := int(r.First)
		for ; len(b) > 0 && b[0].First <= r.Last; b = b[1:] {
			if int(b[0].First) > next {
				rest = append(rest, PortRange{uint16(next), b[0].First - 1})
			}
			if next = max(next, int(b[0].Last)+1); b[0].Last > r.Last {
				break // It may overlap the next range of a too.
			}
		}
		if next <= int(r.Last) {
			rest = append(rest, PortRange{uint16(next), r.Last})
		}
	}
	return rest
}

// A portIndex finds the rule for a port among the allow or deny rules of one node.
type portIndex struct {
	spans  []span      // sorted and disjoint, once finished
	ranges []PortRange // the ports of all spans
}

// A span is the part of a rule's ports that no earlier span has.
type span struct {
	PortRange
	rule *Rule
}

func (x *portIndex) add(r *Rule) { x.spans = append(x.spans, span{r.PortRange(), r}) }

// finish must be called after the last add.
func (x *portIndex) finish() {
	slices.SortStableFunc(x.spans, func(a, b span) int { return cmp.Compare(a.First, b.First) })
	kept, last := x.spans[:0], uint16(0)
	for _, s := range x.spans {
		if s.Last > last {
			s.First, last = max(s.First, last+1), s.Last
			kept, x.ranges = append(kept, s), appendRange(x.ranges, s.PortRange)
		}
	}
	x.spans = kept
}

// find returns the span that has port. Its rule is nil if there is none.
func (x *portIndex) find(port uint16) span {
	i := sort.Search(len(x.spans), func(i int) bool { return x.spans[i].Last >= port })
	if i < len(x.spans) && x.spans[i].First <= port {
		return x.spans[i]
	}
	return span{}
}
