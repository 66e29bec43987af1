package policy

import (
	"slices"
	"strings"
)

// judgePush passes a push if rules for the repository grant every ref in it.
func (p *Policy) judgePush(r *Request, repo string, ruling *Ruling) *objection {
	var rules []*Rule
	for _, rule := range p.pushes {
		if rule.Push.Repo == repo && rule.Name == r.Name && contains([]PortRange{rule.PortRange()}, r.Port) && (!rule.Public || !IsPrivate(r.Addr)) {
			rules = append(rules, rule)
		}
	}
	suggest := func(branches string) {
		if needs := (Rule{Read: true, Target: r.target(ruling.Rule), Push: Push{repo, branches}}); ruling.Needs == nil && needs.check() == nil {
			ruling.Needs = &needs
		}
	}
	noRule := object(PushNotAllowed, "no push rule names this repository")
	switch {
	case r.unseen && rules == nil:
		suggest(DefaultBranches)
		return noRule
	case r.unseen:
		var branches []string
		for _, rule := range rules {
			branches = append(branches, rule.Push.Branches)
		}
		ruling.Rule, ruling.If = rules[0], "it deletes nothing, and every ref is a branch that matches "+strings.Join(branches, " or ")
		return nil
	case r.Body == nil, len(r.Header["Content-Encoding"]) > 0:
		return object(Ambiguous, "its body is missing or compressed, which git's never is")
	}

	push, err := readPush(r.Body)
	if err == nil || len(push.Refs) > 0 {
		ruling.Push = &push
	}
	switch {
	case err != nil:
		return object(PushNotAllowed, "%v", err)
	case len(push.Refs) == 0 && rules == nil:
		ruling.Routine = true // The push itself follows, and its refusal can be reported.
		return noRule
	}
	var first *objection
	needsAllow := false
	for i := range push.Refs {
		ref := &push.Refs[i]
		branch, isBranch := strings.CutPrefix(ref.Name, "refs/heads/")
		granting := slices.IndexFunc(rules, func(rule *Rule) bool { return matchStars(rule.Push.Branches, branch) })
		switch {
		case !isBranch:
			ref.Refused, needsAllow = "only branches may be pushed", true
		case ref.Delete:
			ref.Refused, needsAllow = "no branch may be deleted", true
		case granting >= 0:
			ruling.Rule = rules[granting]
			continue
		case matchStars(DefaultBranches, branch):
			ref.Refused = "no push rule names this repository and branch"
			suggest(DefaultBranches)
		default:
			ref.Refused = "no push rule names this repository and branch"
			suggest(branch)
		}
		if first == nil {
			first = object(PushNotAllowed, "%s: %s", quote(ref.Name), ref.Refused)
		}
	}
	if needsAllow {
		ruling.Needs = nil
	}
	return first
}
