package network

import (
	"cmp"
	"context"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// Network describes a VM's policy, and what its guest makes of it.
type Network struct {
	Name string `json:"name"`
	State
	// Lock is the guest's own report; empty if it gave none.
	Lock api.Lock `json:"lock,omitempty"`
	// Gateway says whether a gateway on the host enforces the policy.
	Gateway    bool   `json:"gateway"`
	Running    bool   `json:"running"`
	Rules      []Rule `json:"rules"`
	PolicyFile string `json:"policy_file"`
	// Warnings name the read and push rules that grant or limit nothing.
	Warnings []string `json:"warnings,omitempty"`
	// Secrets hold no value. OtherCredentials says whether their hosts take other tokens.
	Secrets          []control.Secret `json:"secrets,omitempty"`
	OtherCredentials bool             `json:"other_credentials,omitempty"`
	// GuestError is every fault that the guest reports, also while the policy is in force.
	GuestError string `json:"guest_error,omitempty"`
}

// Rule is a policy's rule, as listings show it.
type Rule struct {
	Action string `json:"action"` // "allow", "read", "push" or "deny"
	Target string `json:"target"` // of a push, REPO[:BRANCHES]
	Public bool   `json:"public,omitempty"`
	// Preset names a preset that the rule is part of, if the policy has all of it.
	Preset  string    `json:"preset,omitempty"`
	Until   time.Time `json:"until,omitzero"`
	Expired bool      `json:"expired,omitempty"`
}

// Get returns one VM's policy.
func Get(ctx context.Context, m *vm.Manager, name string) (Network, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return Network{}, err
	}
	return describe(ctx, m, v), ctx.Err()
}

// List returns every VM's policy.
func List(ctx context.Context, m *vm.Manager) ([]Network, error) {
	vms, err := m.List(ctx)
	if err != nil {
		return nil, err
	}
	networks := make([]Network, len(vms))
	forEach(vms, func(i int, v *vm.VM) { networks[i] = describe(ctx, m, v) })
	return networks, ctx.Err()
}

func describe(ctx context.Context, m *vm.Manager, v *vm.VM) Network {
	n := Network{Name: v.Name, State: StateOf(ctx, m, v), Gateway: v.Gateway, Running: v.Running, PolicyFile: v.PolicyFile, Rules: []Rule{}}
	n.Lock, n.GuestError = n.Status.Lock, n.Status.Error
	if def, err := v.Definition(); err == nil { // The policy is still shown beside a damaged definition.
		n.Secrets, n.OtherCredentials = def.Secrets, def.OtherCredentials
	}
	if n.File != nil {
		n.Rules, n.Warnings = listRules(n.File), v.Under(n.File).IdleNotes()
	}
	return n
}

func listRules(f *policy.File) []Rule {
	presets := map[policy.Rule]string{}
	for _, verb := range []spec.Verb{spec.Allow, spec.Read, spec.Deny} {
		groups, _ := spec.Grouped(spec.Live(f, verb))
		for _, g := range groups {
			for _, r := range g.Rules {
				presets[r] = cmp.Or(presets[r], g.Preset)
			}
		}
	}
	now, all := time.Now(), f.Rules()
	rules := make([]Rule, len(all))
	for i, r := range all {
		rules[i] = Rule{Action: r.Verb(), Target: r.Subject(), Public: r.Public, Preset: presets[r], Until: r.Until.UTC(), Expired: r.Expired(now)}
	}
	return rules
}

// Check says what a VM's policy file makes of names, addresses, URLs and presets,
// or with a method, of requests for URLs. It sends nothing, and works on a stopped VM too.
func Check(ctx context.Context, m *vm.Manager, name, method string, args []string) ([]spec.Decision, error) {
	targets, err := spec.ParseDestinations(args)
	if err != nil {
		return nil, err
	}
	v, err := m.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	f, err := m.Policy(name)
	if err != nil {
		return nil, err
	}
	if method != "" {
		return v.Under(f).CheckRequests(method, args)
	}
	return v.Under(f).Check(targets), nil
}
