package spec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// Remove takes the list's rules out of the named VM's policy, and returns notes
// on what that left undone. A target without a port takes the rules for every
// port, and one with a range those within it. A preset takes the allow rules for its subdomains with it, but leaves
// what another whole preset needs. It refuses to empty an allowlist, and fails
// if no rule matches.
func (l List) Remove(name string, f *policy.File) (notes []string, err error) {
	rm := newRemoval(l, f)
	hadAllowlist := f.Mode() == policy.Allowlist && len(Live(f, false)) > 0
	gone := map[policy.Target]bool{}
	for _, r := range f.Remove(rm.matches) {
		gone[r.Target], gone[anyPort(r.Target)] = true, true
		for _, t := range rm.rangesOver(r.Target) {
			gone[t] = true
		}
	}
	unmatched := slices.Clone(l.Presets)
	for _, t := range l.Targets {
		if rm.spelled(t) && !gone[t] {
			unmatched, notes = append(unmatched, t.String()), append(notes, fmt.Sprintf("there was no rule for %s", t.String()))
		}
	}
	switch {
	case len(gone) == 0:
		return nil, ui.Failure("%s has no rule to remove for %s", name, strings.Join(unmatched, ", ")).
			Hint("%s\nsee its rules with: limabean network ls %s", strings.Join(rm.stillAllowed(name, f), "\n"), name)
	case hadAllowlist && len(Live(f, false)) == 0:
		return nil, ui.Conflict("that would remove the last allow rule of %s", name).Hint("allow something else first, or block it with: %s\nto drop the allowlist: %s", NetworkCommand("deny", name, l.Targets...), NetworkCommand("open", name))
	}
	return append(notes, rm.stillAllowed(name, f)...), nil
}

func anyPort(t policy.Target) policy.Target { return policy.Target{Name: t.Name, Prefix: t.Prefix} }

// removal decides which rules a list removes.
type removal struct {
	List
	named map[policy.Target]bool
	// needed maps a domain to the fully listed preset that it stays for.
	needed map[policy.Target]string
	// ranges holds the targets that have a range of ports, by their name or address.
	ranges map[policy.Target][]policy.Target
}

func newRemoval(l List, f *policy.File) removal {
	rm := removal{List: l, named: map[policy.Target]bool{}, needed: map[policy.Target]string{}, ranges: map[policy.Target][]policy.Target{}}
	for _, t := range l.Targets {
		rm.named[t] = true
		if t.LastPort != 0 {
			rm.ranges[anyPort(t)] = append(rm.ranges[anyPort(t)], t)
		}
	}
	listed := map[policy.Target]bool{}
	for _, r := range Live(f, false) {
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
func (rm removal) spelled(t policy.Target) bool { return rm.named[t] && !rm.viaPreset[t] }

// rangesOver returns the list's ranges for t's name or address that hold all of t's ports.
func (rm removal) rangesOver(t policy.Target) []policy.Target {
	return slices.DeleteFunc(slices.Clone(rm.ranges[anyPort(t)]), func(r policy.Target) bool { return !r.Covers(t) })
}

func (rm removal) matches(r policy.Rule) bool {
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

func (rm removal) underPreset(n policy.Name) bool {
	for _, preset := range rm.Presets {
		if domains, _ := policy.Preset(preset); slices.ContainsFunc(domains, n.Under) {
			return true
		}
	}
	return false
}

// stillAllowed names what f allows, or will once learning ends, of the list.
func (rm removal) stillAllowed(name string, f *policy.File) (remarks []string) {
	p := Compile(f)
	if f.Mode() == policy.Learning {
		p = p.AsAllowlist()
	}
	for _, t := range rm.Targets {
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
