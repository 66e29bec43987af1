package spec

import (
	"slices"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// PolicyFlags are the flags that make a policy.
type PolicyFlags struct {
	// Allow and Deny hold arguments as typed: domains, presets, URLs, lists.
	Allow, Deny            []string
	Locked, Learn, Offline bool
	// File is a policy to start from. The other flags add to it.
	File string
}

// Given reports whether any of the flags is set.
func (o PolicyFlags) Given() bool {
	return len(o.Allow)+len(o.Deny) > 0 || o.Locked || o.Learn || o.Offline || o.File != ""
}

// Build returns the policy that the flags describe: open, if they are empty.
func Build(r ui.Reporter, o PolicyFlags) (*policy.File, error) {
	if o.Offline && (o.Learn || len(o.Allow) > 0) {
		return nil, ui.Usage("--offline can't be combined with --allow or --learn").
			Hint("--offline allows nothing, so leave it or the other flag out")
	}
	f := policy.New()
	if o.File != "" {
		var err error
		if f, err = policy.Read(o.File); err != nil {
			return nil, ui.Failure("--policy: %w", err)
		}
		r.Notes(f.Warnings()...)
	}
	if o.Offline && (f.Mode() != policy.Open && !f.Offline()) {
		return nil, ui.Usage("--offline contradicts %s", o.File).Hint("leave out --offline, or the file's allow and learn lines")
	}
	if err := addRules(r, f, o.Allow, false); err != nil {
		return nil, err
	}
	if err := addRules(r, f, o.Deny, true); err != nil {
		return nil, err
	}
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

func addRules(r ui.Reporter, f *policy.File, args []string, deny bool) error {
	if len(args) == 0 {
		return nil
	}
	list, err := ParseNew(r, args, deny)
	if err != nil {
		return err
	}
	if err := f.Add(list.rules(deny, 0)...); err != nil || deny {
		return err
	}
	r.Notes(list.presetNotes(Compile(f))...)
	return nil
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
	if len(o.Allow) > 0 || o.Offline {
		want.SetOffline()
	}
	want.Remove(func(r policy.Rule) bool { return r.Deny && len(o.Deny) > 0 })
	err := want.Add(built.Rules()...)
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
	for deny, args := range map[bool][]string{false: o.Allow, true: o.Deny} {
		list, _ := ParseList(args) // Build has checked it.
		for _, preset := range list.Presets {
			for _, host := range policy.PresetAdditions(preset) {
				t := policy.Target{Name: host}
				lacking[policy.Rule{Deny: deny, Target: t}] = list.viaPreset[t]
			}
		}
	}
	for _, r := range have.Rules() {
		delete(lacking, r)
	}
	older := *want
	older.Remove(func(r policy.Rule) bool { return lacking[r] })
	return &older
}

// Adding returns the policy of a Patch that adds rules and takes none away. An open
// network gets only the deny rules: it allows the rest already, and they would close it.
func Adding(rules []policy.Rule) func(*policy.File) (*policy.File, error) {
	return func(have *policy.File) (*policy.File, error) {
		want := *have
		err := want.Add(slices.DeleteFunc(slices.Clone(rules), func(r policy.Rule) bool { return !r.Deny && have.Mode() == policy.Open })...)
		return &want, err
	}
}
