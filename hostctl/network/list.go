package network

import (
	"cmp"
	"context"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// statusTimeout is how long a listing waits for a guest's status.
const statusTimeout = 5 * time.Second

// Network describes a VM's policy, and what its guest makes of it.
type Network struct {
	Name string `json:"name"`
	// Summary is the policy in a few words.
	Summary string      `json:"network"`
	Mode    policy.Mode `json:"mode"`
	Offline bool        `json:"offline"`
	// Locked says whether the policy asks for the lock.
	Locked bool `json:"locked"`
	// Lock is the guest's own report; empty if it gave none.
	Lock api.Lock `json:"lock,omitempty"`
	// Gateway says whether a gateway on the host enforces the policy.
	Gateway bool `json:"gateway"`
	Running bool `json:"running"`
	// InForce says whether the guest confirmed this policy and its lock.
	InForce    bool   `json:"in_force"`
	Rules      []Rule `json:"rules"`
	PolicyFile string `json:"policy_file"`
	// Warnings name the read and push rules that grant or limit nothing.
	Warnings []string `json:"warnings,omitempty"`
	// Secrets hold no value. OtherCredentials says whether their hosts take other tokens.
	Secrets          []control.Secret `json:"secrets,omitempty"`
	OtherCredentials bool             `json:"other_credentials,omitempty"`
	// Error says why the policy can't be read, or isn't in force in a running VM.
	Error string `json:"error,omitempty"`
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
	return describe(ctx, m, v)
}

// List returns every VM's policy. One that can't be read has only its Error.
func List(ctx context.Context, m *vm.Manager) ([]Network, error) {
	vms, err := m.List(ctx)
	if err != nil {
		return nil, err
	}
	networks := make([]Network, len(vms))
	forEach(vms, func(i int, v *vm.VM) {
		n, err := describe(ctx, m, v)
		if err != nil {
			n.Error = err.Error()
		}
		networks[i] = n
	})
	return networks, ctx.Err()
}

func describe(ctx context.Context, m *vm.Manager, v *vm.VM) (Network, error) {
	n := Network{Name: v.Name, Summary: v.Network, Gateway: v.Gateway, Running: v.Running, PolicyFile: v.PolicyFile, Rules: []Rule{}}
	if v.Status == vm.Legacy {
		err := v.Usable()
		m.Notes(ui.HintOf(err))
		return n, err
	}
	f, err := m.Policy(v.Name)
	if err != nil {
		return n, err
	}
	n.Summary, n.Mode, n.Offline, n.Locked = v.Under(f).Summary(), f.Mode(), f.Offline(), v.Under(f).Locked()
	if def, err := v.Definition(); err == nil { // The policy is still shown beside a damaged definition.
		n.Secrets, n.OtherCredentials = def.Secrets, def.OtherCredentials
	}
	n.Rules, n.Warnings = listRules(f), v.Under(f).IdleNotes()
	switch v.Status {
	case vm.Detached:
		n.Error = v.Usable().Error()
	case vm.Running:
		status, err := askOnce(ctx, m, v)
		n.Lock, n.GuestError = status.Lock, status.Error
		if n.InForce = err == nil; err != nil {
			n.Error = ui.Printable(err.Error())
		}
	}
	return n, nil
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

// askOnce asks the guest whether it enforces the policy file.
func askOnce(ctx context.Context, m *vm.Manager, v *vm.VM) (api.Status, error) {
	c, err := m.Client(v)
	if err != nil {
		return api.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	return m.Compare(ctx, v, c.Status)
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
