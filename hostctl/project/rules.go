package project

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// origin stands for the repository's remote under `push`.
const origin = "origin"

// A Reviewer shows changes to a person, and fails unless they may be made. It
// returns the rules whose private addresses the person saw and opened.
type Reviewer func(spec.Changes) (opened []policy.Rule, err error)

// resolveOrigin adds the push rules for the repository's remote to the policy.
// They are approved as the repository that they name, so a changed remote asks again.
func (p *Project) resolveOrigin(ctx context.Context) error {
	if len(p.originPushes) == 0 {
		return nil
	}
	remote := workspace.Repo{Dir: p.Dir}.Origin(ctx)
	for _, item := range p.originPushes {
		r, err := policy.ParsePush(remote + strings.TrimPrefix(item, origin))
		if remote == "" {
			err = errors.New("the repository has no remote of that name on a server")
		}
		if err != nil {
			return ui.Usage("%s: push: %s: %w", p.Source, origin, err).Hint("name the repository there, as in github.com/acme/app")
		}
		if err := p.Policy.Add(r.OnlyPublic()); err != nil {
			return err
		}
	}
	return nil
}

// Rules returns the file's policy, to replace have, which may be nil. A name whose
// private addresses are open in have keeps them.
func (p *Project) Rules(ctx context.Context, have *policy.File) (*policy.File, error) {
	if err := p.resolveOrigin(ctx); err != nil {
		return nil, err
	}
	want := *p.Policy
	if have == nil {
		return &want, nil
	}
	return &want, want.Add(opened(want.Rules(), have)...)
}

// opened returns, without `public`, those of rules for whose names f opens private addresses for good.
func opened(rules []policy.Rule, f *policy.File) (private []policy.Rule) {
	open := map[policy.Target][]policy.Rule{}
	for _, r := range spec.Grants(f) {
		open[r.Target] = append(open[r.Target], r)
	}
	for _, r := range rules {
		if !r.Public {
			continue
		}
		r.Public = false
		if slices.ContainsFunc(open[r.Target], func(old policy.Rule) bool { return !old.Public && old.Covers(r) }) {
			private = append(private, r)
		}
	}
	return private
}

// RulesApplied records that the named VM was given the project's policy, if it is the project's VM.
func (p *Project) RulesApplied(ctx context.Context, s *store.Store, name string) error {
	if name != p.Name {
		return nil
	}
	// Without the lock, an approval that up stores meanwhile would be replaced by the older one.
	unlock, err := s.LockPolicy(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	a, _ := p.approval(s)
	if a == nil {
		return nil
	}
	a.Policy, a.Open = string(p.Policy.Bytes()), p.Open
	return s.SaveApproval(s.VMApproval(name), *a)
}

// RunPolicy returns the project's rules for `limabean run`, once review has
// accepted their difference from those that were last approved for it.
func (p *Project) RunPolicy(ctx context.Context, s *store.Store, review Reviewer) (*policy.File, error) {
	path := s.RunApproval(p.Dir)
	a, err := store.LoadApproval(path)
	var have *policy.File
	if a != nil {
		have, err = approvedPolicy(a)
	}
	if err != nil {
		return nil, err
	}
	want, err := p.Rules(ctx, have)
	if err != nil {
		return nil, err
	}
	want = want.BehindGateway()
	want.SetLocked(false) // There is no guest to lock.
	if have != nil && have.Digest() == want.Digest() {
		return want, nil
	}
	private, err := review(spec.DiffPolicy(have, want))
	if err == nil {
		err = want.Add(private...)
	}
	if err != nil {
		return nil, err
	}
	return want, s.SaveApproval(path, store.Approval{Dir: p.Dir, Policy: string(want.Bytes())})
}

// policyFor returns a VM's policy with the edits that the file has had since old.
// A new VM has no policy, and gets the file's.
func (p *Project) policyFor(have *policy.File, old store.Approval, gateway bool) (*policy.File, error) {
	if have == nil {
		return p.Policy, nil
	}
	was := policy.New()
	if old.Policy != "" {
		var err error
		if was, err = approvedPolicy(&old); err != nil {
			return nil, err
		}
	}
	want, err := carryOver(*have, was, p.Policy)
	want.SetLocked(want.Locked() && (!gateway || have.Locked()))
	return &want, err
}

// carryOver returns f with the edits that turn old into now. The file has no word
// for `public`, so a rule with it and one without are the same line of the file.
func carryOver(f policy.File, old, now *policy.File) (policy.File, error) {
	had, has := ruleSet(old), ruleSet(now)
	if maps.Equal(had, has) && old.Mode() == now.Mode() && old.Locked() == now.Locked() {
		return f, nil
	}
	closes := f.Mode() == policy.Open && now.Mode() != policy.Open
	added := slices.DeleteFunc(now.Rules(), func(r policy.Rule) bool { return had[r] && (r.Deny || !closes) })
	private := opened(added, &f)
	f.Remove(func(r policy.Rule) bool { return had[r.OnlyPublic()] && !has[r.OnlyPublic()] })
	switch {
	case closes:
		f.SetOffline()
	case now.Mode() == policy.Open && old.Mode() != policy.Open:
		f.SetOpen()
	case now.Offline() && !old.Offline():
		f.SetLearning(false)
	}
	if old.Locked() != now.Locked() {
		f.SetLocked(now.Locked())
	}
	err := errors.Join(f.Add(added...), f.Add(private...))
	return f, err
}

func ruleSet(f *policy.File) map[policy.Rule]bool {
	set := map[policy.Rule]bool{}
	for _, r := range f.Rules() {
		set[r.OnlyPublic()] = true
	}
	return set
}
