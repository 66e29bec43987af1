package rules

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/policy"
)

// List is the targets that a command line named.
type List struct {
	policy.Args
	// viaPreset holds the targets that were named only through a preset.
	viaPreset map[policy.Target]bool
}

// ParseList reads domains, addresses, presets and URLs.
func ParseList(args []string) (List, error) {
	parsed, err := policy.ParseArgs(args...)
	if err != nil {
		return List{}, report.Fail(report.ErrUsage, nil, "%w", err)
	}
	if len(parsed.Targets) == 0 {
		return List{}, report.Fail(report.ErrUsage, nil, "name a domain, an address or a preset")
	}
	l := List{Args: parsed, viaPreset: map[policy.Target]bool{}}
	for _, preset := range parsed.Presets {
		domains, _ := policy.Preset(preset)
		for _, d := range domains {
			l.viaPreset[policy.Target{Name: d}] = true
		}
	}
	for _, word := range splitWords(strings.Join(args, " ")) {
		if t, err := policy.ParseTarget(word); err == nil {
			delete(l.viaPreset, t)
		}
	}
	return l, nil
}

func splitWords(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func (l List) rules(deny bool, until time.Time) []policy.Rule {
	rules := make([]policy.Rule, len(l.Targets))
	for i, t := range l.Targets {
		rules[i] = policy.Rule{Deny: deny, Target: t, Until: until}
	}
	return rules
}

// Explain notes how the list was read. Warnings about wide targets matter only
// to someone who allows them.
func (l List) Explain(r report.Reporter, warnings bool) {
	if warnings {
		for _, n := range l.Notes {
			r.Note(n)
		}
		return
	}
	for _, t := range slices.Compact(l.URLs) {
		r.Note(TookHost.About(t.String()))
	}
}

// Allow adds allow rules to f, which end after lifetime unless that is 0. A
// lasting rule that is spelled out replaces a deny rule for the very same
// target; any other deny rule stays, and wins.
func (l List) Allow(f *policy.File, lifetime time.Duration) error {
	if lifetime > 0 {
		return f.Add(l.rules(false, time.Now().Add(lifetime).Add(time.Second-1).Truncate(time.Second))...)
	}
	spelled := map[policy.Target]bool{}
	for _, t := range l.Targets {
		spelled[t] = !l.viaPreset[t]
	}
	if err := f.Add(l.rules(false, time.Time{})...); err != nil {
		return err
	}
	f.Remove(func(r policy.Rule) bool { return r.Deny && spelled[r.Target] })
	return nil
}

// Deny adds deny rules to f.
func (l List) Deny(f *policy.File) error { return f.Add(l.rules(true, time.Time{})...) }

// Surprises returns where allowing the list did something unexpected to the named VM's policy.
func (l List) Surprises(name string, before, after *policy.File, temporary bool) (notes []report.Message) {
	switch {
	case before.Mode() == policy.Open:
		notes = append(notes, WasOpen.About(name))
	case after.Mode() == policy.Learning:
		notes = append(notes, RulesWait.About(name))
	}
	lasting := map[policy.Target]bool{}
	for _, r := range after.Rules() {
		if !r.Deny && r.Until.IsZero() {
			lasting[r.Target] = true
		}
	}
	if len(lasting) == 0 && after.Mode() == policy.Allowlist {
		notes = append(notes, EndsClosed.About(name))
	}
	p := Compile(after)
	for _, t := range l.Targets {
		if v := Decide(p, t); v.Reason == policy.Denied && v.Rule != nil {
			notes = append(notes, StillDenied{name, t, v.Rule})
		}
		if temporary && lasting[t] {
			notes = append(notes, AlreadyLasting.About(t.String()))
		}
	}
	return notes
}
