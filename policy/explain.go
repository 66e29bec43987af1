package policy

import (
	"iter"
	"slices"
)

// This file has the questions that advice and the guest's commands put to a policy.

// Rules yields the rules of p's file in their order, those that have ended too.
func (p *Policy) Rules() iter.Seq[Rule] { return slices.Values(p.file.rules) }

// WithEndedRules returns the policy that would hold if p's temporary grants had
// not ended, or nil if none has.
func (p *Policy) WithEndedRules() *Policy {
	if p.live == len(p.file.rules) {
		return nil
	}
	return p.file.Without(func(r Rule) bool { return r.Deny }, p.host...)
}

// PushRule returns a live push rule that grants all the branches of want, or nil.
func (p *Policy) PushRule(want Rule) *Rule {
	for _, r := range p.pushes {
		if want.Verb() == "push" && r.Forever().Covers(want.OnlyPublic()) {
			return r
		}
	}
	return nil
}

// PresetFor returns the preset that has n beside other domains, or "". It never
// returns one that reaches what strangers share.
func PresetFor(n Name) string {
	for _, preset := range Presets() {
		domains := presets[preset]
		if len(domains) > 1 && slices.ContainsFunc(domains, n.Under) && !slices.ContainsFunc(domains, Name.IsShared) {
			return preset
		}
	}
	return ""
}
