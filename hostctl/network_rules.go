package hostctl

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/limabean/limabean/policy"
)

// request is the targets that a command line named.
type request struct {
	policy.Args
	// viaPreset holds the targets that were named only through a preset.
	viaPreset map[policy.Target]bool
}

func parseRequest(args []string) (request, error) {
	parsed, err := policy.ParseArgs(args...)
	if err != nil {
		return request{}, fail(ErrUsage, "", "%w", err)
	}
	if len(parsed.Targets) == 0 {
		return request{}, fail(ErrUsage, "", "name a domain, an address or a preset")
	}
	r := request{Args: parsed, viaPreset: map[policy.Target]bool{}}
	for _, preset := range parsed.Presets {
		domains, _ := policy.Preset(preset)
		for _, d := range domains {
			r.viaPreset[policy.Target{Name: d}] = true
		}
	}
	for _, word := range splitWords(strings.Join(args, " ")) {
		if t, err := policy.ParseTarget(word); err == nil {
			delete(r.viaPreset, t)
		}
	}
	return r, nil
}

func splitWords(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func (r request) rules(deny bool, until time.Time) []policy.Rule {
	rules := make([]policy.Rule, len(r.Targets))
	for i, t := range r.Targets {
		rules[i] = policy.Rule{Deny: deny, Target: t, Until: until}
	}
	return rules
}

// Allow adds allow rules for domains, addresses, presets and URLs, which end
// after lifetime unless that is 0. An open or offline VM gets an allowlist of
// just those. A lasting rule that is spelled out replaces a deny rule for the
// very same target; any other deny rule stays, and wins.
func (h *Host) Allow(ctx context.Context, name string, args []string, lifetime time.Duration) (Change, error) {
	req, err := parseRequest(args)
	if err != nil {
		return Change{}, err
	}
	if lifetime < 0 {
		return Change{}, fail(ErrUsage, "", "a rule can't last for %s", lifetime)
	}
	for _, n := range req.Notes {
		h.note("%s", n)
	}
	c, err := h.change(ctx, name, func(f *policy.File) error {
		if lifetime > 0 {
			return f.Add(req.rules(false, time.Now().Add(lifetime).Add(time.Second-1).Truncate(time.Second))...)
		}
		spelled := map[policy.Target]bool{}
		for _, t := range req.Targets {
			spelled[t] = !req.viaPreset[t]
		}
		if err := f.Add(req.rules(false, time.Time{})...); err != nil {
			return err
		}
		f.Remove(func(r policy.Rule) bool { return r.Deny && spelled[r.Target] })
		return nil
	})
	if c.Policy != nil {
		h.explainAllow(c, req, lifetime > 0)
	}
	return c, err
}

// explainAllow points out where new allow rules do something unexpected.
func (h *Host) explainAllow(c Change, req request, temporary bool) {
	name := c.Name
	switch {
	case c.before.Mode() == policy.Open:
		h.note("%s was open, and now reaches only what is listed", name)
	case c.Policy.Mode() == policy.Learning:
		h.note("%s is learning, so allow rules wait for: %s --done", name, NetworkCommand("learn", name))
	}
	lasting := map[policy.Target]bool{}
	for _, r := range c.Policy.Rules() {
		if !r.Deny && r.Until.IsZero() {
			lasting[r.Target] = true
		}
	}
	if len(lasting) == 0 && c.Policy.Mode() == policy.Allowlist {
		h.note("when the last rule ends, %s is closed, not open", name)
	}
	p := compile(c.Policy)
	for _, t := range req.Targets {
		if v := decide(p, t); v.Reason == policy.Denied && v.Rule != nil {
			verb := "rm"
			if v.Rule.Target == t {
				verb = "allow" // rm would take the new rule too
			}
			h.note("%s is still blocked by %q; to lift that for good: %s", t, v.Rule, NetworkCommand(verb, name, v.Rule.Target))
		}
		if temporary && lasting[t] {
			h.note("%s was already allowed without a time limit, and stays so", t)
		}
	}
}

// Deny adds deny rules, which beat every allow rule.
func (h *Host) Deny(ctx context.Context, name string, args []string) (Change, error) {
	req, err := parseRequest(args)
	if err != nil {
		return Change{}, err
	}
	h.noteURLs(req)
	return h.change(ctx, name, func(f *policy.File) error { return f.Add(req.rules(true, time.Time{})...) })
}

// noteURLs passes on how arguments were read, without the warnings that only
// matter to someone who allows them.
func (h *Host) noteURLs(req request) {
	for _, n := range slices.Compact(req.Notes) {
		if strings.Contains(n, "URL") {
			h.note("%s", n)
		}
	}
}
