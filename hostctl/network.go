package hostctl

import (
	"context"
	"time"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/network"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// The types of the operations on policies.
type (
	PolicyOptions = rules.PolicyOptions
	Decision      = rules.Decision
	Network       = network.Network
	Rule          = network.Rule
	Change        = network.Change
	FinishOptions = network.FinishOptions
)

// Describe sums a policy up: "open", "learning", "offline" or "6 domains", then ", locked".
func Describe(f *policy.File) string { return rules.Describe(f) }

// NetworkCommand returns the shell command "limabean network VERB VM TARGET...".
func NetworkCommand(verb, vm string, targets ...policy.Target) string {
	return words.NetworkCommand(verb, vm, targets...)
}

// BuildPolicy returns the policy that the options describe: open, if they are empty.
func (h *Host) BuildPolicy(o PolicyOptions) (*policy.File, error) {
	return hinted(rules.Build(h.m.Reporter, o))
}

// Policy reads the VM's policy file.
func (h *Host) Policy(v *VM) (*policy.File, error) { return hinted(h.m.Policy(v.Name)) }

// Network returns one VM's policy.
func (h *Host) Network(ctx context.Context, name string) (Network, error) {
	return hinted(network.Get(ctx, &h.m, name))
}

// Networks returns every VM's policy. One that can't be read has only its Error.
func (h *Host) Networks(ctx context.Context) ([]Network, error) {
	return hinted(network.List(ctx, &h.m))
}

// Check says what a VM's policy file makes of names, addresses, URLs and presets.
func (h *Host) Check(ctx context.Context, name string, args []string) ([]Decision, error) {
	return hinted(network.Check(ctx, &h.m, name, args))
}

// Allow adds allow rules, which end after lifetime unless that is 0.
func (h *Host) Allow(ctx context.Context, name string, args []string, lifetime time.Duration) (Change, error) {
	return hinted(network.Allow(ctx, &h.m, name, args, lifetime))
}

// Deny adds deny rules, which beat every allow rule.
func (h *Host) Deny(ctx context.Context, name string, args []string) (Change, error) {
	return hinted(network.Deny(ctx, &h.m, name, args, 0))
}

// RemoveRules removes allow and deny rules. It refuses to empty an allowlist.
func (h *Host) RemoveRules(ctx context.Context, name string, args []string) (Change, error) {
	return hinted(network.Remove(ctx, &h.m, name, args))
}

// Open drops a VM's allowlist and ends learning. The lock and deny rules stay.
func (h *Host) Open(ctx context.Context, name string) (Change, error) {
	return hinted(network.Open(ctx, &h.m, name))
}

// Lock takes every way to root from a VM's user.
func (h *Host) Lock(ctx context.Context, name string) (Change, error) {
	return hinted(network.Lock(ctx, &h.m, name))
}

// Unlock gives a VM's user sudo and Docker back.
func (h *Host) Unlock(ctx context.Context, name string) (Change, error) {
	return hinted(network.Unlock(ctx, &h.m, name))
}

// Learn opens a VM's network and records what it uses.
func (h *Host) Learn(ctx context.Context, name string) (Change, error) {
	return hinted(network.Learn(ctx, &h.m, name))
}

// FinishLearning adds what a running VM has used to its allow rules and puts them in force.
func (h *Host) FinishLearning(ctx context.Context, name string, o FinishOptions) (learn.Proposal, Change, error) {
	proposal, c, err := network.FinishLearning(ctx, &h.m, name, o)
	return proposal, c, withHint(err)
}

// Log returns a VM's counts of lookups and blocked connections.
func (h *Host) Log(ctx context.Context, name string) ([]api.Entry, error) {
	return hinted(network.Log(ctx, &h.m, name))
}

// Follow calls each for every new lookup and blocked connection, until ctx
// ends, each fails or the guest's service goes away.
func (h *Host) Follow(ctx context.Context, name string, each func(api.Event) error) error {
	return withHint(network.Follow(ctx, &h.m, name, each))
}

// Suggest returns the command that would allow the names among entries that the
// VM's policy still blocks, or "".
func (h *Host) Suggest(name string, entries []api.Entry) (string, error) {
	s, err := network.Suggest(&h.m, name, entries)
	return hinted(words.Text(s), err)
}
