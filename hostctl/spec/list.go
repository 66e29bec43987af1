package spec

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/limabean/limabean/hostctl/ui"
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
		return List{}, ui.Usage("%w", err)
	}
	if len(parsed.Targets) == 0 {
		return List{}, ui.Usage("name a domain, an address or a preset")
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

// ParseNew is ParseList for the rules that a person adds. It refuses the name of
// a file, which would pass for a domain, and an allow rule that could do nothing.
func ParseNew(r ui.Reporter, args []string, deny bool) (List, error) {
	for _, word := range slices.Concat(args, splitWords(strings.Join(args, " "))) {
		_, isPreset := policy.Preset(word)
		if info, err := os.Stat(word); err == nil && info.Mode().IsRegular() && !isPreset {
			return List{}, ui.Usage("%s is a file, and not taken as a domain", word).
				Hint("a policy file goes with --policy FILE; for a domain of that name, run this in another folder")
		}
	}
	l, err := ParseList(args)
	for _, t := range l.Targets {
		if own := t.CheckRemote(); own != nil && !deny {
			return List{}, ui.Usage("%w", own)
		} else if own != nil {
			r.Note("%s is the VM's own loopback, which no rule blocks; the host's localhost is host.lima.internal", t.String())
		}
	}
	l.Explain(r, !deny)
	return l, err
}

func splitWords(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// NewRule returns a rule that ends after lifetime, rounded up to a second, unless that is 0.
func NewRule(t policy.Target, deny bool, lifetime time.Duration) policy.Rule {
	r := policy.Rule{Deny: deny, Target: t}
	if lifetime > 0 {
		r.Until = time.Now().Add(lifetime).Add(time.Second - 1).Truncate(time.Second)
	}
	return r
}

func (l List) rules(deny bool, lifetime time.Duration) []policy.Rule {
	rules := slices.Repeat([]policy.Rule{NewRule(policy.Target{}, deny, lifetime)}, len(l.Targets))
	for i, t := range l.Targets {
		rules[i].Target = t
	}
	return rules
}

// Explain notes how the list was read. Warnings about wide targets matter only
// to someone who allows them.
func (l List) Explain(r ui.Reporter, warnings bool) {
	if warnings {
		r.Notes(l.Notes...)
		return
	}
	for _, t := range slices.Compact(l.URLs) {
		r.Note("took the URL as its host, %s: a rule can't be limited to a path", t.String())
	}
}

// Add adds the list's rules to f. They end after lifetime unless that is 0. A
// lasting allow rule that is spelled out replaces a deny rule for the very same
// target; any other deny rule stays, and wins.
func (l List) Add(f *policy.File, deny bool, lifetime time.Duration) error {
	if err := f.Add(l.rules(deny, lifetime)...); err != nil || deny || lifetime > 0 {
		return err
	}
	spelled := map[policy.Target]bool{}
	for _, t := range l.Targets {
		spelled[t] = !l.viaPreset[t]
	}
	f.Remove(func(r policy.Rule) bool { return r.Deny && spelled[r.Target] })
	return nil
}

// Surprises returns where adding the list did something unexpected to the named VM's policy.
func (l List) Surprises(name string, before, after *policy.File, deny, temporary bool) (notes []string) {
	lasting := map[policy.Target]bool{}
	for _, r := range after.Rules() {
		if r.Deny == deny && r.Until.IsZero() {
			lasting[r.Target] = true
		}
	}
	verb := "allowed"
	if deny {
		verb = "denied"
	}
	for _, t := range l.Targets {
		if temporary && lasting[t] {
			notes = append(notes, fmt.Sprintf("%s was already %s without a time limit, and stays so", t, verb))
		}
	}
	switch {
	case deny:
		return notes
	case before.Mode() == policy.Open:
		notes = append(notes, fmt.Sprintf("%s was open, and now reaches only what is listed", name))
	case after.Mode() == policy.Learning:
		notes = append(notes, fmt.Sprintf("%s is learning, so allow rules wait for: limabean network learn %[1]s --done", name))
	}
	if len(lasting) == 0 && after.Mode() == policy.Allowlist {
		notes = append(notes, fmt.Sprintf("when the last rule ends, %s is closed, not open", name))
	}
	p := Compile(after)
	for _, t := range l.Targets {
		if v, ok := findVerdict(p, t, func(v policy.Verdict) bool { return v.Reason == policy.Denied && v.Rule != nil }); ok {
			notes = append(notes, stillDenied(name, t, v.Rule))
		}
	}
	return append(notes, l.presetNotes(p)...)
}

// stillDenied says that a deny rule blocks a target although it was allowed.
func stillDenied(vm string, t policy.Target, by *policy.Rule) string {
	if !by.Until.IsZero() {
		return fmt.Sprintf("%s is still blocked by %q, until that ends", t, by)
	}
	verb := "rm"
	if by.Target == t {
		verb = "allow" // rm would take the new rule too
	}
	return fmt.Sprintf("%s is still blocked by %q; to lift that for good: %s", t, by, NetworkCommand(verb, vm, by.Target))
}

// presetNotes tells of the jobs that the list's presets still can't do under p.
func (l List) presetNotes(p *policy.Policy) (notes []string) {
	for _, n := range p.PresetNotes(l.Presets...) {
		notes = append(notes, n.String())
	}
	return notes
}
