package spec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// A Removal is the rules that `network rm` was told to remove.
type Removal struct {
	// targets loses its rules of every kind, and exact only the rules that it has.
	targets, exact List
}

// ParseRemoval reads targets, whose rules of every kind are meant, and flags,
// which each name rules of one kind. A repository stands for its push rules
// if f has any, and otherwise, as any URL does, for its host.
func ParseRemoval(r ui.Reporter, f *policy.File, targets []string, o PolicyFlags) (rm Removal, err error) {
	pushes := Live(f, Push)
	targets = slices.DeleteFunc(slices.Clone(targets), func(arg string) bool {
		named, err := policy.ParsePush(arg)
		isPush := err == nil && slices.ContainsFunc(pushes, func(r policy.Rule) bool { return namesPush(named, r) })
		if isPush {
			o.Push = append(o.Push, arg)
		}
		return isPush
	})
	if rm.targets, err = (PolicyFlags{Allow: targets}).List(); err == nil {
		rm.exact, err = o.List()
	}
	r.Notes(urlNotes(slices.Concat(rm.targets.urls, rm.exact.urls))...)
	return rm, err
}

// namesPush reports whether named means the push rule r. Without branches of its own it means all of the repository's.
func namesPush(named, r policy.Rule) bool {
	return named.Target == r.Target && named.Push.Repo == r.Push.Repo && (named.Push == r.Push || named.Push.Branches == policy.DefaultBranches)
}

// From takes the rules out of the named VM's policy, and returns notes on what
// that left undone. A target without a port takes the rules for every port, and
// one with a range those within it. A preset takes the grants for its subdomains
// with it, but leaves what another whole preset needs. It refuses to empty an
// allowlist, and fails if no rule matches.
func (rm Removal) From(name string, f *policy.File) (notes []string, err error) {
	l, match := rm.targets, newMatcher(rm.targets, f)
	hadAllowlist := f.Mode() == policy.Allowlist && len(Grants(f)) > 0
	exact := ruleIndex{}
	for _, r := range rm.exact.Rules {
		exact[r.Target] = append(exact[r.Target], r)
	}
	gone, found := map[policy.Target]bool{}, map[policy.Rule]bool{}
	for _, r := range f.Remove(func(r policy.Rule) bool {
		i := slices.IndexFunc(exact[r.Target], func(named policy.Rule) bool {
			return named.Verb() == r.Verb() && (VerbOf(r) != Push || namesPush(named, r))
		})
		if i >= 0 {
			found[exact[r.Target][i]] = true
		}
		return i >= 0 || match.matches(r)
	}) {
		gone[r.Target], gone[anyPort(r.Target)] = true, true
		for _, t := range match.rangesOver(r.Target) {
			gone[t] = true
		}
	}
	unmatched := slices.Concat(l.Presets, rm.exact.Presets)
	for _, t := range Targets(l.Rules) {
		if match.spelled(t) && !gone[t] {
			unmatched, notes = append(unmatched, t.String()), append(notes, fmt.Sprintf("there was no rule for %s", t.String()))
		}
	}
	for _, r := range rm.exact.Rules {
		if !found[r] && !rm.exact.viaPreset[r] {
			unmatched, notes = append(unmatched, r.String()), append(notes, fmt.Sprintf("there was no rule %q", r))
		}
	}
	switch {
	case len(gone) == 0:
		return nil, ui.Failure("%s has no rule to remove for %s", name, strings.Join(unmatched, ", ")).
			Hint("%s\nsee its rules with: limabean network ls %s", strings.Join(match.stillAllowed(name, f), "\n"), name)
	case hadAllowlist && len(Grants(f)) == 0:
		return nil, ui.Conflict("that would remove the last allow rule of %s", name).
			Hint("allow something else first, or allow nothing with: %s\nto drop the allowlist: %s", NetworkCommand("offline", name), NetworkCommand("open", name))
	}
	return append(notes, match.stillAllowed(name, f)...), nil
}

func anyPort(t policy.Target) policy.Target { return policy.Target{Name: t.Name, Prefix: t.Prefix} }

// matcher decides which rules a list removes.
type matcher struct {
	List
	named map[policy.Target]bool
	// needed maps a domain to the fully listed preset that it stays for.
	needed map[policy.Target]string
	// ranges holds the targets that have a range of ports, by their name or address.
	ranges map[policy.Target][]policy.Target
}

func newMatcher(l List, f *policy.File) matcher {
	rm := matcher{List: l, named: map[policy.Target]bool{}, needed: map[policy.Target]string{}, ranges: map[policy.Target][]policy.Target{}}
	for _, t := range Targets(l.Rules) {
		rm.named[t] = true
		if t.LastPort != 0 {
			rm.ranges[anyPort(t)] = append(rm.ranges[anyPort(t)], t)
		}
	}
	listed := map[policy.Target]bool{}
	for _, r := range Grants(f) {
		listed[r.Target] = !rm.spelled(r.Target)
	}
	for _, preset := range policy.Presets() {
		domains, _ := policy.Preset(preset)
		missing := func(d policy.Name) bool { return !listed[policy.Target{Name: d}] }
		if slices.Contains(l.Presets, preset) || slices.ContainsFunc(domains, missing) {
			continue
		}
		for _, d := range domains {
			rm.needed[policy.Target{Name: d}] = preset
		}
	}
	return rm
}

// spelled reports whether the list named t itself, rather than a preset.
func (rm matcher) spelled(t policy.Target) bool {
	return rm.named[t] && !rm.viaPreset[policy.Rule{Target: t}]
}

// rangesOver returns the list's ranges for t's name or address that hold all of t's ports.
func (rm matcher) rangesOver(t policy.Target) []policy.Target {
	return slices.DeleteFunc(slices.Clone(rm.ranges[anyPort(t)]), func(r policy.Target) bool { return !r.Covers(t) })
}

func (rm matcher) matches(r policy.Rule) bool {
	whole := anyPort(r.Target)
	switch {
	case rm.spelled(r.Target) || rm.spelled(whole) || len(rm.rangesOver(r.Target)) > 0:
		return true
	case rm.needed[r.Target] != "" || r.Deny && rm.needed[whole] != "":
		return false
	case r.Deny:
		return rm.named[whole]
	}
	return rm.underPreset(r.Name)
}

func (rm matcher) underPreset(n policy.Name) bool {
	for _, preset := range rm.Presets {
		if domains, _ := policy.Preset(preset); slices.ContainsFunc(domains, n.Under) {
			return true
		}
	}
	return false
}

// stillAllowed names what f allows, or will once learning ends, of the list.
func (rm matcher) stillAllowed(name string, f *policy.File) (remarks []string) {
	p := Compile(f)
	if f.Mode() == policy.Learning {
		p = p.AsAllowlist()
	}
	for _, t := range Targets(rm.Rules) {
		v, allowed := findVerdict(p, t, func(v policy.Verdict) bool { return v.Allowed && v.Rule != nil || v.Reason == policy.Clock })
		switch {
		case rm.needed[t] != "":
			remarks = append(remarks, fmt.Sprintf("kept %s, which the %s preset needs", t, rm.needed[t]))
		case allowed:
			why := ", for the VM's clock"
			if v.Rule != nil {
				why = fmt.Sprintf(" by %q", v.Rule)
			}
			remarks = append(remarks, fmt.Sprintf("%s is still allowed%s; to block it: %s", t, why, NetworkCommand("deny", name, t)))
		}
	}
	return remarks
}
