package vm

import (
	"reflect"
	"slices"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy"
)

// Conflict is what up was asked for and an existing VM doesn't have.
type Conflict struct {
	VM      *VM
	Options rules.PolicyOptions
	// Given has the settings that the flags gave.
	Given   *store.Definition
	Policy  *PolicyDifference
	Machine *MachineDifference
}

// PolicyDifference is the changes that would give a VM the policy that was asked for.
type PolicyDifference struct {
	Deny, DropDeny, Allow, DropAllow  []policy.Rule
	EndLearning, Learn, Lock, Offline bool
	// Changes is set in place of the rest if the policy came from a file.
	Changes rules.Changes
}

// comparePolicy compares only the parts of the policy that the options speak
// of. It returns nil if they agree.
func comparePolicy(o rules.PolicyOptions, want, have *policy.File) *PolicyDifference {
	want = rules.WithoutAdditions(o, want, have)
	if want.Digest() == have.Digest() {
		return nil
	} else if o.File != "" {
		return &PolicyDifference{Changes: rules.Compare(have, want)}
	}
	diff := func(deny bool) (add, drop []policy.Rule) {
		return without(rules.Live(want, deny), rules.Live(have, deny)), without(rules.Live(have, deny), rules.Live(want, deny))
	}
	d := &PolicyDifference{Offline: want.Offline() && !have.Offline(), Lock: want.Locked() && !have.Locked()}
	if len(o.Deny) > 0 {
		d.Deny, d.DropDeny = diff(true)
	}
	if len(rules.Live(want, false)) > 0 {
		d.Allow, d.DropAllow = diff(false)
		d.EndLearning = have.Mode() == policy.Learning && want.Mode() != policy.Learning
	}
	d.Learn = want.Mode() == policy.Learning && have.Mode() != policy.Learning
	if len(d.Deny)+len(d.Allow) > 0 || d.EndLearning || d.Learn || d.Lock || d.Offline {
		d.DropDeny, d.DropAllow = nil, nil // Flags that ask for something new don't ask to lose the rest.
	} else if len(d.DropDeny)+len(d.DropAllow) == 0 {
		return nil
	}
	return d
}

// without returns the rules of a that b lacks.
func without(a, b []policy.Rule) []policy.Rule {
	has := map[string]bool{}
	for _, r := range b {
		has[r.String()] = true
	}
	return slices.DeleteFunc(a, func(r policy.Rule) bool { return has[r.String()] })
}

// MachineDifference says which of the settings that were given aren't the VM's.
type MachineDifference struct {
	CPUs, Memory, Disk, Template, Identity, NoPush, Gateway, Ports, Clone, Packages, Secrets bool
	// Missing holds the mounts that only the flags have. If nothing else differs,
	// Extra holds those that only the VM has.
	Missing, Extra []store.Mount
}

// compareMachine returns nil if the VM has all the settings that were given.
func compareMachine(vm *VM, def, given *store.Definition) *MachineDifference {
	d := &MachineDifference{
		CPUs:     given.CPUs != 0 && given.CPUs != vm.CPUs,
		Memory:   given.Memory != 0 && given.Memory != vm.Memory,
		Disk:     given.Disk != 0 && given.Disk != vm.Disk,
		Template: given.Template != "" && given.Template != def.Template,
		Identity: given.GitName != "" && (given.GitName != def.GitName || given.GitEmail != def.GitEmail),
		NoPush:   given.NoPush && !def.NoPush,
		Gateway:  given.Gateway && !def.Gateway,
		Ports:    slices.ContainsFunc(given.Ports, func(p control.Forward) bool { return !slices.Contains(def.Ports, p) }),
		Secrets:  !reflect.DeepEqual(def.With(given.Settings), def.Settings),
		Clone:    given.Clone != "" && given.Clone != def.Clone,
		Packages: slices.ContainsFunc(given.Packages, func(p string) bool { return !slices.Contains(def.Packages, p) }),
	}
	for _, want := range given.Mounts {
		if !slices.ContainsFunc(vm.Mounts, func(o Mount) bool { return o.Writable == want.Writable && hostpath.Same(o.Location, want.Location) }) {
			d.Missing = append(d.Missing, want)
		}
	}
	if !reflect.ValueOf(*d).IsZero() {
		return d
	}
	for _, have := range def.Mounts {
		if len(given.Mounts) > 0 && slices.Contains(vm.Mounts, Mount(have)) &&
			!slices.ContainsFunc(given.Mounts, func(o store.Mount) bool { return hostpath.Same(o.Location, have.Location) }) {
			d.Extra = append(d.Extra, have)
		}
	}
	if d.Extra == nil {
		return nil
	}
	return d
}
