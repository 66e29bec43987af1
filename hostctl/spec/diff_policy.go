package spec

import (
	"slices"
	"strings"

	"github.com/limabean/limabean/policy"
)

// DiffPolicy returns the changes from have to want. A nil have stands for no
// sandbox yet, so that all of want is listed.
func DiffPolicy(have, want *policy.File) (cs Changes) {
	first := have == nil
	if first {
		have = policy.New()
		have.SetOffline()
	} else if LeftOpen(have) && !LeftOpen(want) {
		have = new(*have) // Its VM may be closed, so nothing counts as narrowing it.
		have.SetOffline()
	}
	if !first && have.Digest() == want.Digest() {
		return nil
	}
	switch mode := want.Mode(); {
	case mode != policy.Allowlist && mode != have.Mode():
		// Learning ends in an allowlist, so an open network is wider than it.
		cs = append(cs, Change{Key: "network", Value: string(mode), Narrows: have.Mode() == policy.Open, Warnings: []string{"every site can be reached"}})
	case want.Offline() && (first || !have.Offline()):
		cs = append(cs, Change{Key: "network", Value: "offline", Narrows: !first})
	case mode != have.Mode():
		cs = append(cs, Change{Removed: true, Key: "network", Value: string(have.Mode()), Narrows: true})
	}
	switch {
	case want.Locked() && !have.Locked():
		cs = append(cs, Change{Key: "locked", Narrows: true})
	case have.Locked() && !want.Locked():
		cs = append(cs, Change{Removed: true, Key: "locked", Warnings: []string{"the lock goes: the VM's user gets sudo, and without a gateway can lift the rules"}})
	}
	// A rule whose time limit moves counts as added or removed, as it grows or shrinks.
	had, has := byTarget(have), byTarget(want)
	for _, verb := range []Verb{Allow, Read, Push} {
		// A rule that only gains or loses `public` is listed once, as added.
		gone := slices.DeleteFunc(Live(have, verb), func(r policy.Rule) bool { return has.holds(r, true) })
		cs = append(cs, listed(Change{Removed: true, Key: string(verb), Narrows: true}, gone)...)
	}
	cs = append(cs, listed(Change{Key: string(Deny), Narrows: true}, had.lacking(Live(want, Deny)))...)
	cs = append(cs, listed(Change{Removed: true, Key: string(Deny)}, has.lacking(Live(have, Deny)))...)
	// A read or push rule that limits nothing is called out beside whichever of the two rules is new.
	idle := map[policy.Rule]string{}
	for _, i := range want.Idle() {
		if had.holds(i.Rule, false) || i.Allow.Prefix.IsValid() && !had.holds(i.Allow, false) {
			idle[i.Allow] = i.String()
		} else {
			idle[i.Rule] = i.String()
		}
	}
	for _, verb := range []Verb{Allow, Read, Push} {
		cs = append(cs, granted(verb, have, want, had, idle)...)
	}
	return cs
}

// granted returns the changes that add want's rules of one kind. idle has further warnings.
func granted(verb Verb, have, want *policy.File, had ruleIndex, idle map[policy.Rule]string) Changes {
	var plain, narrower []policy.Rule
	var apart Changes
	for _, r := range had.lacking(Live(want, verb)) {
		c := Change{Key: string(verb), Rules: []policy.Rule{r}}
		twin := had.holds(r, true)
		c.Narrows = slices.ContainsFunc(had[r.Target], func(old policy.Rule) bool { return old.Covers(r) })
		// Behind a gateway, even an open VM needs a rule to reach the host, so a rule with a warning never narrows it.
		if !c.Narrows {
			c.Warnings = Warnings(want, r)
		}
		if twin && !c.Narrows {
			c.Warnings = append(c.Warnings, "it loses `public`, so the name may lead into a private network")
		}
		if idle[r] != "" {
			c.Warnings = append(c.Warnings, idle[r])
		}
		switch {
		case twin || len(c.Warnings) > 0:
			r.Public = r.Public && twin
			c.Value = withoutVerb(r)
			apart = append(apart, c)
		case c.Narrows:
			narrower = append(narrower, r)
		default:
			plain = append(plain, r)
		}
	}
	return slices.Concat(listed(Change{Key: string(verb), Narrows: true}, narrower),
		listed(Change{Key: string(verb), Narrows: have.Mode() == policy.Open}, plain), apart)
}

// ruleIndex has a policy's live rules by their targets.
type ruleIndex map[policy.Target][]policy.Rule

func byTarget(f *policy.File) ruleIndex {
	rules := Live(f, Allow, Read, Push, Deny)
	index := make(ruleIndex, len(rules))
	for _, r := range rules {
		index[r.Target] = append(index[r.Target], r)
	}
	return index
}

// holds reports whether the index has r, for at least as long. If twins is set, `public` makes no difference.
func (index ruleIndex) holds(r policy.Rule, twins bool) bool {
	return slices.ContainsFunc(index[r.Target], func(old policy.Rule) bool {
		if twins {
			old.Public = r.Public
		}
		return old.Forever() == r.Forever() && old.Covers(r)
	})
}

// lacking returns those of rules that the index doesn't hold.
func (index ruleIndex) lacking(rules []policy.Rule) []policy.Rule {
	return slices.DeleteFunc(rules, func(r policy.Rule) bool { return index.holds(r, false) })
}

// listed returns c with the rules for its value, or nothing if there are none.
func listed(c Change, list []policy.Rule) Changes {
	if len(list) == 0 {
		return nil
	}
	c.Value, c.Rules = strings.Join(WithPresets(list), ", "), list
	return Changes{c}
}
