package agent

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// requireBoundary refuses a VM whose rules the agent could lift with sudo.
func requireBoundary(e *project.Edit) error {
	if e.Want.Gateway || e.Want.Locked() {
		return nil
	}
	if e.Unused() {
		return ui.Conflict("%s would have neither the gateway nor the lock, so an agent could lift its rules with sudo", e.Name).
			Hint("in %s, write `gateway: true` under `network:`", e.Project.Source)
	}
	return ui.Conflict("%s has neither the gateway nor the lock, so an agent could lift its rules with sudo", e.Name).
		Hint("to put it behind the gateway, keeping its disk: limabean rebuild %s --keep-disk --gateway", e.Name)
}

// connect lets the agent reach its API: by reading, with a key that is a secret,
// or with allow rules, if the person has asked to log in inside the VM.
func (g agent) connect(ctx context.Context, e *project.Edit, keys keyring, login bool) error {
	_, hasKey := g.key.among(e.Want.Secrets)
	switch {
	case login:
		return g.allowLogin(ctx, e)
	case !hasKey && g.hasLogin(e) && (!e.Want.Gateway || g.key.exported() == "" || g.hasPlainKey(e)):
		return nil
	case !e.Want.Gateway:
		return ui.Conflict("%s is locked, and only a VM behind the gateway can hold a key that it can't read", e.Name).
			Hint("to log in inside the VM: limabean agent %s --login\nor, in %s, write `gateway: true` in place of `locked: true`", g.name, e.Project.Source)
	case g.hasPlainKey(e):
		return ui.Conflict("%s has the key of %s as a plain variable, which it can read", e.Name, g.name).
			Hint("take it away with `limabean set %s --rm-env %s`, and run this again; or keep it, with --login", e.Name, g.key.names[0])
	}
	patch := spec.Patch{Policy: g.reading(e)}
	var err error
	if patch.Add.Secrets, patch.Drop.Secrets, err = keys.provide(ctx, e.Edit, g.key, g.name); errors.Is(err, errNoKey) {
		other := "or log in inside the VM, which can then read that login: limabean agent " + g.name + " --login"
		if g.noLogin != "" {
			other = g.noLogin + "; for that, add --login"
		}
		return ui.Usage("%w", err).Hint("%s\n%s", ui.HintOf(err), other)
	} else if err != nil {
		return err
	}
	return e.Patch(ctx, patch)
}

// hasLogin reports whether the agent has been run in the VM with a login, which takes an allow rule.
func (g agent) hasLogin(e *project.Edit) bool {
	if !g.installedIn(e) {
		return false
	}
	v := spec.Compile(e.Want.Policy).Connect(g.api, 443)
	return v.Allowed && !v.ReadOnly()
}

func (g agent) hasPlainKey(e *project.Edit) bool {
	return slices.ContainsFunc(g.key.names, func(name string) bool { return e.Want.Env[name] != "" })
}

func (g agent) installedIn(e *project.Edit) bool {
	if e.Unused() {
		return false
	}
	def, err := e.VM.Definition()
	return err == nil && slices.Contains(def.Tools, g.name)
}

func (g agent) rules(read bool) (rules []policy.Rule) {
	domains, _ := policy.Preset(g.preset)
	for _, d := range domains {
		rules = append(rules, policy.Rule{Read: read, Public: true, Target: policy.Target{Name: d}})
	}
	return rules
}

// lacking returns the rules for which f has no lasting one of that verb and target.
func lacking(rules []policy.Rule, f *policy.File, verb string) []policy.Rule {
	return slices.DeleteFunc(rules, func(r policy.Rule) bool {
		return slices.ContainsFunc(f.Rules(), func(has policy.Rule) bool { return has.Verb() == verb && has.Target == r.Target && has.Until.IsZero() })
	})
}

// reading returns the policy that reads the agent's preset. A read rule replaces
// an allow rule, which is from a login or an older limabean, unless the project's
// file has that. An allow rule that a person adds beside the read rule stays.
func (g agent) reading(e *project.Edit) func(*policy.File) (*policy.File, error) {
	return spec.Adding(lacking(lacking(g.rules(true), e.Want.Policy, "read"), e.Project.Policy, "allow"))
}

// allowLogin takes the agent's key away too, since a secret's host refuses any other credential.
func (g agent) allowLogin(ctx context.Context, e *project.Edit) error {
	if !g.hasLogin(e) {
		warnings := []string{"anything in the VM can read the login, and can send data to " + string(g.api) + " and through it to other sites"}
		if g.noLogin != "" {
			warnings = append(warnings, g.noLogin)
		}
		e.Remark(spec.Change{Key: "login", Value: g.name + ", inside the VM"}, warnings...)
	}
	return e.Patch(ctx, spec.Patch{Drop: spec.Drops{Secrets: g.key.names}, Policy: func(have *policy.File) (*policy.File, error) {
		want, err := spec.Adding(lacking(g.rules(false), have, "allow"))(have)
		want.Remove(func(r policy.Rule) bool { return slices.Contains(g.rules(true), r.OnlyPublic()) })
		return want, err
	}})
}

// allowPush lets the VM push branches under agent/ to the project's origin.
func allowPush(ctx context.Context, e *project.Edit, keys keyring) error {
	if !e.Want.Gateway {
		return ui.Conflict("--push needs the gateway, and %s is locked", e.Name).Hint("get the agent's commits with: limabean fetch")
	}
	origin := workspace.Repo{Dir: e.Project.Dir}.Origin(ctx)
	if origin == "" {
		return ui.Usage("--push needs a remote named origin on a forge, and %s has none", e.Project.Dir).Hint("get the agent's commits with: limabean fetch")
	}
	rule, err := policy.ParsePush(origin)
	if err != nil {
		return ui.Usage("--push can't use the origin, %s: %w", origin, err)
	}
	patch := spec.Patch{Policy: spec.Adding([]policy.Rule{rule.OnlyPublic()})}
	if slices.ContainsFunc(e.Want.Policy.Rules(), func(r policy.Rule) bool { return r.Push == rule.Push && r.Covers(rule.OnlyPublic()) }) {
		patch.Policy = nil
	}
	if rule.Name == "github.com" {
		// A token is best made for one repository, so it isn't shared with other projects.
		keys.dir = filepath.Join(keys.dir, string(rule.Name), strings.ReplaceAll(strings.Trim(rule.Push.Repo, "/"), "/", "+"))
		if _, has := e.Want.Secret("GITHUB_TOKEN"); !has {
			if patch.Add.Secrets, _, err = keys.provide(ctx, e.Edit, githubToken, "--push"); err != nil {
				return err
			}
		}
	} else if !e.Want.HasSecretFor(rule.Name) {
		keys.app.Note("a push to %s needs a token of yours; to give it: limabean set %s --secret GIT_TOKEN@%[1]s=file:PATH", rule.Name, e.Name)
	}
	return e.Patch(ctx, patch)
}
