package hostctl

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/limabean/limabean/policy"
)

// RemoveRules removes the allow and deny rules for domains, addresses and
// presets; without a port, those for every port. A preset takes the allow rules
// for its subdomains with it, but leaves what another whole preset needs.
// It refuses to empty an allowlist, and fails if no rule matches.
func (h *Host) RemoveRules(ctx context.Context, name string, args []string) (Change, error) {
	req, err := parseRequest(args)
	if err != nil {
		return Change{}, err
	}
	h.noteURLs(req)
	var rm removal
	c, err := h.change(ctx, name, func(f *policy.File) error {
		rm = newRemoval(req, f)
		hadAllowlist := f.Mode() == policy.Allowlist && len(liveRules(f, false)) > 0
		if len(f.Remove(rm.matches)) == 0 {
			return rm.errNoMatch(name, f)
		}
		if hadAllowlist && len(liveRules(f, false)) == 0 {
			return fail(ErrConflict, fmt.Sprintf("allow something else first, or block it with: %s\nto drop the allowlist: %s",
				NetworkCommand("deny", name, req.Targets...), NetworkCommand("open", name)),
				"that would remove the last allow rule of %s", name)
		}
		return nil
	})
	if c.Policy != nil {
		for _, n := range rm.remarks(name, c.Policy, c.Removed) {
			h.note("%s", n)
		}
	}
	return c, err
}

// removal decides which rules a request removes.
type removal struct {
	request
	named map[policy.Target]bool
	// needed maps a domain to the fully listed preset that it stays for.
	needed map[policy.Target]string
}

func newRemoval(req request, f *policy.File) removal {
	rm := removal{request: req, named: map[policy.Target]bool{}, needed: map[policy.Target]string{}}
	for _, t := range req.Targets {
		rm.named[t] = true
	}
	listed := map[policy.Target]bool{}
	for _, r := range liveRules(f, false) {
		listed[r.Target] = !rm.spelled(r.Target)
	}
	for _, preset := range policy.Presets() {
		domains, _ := policy.Preset(preset)
		missing := func(d policy.Name) bool { return !listed[policy.Target{Name: d}] }
		if slices.Contains(req.Presets, preset) || slices.ContainsFunc(domains, missing) {
			continue
		}
		for _, d := range domains {
			rm.needed[policy.Target{Name: d}] = preset
		}
	}
	return rm
}

// spelled reports whether the request named t itself, rather than a preset.
func (rm removal) spelled(t policy.Target) bool { return rm.named[t] && !rm.viaPreset[t] }

func (rm removal) matches(r policy.Rule) bool {
	anyPort := policy.Target{Name: r.Name, Prefix: r.Prefix}
	switch {
	case rm.spelled(r.Target) || rm.spelled(anyPort):
		return true
	case rm.needed[r.Target] != "" || r.Deny && rm.needed[anyPort] != "":
		return false
	case r.Deny:
		return rm.named[anyPort]
	}
	return rm.underPreset(r.Name)
}

func (rm removal) underPreset(n policy.Name) bool {
	for _, preset := range rm.Presets {
		if domains, _ := policy.Preset(preset); slices.ContainsFunc(domains, n.Under) {
			return true
		}
	}
	return false
}

func (rm removal) errNoMatch(name string, f *policy.File) error {
	what := slices.Clone(rm.Presets)
	for _, t := range rm.Targets {
		if rm.spelled(t) {
			what = append(what, t.String())
		}
	}
	hints := append(rm.stillAllowed(name, f), "see its rules with: "+NetworkCommand("ls", name))
	return fail(nil, strings.Join(hints, "\n"), "%s has no rule to remove for %s", name, strings.Join(what, ", "))
}

// remarks says which parts of the request the removal did not fulfil.
func (rm removal) remarks(name string, f *policy.File, removed []policy.Rule) []string {
	gone := map[policy.Target]bool{}
	for _, r := range removed {
		gone[r.Target], gone[policy.Target{Name: r.Name, Prefix: r.Prefix}] = true, true
	}
	var remarks []string
	for _, t := range rm.Targets {
		if rm.spelled(t) && !gone[t] {
			remarks = append(remarks, fmt.Sprintf("there was no rule for %s", t))
		}
	}
	return append(remarks, rm.stillAllowed(name, f)...)
}

// stillAllowed names what f allows, or will once learning ends, of the request.
func (rm removal) stillAllowed(name string, f *policy.File) (remarks []string) {
	p := compile(f)
	if f.Mode() == policy.Learning {
		p = p.AsAllowlist()
	}
	for _, t := range rm.Targets {
		switch v := decide(p, t); {
		case rm.needed[t] != "":
			remarks = append(remarks, fmt.Sprintf("kept %s, which the %s preset needs", t, rm.needed[t]))
		case v.Allowed && v.Rule != nil:
			remarks = append(remarks, fmt.Sprintf("%s is still allowed by %q; to block it: %s", t, v.Rule, NetworkCommand("deny", name, t)))
		case v.Reason == policy.Clock:
			remarks = append(remarks, fmt.Sprintf("%s is still allowed, for the VM's clock; to block it: %s", t, NetworkCommand("deny", name, t)))
		}
	}
	return remarks
}
