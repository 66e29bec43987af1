package learn

import (
	"cmp"
	"slices"
	"strings"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// An Offer is a rule, or a preset's rules, as a command line gives it.
type Offer struct {
	Verb    string // allow, read or push
	Subject string // a target, a preset, or REPO:BRANCHES
}

// OfferOf returns the offer of a rule.
func OfferOf(r policy.Rule) Offer { return Offer{r.Verb(), r.Subject()} }

// A Plan gathers the advice of many entries. Each list but Notes is sorted.
type Plan struct {
	Names []Offer // the first choice, with ports where those are what is missing
	// Domains is Names with whole sites in place of their names, and Presets is
	// Names with presets in their place. Each is empty if it would be the same.
	Domains, Presets []Offer
	Addresses        []Offer             // to offer apart, with a warning: they skip the name check
	Remove           []policy.Target     // of deny rules
	Notes            []policy.PresetNote // in the entries' order
}

// PlanFor gathers the Advice that entries have.
func PlanFor(entries []api.Entry) Plan {
	var p Plan
	for _, e := range entries {
		a := e.Advice
		if a.Note.Preset != "" && !slices.Contains(p.Notes, a.Note) {
			p.Notes = append(p.Notes, a.Note)
		}
		if !a.Remove.IsZero() {
			p.Remove = append(p.Remove, a.Remove.Target)
		}
		rule, _ := a.Rule()
		first := OfferOf(rule)
		if rule.Prefix.IsValid() {
			p.Addresses = append(p.Addresses, first)
			continue
		}
		p.Names = append(p.Names, first)
		p.Domains = append(p.Domains, Offer{first.Verb, cmp.Or(a.Domain.String(), first.Subject)})
		p.Presets = append(p.Presets, Offer{first.Verb, cmp.Or(a.Preset, first.Subject)})
	}
	for _, list := range []*[]Offer{&p.Names, &p.Domains, &p.Presets, &p.Addresses} {
		*list = slices.DeleteFunc(*list, func(o Offer) bool { return o.Subject == "" })
		slices.SortFunc(*list, func(a, b Offer) int { return cmp.Or(cmp.Compare(a.Verb, b.Verb), cmp.Compare(a.Subject, b.Subject)) })
		*list = slices.Compact(*list)
	}
	for _, list := range []*[]Offer{&p.Domains, &p.Presets} {
		if slices.Equal(*list, p.Names) {
			*list = nil
		}
	}
	slices.SortFunc(p.Remove, compareTargets)
	p.Remove = slices.Compact(p.Remove)
	return p
}

// Flags returns offers as the flags of `limabean run` or `up`, which any shell takes as they are.
func Flags(offers ...Offer) string {
	words := make([]string, len(offers))
	for i, o := range offers {
		words[i] = "--" + o.Verb + " " + ShellWord(o.Subject)
	}
	return strings.Join(words, " ")
}

// Args is Flags for `limabean network allow NAME`, where an allow rule needs no flag.
func Args(offers ...Offer) string { return strings.ReplaceAll(Flags(offers...), "--allow ", "") }

// AskCommands returns the guest's commands that ask for offers, without their
// --reason. Behind a gateway, an allow rule for what could be read takes --write.
func AskCommands(gateway bool, offers ...Offer) (commands []string) {
	var plain, writes, pushes []string
	for _, o := range offers {
		switch t, _ := policy.ParseTarget(o.Subject); {
		case o.Verb == "push":
			pushes = append(pushes, "--push "+ShellWord(o.Subject))
		case o.Verb == "allow" && gateway && api.CanRead(t):
			writes = append(writes, ShellWord(o.Subject))
		default:
			plain = append(plain, ShellWord(o.Subject))
		}
	}
	if plain = append(plain, pushes...); len(plain) > 0 {
		commands = append(commands, "limabean ask "+strings.Join(plain, " "))
	}
	if len(writes) > 0 {
		commands = append(commands, "limabean ask --write "+strings.Join(writes, " "))
	}
	return commands
}

// ShellWord quotes s if a shell might not take it as it is. A branch's name can hold nearly anything.
func ShellWord(s string) string {
	if strings.Trim(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.:/_-") == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
