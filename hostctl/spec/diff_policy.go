package spec

import (
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
)

// DiffPolicy returns the changes from have to want. A nil have stands for no
// sandbox yet, so that all of want is listed.
func DiffPolicy(have, want *policy.File) (cs Changes) {
	first := have == nil
	if first {
		have = policy.New()
		have.SetOffline()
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
	cs = append(cs, listed(Change{Removed: true, Key: "allow", Narrows: true}, beyond(have, want, false))...)
	cs = append(cs, listed(Change{Key: "deny", Narrows: true}, beyond(want, have, true))...)
	cs = append(cs, listed(Change{Removed: true, Key: "deny"}, beyond(have, want, true))...)
	var plain []policy.Rule
	var calledOut Changes
	for _, r := range beyond(want, have, false) {
		// Behind a gateway, even an open VM needs a rule to reach the host, so these never narrow.
		if warnings := Warnings(want, r.Target); len(warnings) > 0 {
			calledOut = append(calledOut, Change{Key: "allow", Value: ruleText(r), Warnings: warnings, Rules: []policy.Rule{r}})
		} else {
			plain = append(plain, r)
		}
	}
	return slices.Concat(cs, listed(Change{Key: "allow", Narrows: have.Mode() == policy.Open}, plain), calledOut)
}

// beyond returns the live rules of a that b lacks, or has for a shorter time.
func beyond(a, b *policy.File, deny bool) []policy.Rule {
	ends := map[policy.Target]time.Time{}
	for _, r := range Live(b, deny) {
		ends[r.Target] = r.Until
	}
	return slices.DeleteFunc(Live(a, deny), func(r policy.Rule) bool {
		end, ok := ends[r.Target]
		return ok && (end.IsZero() || !r.Until.IsZero() && !r.Until.After(end))
	})
}

// listed returns c with the rules for its value, or nothing if there are none.
func listed(c Change, list []policy.Rule) Changes {
	if len(list) == 0 {
		return nil
	}
	c.Value, c.Rules = strings.Join(WithPresets(list), ", "), list
	return Changes{c}
}

func ruleText(r policy.Rule) string {
	_, text, _ := strings.Cut(r.String(), " ")
	return text
}

// WithPresets spells the rules' targets, with a preset's name where all its domains are among them.
func WithPresets(list []policy.Rule) (words []string) {
	has, inPreset := map[string]bool{}, map[string]bool{}
	for _, r := range list {
		has[ruleText(r)] = true
	}
	for _, preset := range policy.Presets() {
		domains, _ := policy.Preset(preset)
		if !slices.ContainsFunc(domains, func(d policy.Name) bool { return !has[string(d)] }) {
			words = append(words, preset)
			for _, d := range domains {
				inPreset[string(d)] = true
			}
		}
	}
	for _, r := range list {
		if !inPreset[ruleText(r)] {
			words = append(words, ruleText(r))
		}
	}
	return words
}
