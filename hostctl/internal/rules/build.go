// Package rules builds, edits and questions policies, as a command line asks. It
// knows nothing of VMs but their names.
package rules

import (
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/policy"
)

// PolicyOptions are the flags that make a policy.
type PolicyOptions struct {
	// Allow and Deny hold arguments as typed: domains, presets, URLs, lists.
	Allow, Deny            []string
	Locked, Learn, Offline bool
	// File is a policy to start from. The other options add to it.
	File string
}

// Given reports whether any of the options is set.
func Given(o PolicyOptions) bool {
	return len(o.Allow)+len(o.Deny) > 0 || o.Locked || o.Learn || o.Offline || o.File != ""
}

// Build returns the policy that the options describe: open, if they are empty.
func Build(r report.Reporter, o PolicyOptions) (*policy.File, error) {
	if o.Offline && (o.Learn || len(o.Allow) > 0) {
		return nil, report.Fail(report.ErrUsage, OfflineAlone, "--offline can't be combined with --allow or --learn")
	}
	f := policy.New()
	if o.File != "" {
		var err error
		if f, err = policy.Read(o.File); err != nil {
			return nil, report.Fail(nil, nil, "--policy: %w", err)
		}
		for _, w := range f.Warnings() {
			r.Note(w)
		}
	}
	if o.Offline && (f.Mode() != policy.Open && !f.Offline()) {
		return nil, report.Fail(report.ErrUsage, OfflineOrFile, "--offline contradicts %s", o.File)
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

func addRules(r report.Reporter, f *policy.File, args []string, deny bool) error {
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
	r.Note(list.presetNotes(Compile(f))...)
	return nil
}

// WithoutAdditions returns want less the hosts that the options' presets have
// gained and that have lacks, so that a VM from before then still counts as
// having those presets.
func WithoutAdditions(o PolicyOptions, want, have *policy.File) *policy.File {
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
