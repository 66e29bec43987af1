package spec

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// A Verb is a rule's kind. It is the rule's first word in a policy file, and the
// name of the flag and of the project file's key that make such rules.
type Verb string

// The verbs. All but Deny grant something.
const (
	Allow Verb = "allow"
	Read  Verb = "read"
	Push  Verb = "push"
	Deny  Verb = "deny"
)

// VerbOf returns r's kind.
func VerbOf(r policy.Rule) Verb { return Verb(r.Verb()) }

// Live returns the rules of those kinds that have not run out.
func Live(f *policy.File, verbs ...Verb) []policy.Rule {
	now, n := time.Now(), 0
	live := func(r policy.Rule) bool { return slices.Contains(verbs, VerbOf(r)) && !r.Expired(now) }
	// Counting first spares a long policy the copies that growing a list makes.
	for r := range f.All() {
		if live(r) {
			n++
		}
	}
	rules := make([]policy.Rule, 0, n)
	for r := range f.All() {
		if live(r) {
			rules = append(rules, r)
		}
	}
	return rules
}

// Grants returns the allow, read and push rules that have not run out.
func Grants(f *policy.File) []policy.Rule { return Live(f, Allow, Read, Push) }

// For returns the rules so that they end after lifetime, rounded up to a second, unless that is 0.
func For(lifetime time.Duration, rules ...policy.Rule) []policy.Rule {
	rules = slices.Clone(rules)
	if lifetime > 0 {
		until := time.Now().Add(lifetime).Add(time.Second - 1).Truncate(time.Second)
		for i := range rules {
			rules[i].Until = until
		}
	}
	return rules
}

// AddRules adds rules to f. A lasting read rule replaces an allow rule that f
// has for the same target, though not one that is among the new rules.
func AddRules(f *policy.File, rules ...policy.Rule) error {
	reads := slices.DeleteFunc(slices.Clone(rules), func(r policy.Rule) bool { return VerbOf(r) != Read || !r.Until.IsZero() })
	if len(reads) > 0 {
		if err := f.Narrow(reads...); err != nil {
			return err
		}
	}
	return f.Add(rules...)
}

// NeedGateway returns an error if want has a read or push rule that have lacks.
// It is for the named VM when that has no gateway. A new VM's have is nil.
func NeedGateway(name string, have, want *policy.File) error {
	const why = "%q needs the gateway, which looks at each request"
	added := Live(want, Read, Push)
	if have != nil {
		added = Except(added, Live(have, Read, Push))
	}
	switch {
	case len(added) == 0:
		return nil
	case have == nil:
		return ui.Usage(why, added[0]).Hint("add --gateway, in place of --locked if you gave that")
	}
	return ui.Conflict(why+", and %s has none", added[0], name).
		Hint("to convert it, keeping its disk: limabean rebuild %s --keep-disk --gateway", name)
}

// A Group is the rules of one kind that make up a whole preset.
type Group struct {
	Preset string
	Rules  []policy.Rule
}

type presetIndex struct {
	names   []string
	domains [][]policy.Name // of each of names
	has     map[policy.Name]bool
}

var presets = sync.OnceValue(func() presetIndex {
	index := presetIndex{names: policy.Presets(), has: map[policy.Name]bool{}}
	for _, name := range index.names {
		domains, _ := policy.Preset(name)
		index.domains = append(index.domains, domains)
		for _, d := range domains {
			index.has[d] = true
		}
	}
	return index
})

// Grouped returns the presets whose domains all have a lasting rule in list, and
// the other rules. The rules must be of one kind.
func Grouped(list []policy.Rule) (groups []Group, rest []policy.Rule) {
	whole := func(r policy.Rule) bool { return r.Port == 0 && r.Until.IsZero() && VerbOf(r) != Push }
	found := map[policy.Name]*policy.Rule{}
	for i, r := range list {
		if presets().has[r.Name] && whole(r) {
			found[r.Name] = &list[i]
		}
	}
	if len(found) == 0 {
		return nil, list
	}
	grouped := map[policy.Name]bool{}
	for i, preset := range presets().names {
		domains := presets().domains[i]
		if slices.ContainsFunc(domains, func(d policy.Name) bool { return found[d] == nil }) {
			continue
		}
		g := Group{Preset: preset}
		for _, d := range domains {
			g.Rules, grouped[d] = append(g.Rules, *found[d]), true
		}
		groups = append(groups, g)
	}
	return groups, slices.DeleteFunc(slices.Clone(list), func(r policy.Rule) bool { return grouped[r.Name] && whole(r) })
}

// WithPresets spells rules of one kind without their verb and without `public`,
// and with a preset's name where all its domains are among them.
func WithPresets(list []policy.Rule) (words []string) {
	groups, rest := Grouped(list)
	for _, g := range groups {
		words = append(words, g.Preset)
	}
	for _, r := range rest {
		r.Public = false
		words = append(words, withoutVerb(r))
	}
	return words
}

func withoutVerb(r policy.Rule) string {
	_, text, _ := strings.Cut(r.String(), " ")
	return text
}

// LeftOpen reports whether f is open only for want of rules, without the word
// `open`. A service that was closed stays so under such a file.
func LeftOpen(f *policy.File) bool {
	if f.Mode() != policy.Open {
		return false
	}
	closed := policy.New()
	closed.SetOffline()
	_, err := f.After(closed)
	return err != nil
}

// ReadPolicy reads a policy file that a person gave. If that is open, it is made
// to say so, so that it opens the VM that it is given to.
func ReadPolicy(path string) (*policy.File, error) {
	f, err := policy.Read(path)
	if err == nil && LeftOpen(f) {
		f.SetOpen()
	}
	return f, err
}
