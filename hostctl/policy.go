package hostctl

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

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

func (o PolicyOptions) given() bool {
	return len(o.Allow)+len(o.Deny) > 0 || o.Locked || o.Learn || o.Offline || o.File != ""
}

// BuildPolicy returns the policy that the options describe: open, if they are empty.
func (h *Host) BuildPolicy(o PolicyOptions) (*policy.File, error) {
	if o.Offline && (o.Learn || len(o.Allow) > 0) {
		return nil, fail(ErrUsage, "--offline allows nothing, so leave it or the other flag out",
			"--offline can't be combined with --allow or --learn")
	}
	f := policy.New()
	if o.File != "" {
		var err error
		if f, err = policy.Read(o.File); err != nil {
			return nil, fail(nil, "", "--policy: %w", err)
		}
		for _, w := range f.Warnings() {
			h.note("%s", w)
		}
	}
	if o.Offline && (f.Mode() != policy.Open && !f.Offline()) {
		return nil, fail(ErrUsage, "leave out --offline, or the file's allow and learn lines",
			"--offline contradicts %s", o.File)
	}
	if err := h.addRules(f, o.Allow, false); err != nil {
		return nil, err
	}
	if err := h.addRules(f, o.Deny, true); err != nil {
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

func (h *Host) addRules(f *policy.File, args []string, deny bool) error {
	if len(args) == 0 {
		return nil
	}
	parsed, err := policy.ParseArgs(args...)
	if err != nil {
		return fail(ErrUsage, "", "%w", err)
	}
	if len(parsed.Targets) == 0 {
		return fail(ErrUsage, "name a domain or a preset; to allow nothing, use --offline", "the list of domains is empty")
	}
	for _, n := range parsed.Notes {
		h.note("%s", n)
	}
	rules := make([]policy.Rule, len(parsed.Targets))
	for i, t := range parsed.Targets {
		rules[i] = policy.Rule{Deny: deny, Target: t}
	}
	return f.Add(rules...)
}

// Policy reads the VM's policy file.
func (h *Host) Policy(vm *VM) (*policy.File, error) { return h.readPolicy(vm.Name) }

func (h *Host) readPolicy(name string) (*policy.File, error) {
	path := h.store.PolicyFile(name)
	f, err := policy.Read(path)
	if err != nil {
		return nil, fail(nil, "correct "+Quote(path)+"; until then the VM keeps its last good policy", "%w", err)
	}
	return f, nil
}

// editPolicy reads, edits and writes the VM's policy under its lock, and
// returns it as written. If edit fails, nothing is written.
func (h *Host) editPolicy(ctx context.Context, vm *VM, edit func(*policy.File) error) (*policy.File, error) {
	unlock, err := h.store.LockPolicy(ctx, vm.Name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	f, err := h.Policy(vm)
	if err != nil {
		return nil, err
	}
	if err := edit(f); err != nil {
		return nil, err
	}
	return f, h.writePolicy(vm.Name, f)
}

// writePolicy never writes a file that the guest would refuse.
func (h *Host) writePolicy(name string, f *policy.File) error {
	data := f.Bytes()
	if _, err := policy.Parse(data); err != nil {
		return fmt.Errorf("the changed policy would be refused: %w", err)
	}
	return h.store.WritePolicy(name, data)
}

// Describe sums a policy up: "open", "learning", "offline" or "6 domains",
// then ", locked". Rules whose time has passed don't count.
func Describe(f *policy.File) string {
	text := string(f.Mode())
	if f.Mode() == policy.Allowlist {
		text = countAllowed(liveRules(f, false))
	}
	if f.Locked() {
		text += ", locked"
	}
	return text
}

func countAllowed(rules []policy.Rule) string {
	domains, addresses := map[policy.Name]bool{}, map[string]bool{}
	for _, r := range rules {
		if r.Prefix.IsValid() {
			addresses[r.Prefix.String()] = true
		} else {
			domains[r.Name] = true
		}
	}
	var parts []string
	for _, c := range []struct {
		n         int
		one, many string
	}{{len(domains), "domain", "domains"}, {len(addresses), "address", "addresses"}} {
		if c.n == 1 {
			parts = append(parts, "1 "+c.one)
		} else if c.n > 1 {
			parts = append(parts, fmt.Sprintf("%d %s", c.n, c.many))
		}
	}
	if len(parts) == 0 {
		return "offline"
	}
	return strings.Join(parts, ", ")
}

// liveRules returns the deny rules or the allow rules that have not run out.
func liveRules(f *policy.File, deny bool) []policy.Rule {
	now := time.Now()
	return slices.DeleteFunc(slices.Clone(f.Rules()), func(r policy.Rule) bool {
		return r.Deny != deny || !r.Until.IsZero() && !r.Until.After(now)
	})
}
