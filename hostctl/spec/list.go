package spec

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// List is the rules that a command line named.
type List struct {
	Rules []policy.Rule
	// Presets are those that were named for a grant.
	Presets []string
	// Notes say how the arguments were read, and warn of wide grants.
	Notes []string
	// urls are the targets that were given as URLs.
	urls []policy.Target
	// viaPreset holds the rules that were named only through a preset.
	viaPreset map[policy.Rule]bool
}

// ParseList reads domains, addresses, presets and URLs, or for Push repositories.
func ParseList(verb Verb, args []string) (List, error) {
	if len(args) == 0 {
		return List{}, ui.Usage("name a domain, an address or a preset")
	}
	l := List{viaPreset: map[policy.Rule]bool{}}
	err := l.read(verb, args)
	return l, err
}

// List reads the rules that the flags name, of all kinds.
func (o PolicyFlags) List() (List, error) {
	l := List{viaPreset: map[policy.Rule]bool{}}
	err := cmp.Or(l.read(Allow, o.Allow), l.read(Read, o.Read), l.read(Push, o.Push), l.read(Deny, o.Deny))
	return l, err
}

func (l *List) read(verb Verb, args []string) error {
	parsed, err := policy.ParseArgsFor(string(verb), args...)
	if err != nil {
		return ui.Usage("%w", err)
	}
	spelled := map[policy.Target]bool{}
	for _, word := range splitWords(strings.Join(args, " ")) {
		if t, err := policy.ParseTarget(word); err == nil {
			spelled[t] = true
		}
	}
	for _, preset := range parsed.Presets {
		domains, _ := policy.Preset(preset)
		for _, d := range domains {
			r := policy.Rule{Deny: verb == Deny, Read: verb == Read, Target: policy.Target{Name: d}}
			l.viaPreset[r] = !spelled[r.Target]
		}
	}
	l.Rules, l.urls = append(l.Rules, parsed.Rules...), append(l.urls, parsed.URLs...)
	if verb == Deny {
		l.Notes = append(l.Notes, urlNotes(parsed.URLs)...)
	} else {
		l.Presets, l.Notes = append(l.Presets, parsed.Presets...), append(l.Notes, parsed.Notes...)
	}
	return nil
}

func urlNotes(urls []policy.Target) (notes []string) {
	for _, t := range slices.Compact(urls) {
		notes = append(notes, fmt.Sprintf("took the URL as its host, %s: a rule can't be limited to a path", t))
	}
	return notes
}

// ParseNew is [PolicyFlags.List] for the rules that a person adds, and gives its notes. It
// refuses the name of a file, which would pass for a domain, and a grant that could do nothing.
func ParseNew(r ui.Reporter, o PolicyFlags) (List, error) {
	args := slices.Concat(o.Allow, o.Read, o.Deny)
	for _, word := range slices.Concat(args, splitWords(strings.Join(args, " "))) {
		_, isPreset := policy.Preset(word)
		if info, err := os.Stat(word); err == nil && info.Mode().IsRegular() && !isPreset {
			return List{}, ui.Usage("%s is a file, and not taken as a domain", word).
				Hint("a policy file goes with --policy FILE; for a domain of that name, run this in another folder")
		}
	}
	l, err := o.List()
	if err != nil {
		return List{}, err
	}
	for _, rule := range l.Rules {
		if own := rule.CheckRemote(); own != nil && !rule.Deny {
			return List{}, ui.Usage("%w", own)
		} else if own != nil {
			r.Note("%s is the VM's own loopback, which no rule blocks; the host's localhost is host.lima.internal", rule.Target.String())
		}
	}
	r.Notes(l.Notes...)
	return l, nil
}

func splitWords(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// Add adds the list's rules to f, as [AddRules] does. They end after lifetime
// unless that is 0. A lasting grant that is spelled out replaces a deny rule for
// the very same target; any other deny rule stays, and wins.
func (l List) Add(f *policy.File, lifetime time.Duration) error {
	if err := AddRules(f, For(lifetime, l.Rules...)...); err != nil || lifetime > 0 {
		return err
	}
	spelled := map[policy.Target]bool{}
	for _, r := range l.Rules {
		r.Public = false
		// A list's deny rules come last, and so stay.
		spelled[r.Target] = !r.Deny && (spelled[r.Target] || VerbOf(r) != Push && !l.viaPreset[r])
	}
	f.Remove(func(r policy.Rule) bool { return r.Deny && spelled[r.Target] })
	return nil
}

// Surprises returns where adding the list did something unexpected to the named VM's policy.
func (l List) Surprises(name string, before, after *policy.File, temporary bool) (notes []string) {
	if temporary {
		has := byTarget(after)
		for _, r := range l.Rules {
			if has.holds(r, false) {
				notes = append(notes, fmt.Sprintf("%s was already %s without a time limit, and stays so", r.Subject(), participles[VerbOf(r)]))
			}
		}
	}
	grants := slices.DeleteFunc(slices.Clone(l.Rules), func(r policy.Rule) bool { return r.Deny })
	switch {
	case len(grants) == 0:
		return notes
	case before.Mode() == policy.Open:
		notes = append(notes, fmt.Sprintf("%s was open, and now reaches only what is listed", name))
	case after.Mode() == policy.Learning:
		notes = append(notes, fmt.Sprintf("%s is learning, so allow rules wait for: limabean network learn %[1]s --done", name))
	}
	if temporary && after.Mode() == policy.Allowlist && !slices.ContainsFunc(Grants(after), func(r policy.Rule) bool { return r.Until.IsZero() }) {
		notes = append(notes, fmt.Sprintf("when the last rule ends, %s is closed, not open", name))
	}
	p := Compile(after)
	for _, r := range grants {
		if v, ok := findVerdict(p, r.Target, func(v policy.Verdict) bool { return v.Reason == policy.Denied && v.Rule != nil }); ok {
			notes = append(notes, stillDenied(name, r.Target, v.Rule))
		}
	}
	if slices.ContainsFunc(grants, func(r policy.Rule) bool { return VerbOf(r) == Push }) {
		notes = append(notes, PushWarning)
	}
	return append(notes, l.presetNotes(after)...)
}

var participles = map[Verb]string{Allow: "allowed", Read: "readable", Push: "open to pushes", Deny: "denied"}

// maxIdleNotes keeps a preset's many domains from filling the screen.
const maxIdleNotes = 3

// NewlyIdle says which read and push rules limit nothing in after, unless that was so before.
func NewlyIdle(before, after *policy.File) (notes []string) {
	idle := Except(after.Idle(), before.Idle())
	for _, i := range idle[:min(len(idle), maxIdleNotes)] {
		notes = append(notes, i.String())
	}
	if len(idle) > maxIdleNotes {
		notes = append(notes, fmt.Sprintf("in all, there are %d such warnings about read and push rules", len(idle)))
	}
	return notes
}

// stillDenied says that a deny rule blocks a target although it was allowed.
func stillDenied(vm string, t policy.Target, by *policy.Rule) string {
	if !by.Until.IsZero() {
		return fmt.Sprintf("%s is still blocked by %q, until that ends", t, by)
	}
	lift := NetworkCommand("rm", vm, by.Target)
	if by.Target == t { // Without the flag, rm would take the new rule too.
		lift = NetworkCommand("rm", vm) + " " + RuleFlags([]policy.Rule{*by})
	}
	return fmt.Sprintf("%s is still blocked by %q; to lift that for good: %s", t, by, lift)
}

// presetNotes tells of the jobs that the list's presets still can't do under f.
func (l List) presetNotes(f *policy.File) (notes []string) {
	if len(l.Presets) == 0 {
		return nil
	}
	for _, n := range Compile(f).PresetNotes(l.Presets...) {
		notes = append(notes, n.String())
	}
	return notes
}
