package spec

import (
	"slices"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// PolicyFlags are the flags that make a policy.
type PolicyFlags struct {
	// These hold arguments as typed: domains, presets, URLs, repositories, lists.
	Allow, Read, Push, Deny []string
	Locked, Learn, Offline  bool
	// File is a policy to start from. The other flags add to it.
	File string
}

// Given reports whether any of the flags is set.
func (o PolicyFlags) Given() bool {
	return o.grants() || len(o.Deny) > 0 || o.Locked || o.Learn || o.Offline || o.File != ""
}

func (o PolicyFlags) grants() bool { return len(o.Allow)+len(o.Read)+len(o.Push) > 0 }

// Build returns the policy that the flags describe: open, if they are empty.
// Its read and push rules grant nothing until it is put behind a gateway.
func Build(r ui.Reporter, o PolicyFlags) (*policy.File, error) {
	if o.Offline && (o.Learn || o.grants()) {
		return nil, ui.Usage("--offline can't be combined with --allow, --read, --push or --learn").
			Hint("--offline allows nothing, so leave it or the other flag out")
	}
	f := policy.New()
	if o.File != "" {
		var err error
		if f, err = ReadPolicy(o.File); err != nil {
			return nil, ui.Failure("--policy: %w", err)
		}
		r.Notes(f.BehindGateway().Warnings()...)
	}
	if o.Offline && (f.Mode() != policy.Open && !f.Offline()) {
		return nil, ui.Usage("--offline contradicts %s", o.File).Hint("leave out --offline, or the file's allow and learn lines")
	}
	list, err := ParseNew(r, o)
	if err != nil {
		return nil, err
	}
	before := *f
	if err := AddRules(f, list.Rules...); err != nil {
		return nil, err
	}
	r.Notes(list.presetNotes(f.BehindGateway())...)
	r.Notes(NewlyIdle(before.BehindGateway(), f.BehindGateway())...)
	if o.Offline {
		f.SetOffline()
	}
	if o.Learn {
		f.SetLearning(true)
	}
	if o.Locked {
		f.SetLocked(true)
	}
	return f, nil
}

// over returns have with the parts of built that the flags speak of: all of it
// if they name a file, and otherwise the allowlist, the deny rules or the lock.
func (o PolicyFlags) over(have, built *policy.File) (*policy.File, error) {
	if have == nil {
		return built, nil
	}
	if built = o.withoutAdditions(built, have); o.File != "" {
		return built, nil
	}
	want := *have
	if o.grants() || o.Offline {
		want.SetOffline()
	}
	want.Remove(func(r policy.Rule) bool { return r.Deny && len(o.Deny) > 0 })
	// A flag has no word for `public`, so it describes the VM's rule with or without it.
	rules, had := built.Rules(), byTarget(have)
	for i, r := range rules {
		if !had.holds(r, false) && had.holds(r, true) {
			rules[i].Public = true
		}
	}
	err := want.Add(rules...)
	if o.Learn {
		want.SetLearning(true)
	}
	want.SetLocked(want.Locked() || o.Locked)
	return &want, err
}

// withoutAdditions returns want less the hosts that the flags' presets have
// gained and that have lacks, so that a VM from before then still counts as
// having those presets.
func (o PolicyFlags) withoutAdditions(want, have *policy.File) *policy.File {
	lacking := map[policy.Rule]bool{}
	list, _ := o.List() // Build has checked it.
	for _, r := range list.Rules {
		lacking[r] = list.viaPreset[r] && slices.ContainsFunc(list.Presets, func(preset string) bool {
			return slices.Contains(policy.PresetAdditions(preset), r.Name)
		})
	}
	for _, r := range have.Rules() {
		r.Public = false
		delete(lacking, r)
	}
	older := *want
	older.Remove(func(r policy.Rule) bool { return lacking[r] })
	return &older
}

// Adding returns the policy of a Patch that adds rules, as [AddRules] does. An open
// network gets only the deny rules: it allows the rest already, and they would close it.
func Adding(rules []policy.Rule) func(*policy.File) (*policy.File, error) {
	return func(have *policy.File) (*policy.File, error) {
		want := *have
		err := AddRules(&want, slices.DeleteFunc(slices.Clone(rules), func(r policy.Rule) bool { return !r.Deny && have.Mode() == policy.Open })...)
		return &want, err
	}
}

// Opening returns the policy of a Patch in which rules replace their twins that end in `public`.
func Opening(rules []policy.Rule) func(*policy.File) (*policy.File, error) {
	return func(have *policy.File) (*policy.File, error) {
		want := *have
		err := want.Add(rules...)
		return &want, err
	}
}
