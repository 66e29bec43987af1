package spec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/policy"
)

// A Patch is a change to a Spec. What it doesn't name stays as it is.
type Patch struct {
	// Drop is taken away first. What the Spec lacks is passed over.
	Drop Drops
	// Add has the settings to add or replace. A zero field is not given, and its Policy is not used.
	Add Spec
	// Policy, if not nil, returns the policy that replaces have, which it must
	// not change. For a new VM, have is nil.
	Policy func(have *policy.File) (*policy.File, error)
	// FromFile says that the rules are a policy file's. Without a gateway, its
	// read and push rules grant nothing, where those from elsewhere are refused.
	FromFile bool
}

// Drops are the settings that a Patch takes away.
type Drops struct {
	// Mounts are folders, Ports the host's ports, and the rest names. A package
	// stays installed, and only a rebuild goes without it.
	Mounts, Ports, Secrets, Env, Packages []string
	NoPush, OtherCredentials              bool
	// CPUs and Memory go back to the template's size, or Lima's.
	CPUs, Memory bool
}

// With returns s as p changes it. The two share no list or map that differs.
func (s Spec) With(p Patch) (_ Spec, err error) {
	s, _ = s.without(p.Drop)
	add := p.Add
	s.Gateway, s.NoPush = s.Gateway || add.Gateway, s.NoPush || add.NoPush
	s.Template, s.TemplateFile = cmp.Or(add.Template, s.Template), cmp.Or(add.TemplateFile, s.TemplateFile)
	s.CPUs, s.Memory, s.Disk = cmp.Or(add.CPUs, s.CPUs), cmp.Or(add.Memory, s.Memory), cmp.Or(add.Disk, s.Disk)
	s.GitName, s.GitEmail = cmp.Or(add.GitName, s.GitName), cmp.Or(add.GitEmail, s.GitEmail)
	s.Clone = cmp.Or(add.Clone, s.Clone)
	s.Mounts = withMounts(s.Mounts, add.Mounts)
	s.Ports = updated(s.Ports, add.Ports, func(p control.Forward) uint16 { return p.Host })
	s.Packages = updated(s.Packages, add.Packages, func(name string) string { return name })
	s.Installers = merged(s.Installers, add.Installers)
	s.Environment = s.with(add.Environment)
	if p.Policy != nil {
		s.Policy, err = p.Policy(s.Policy)
	}
	return s.Under(s.Policy), err
}

// merged returns have with the entries of given, and changes neither.
func merged(have, given map[string]string) map[string]string {
	if len(given) == 0 {
		return have
	}
	all := map[string]string{}
	maps.Copy(all, have)
	maps.Copy(all, given)
	return all
}

// Lacks describes the first thing that drop names and s doesn't have, or returns "".
func (s Spec) Lacks(drop Drops) string {
	_, lacking := s.without(drop)
	return lacking
}

func (s Spec) without(drop Drops) (_ Spec, lacking string) {
	lacks := func(what, arg string) { lacking = cmp.Or(lacking, fmt.Sprintf("%s %q", what, arg)) }
	s.Mounts = dropEach(s.Mounts, drop.Mounts, "mount", lacks, Mount.isNamedBy)
	s.Ports = dropEach(s.Ports, drop.Ports, "port", lacks, func(p control.Forward, arg string) bool {
		host, _, _ := strings.Cut(strings.TrimSpace(arg), ":")
		return host == strconv.Itoa(int(p.Host))
	})
	s.Secrets = dropEach(s.Secrets, drop.Secrets, "secret", lacks, func(s control.Secret, arg string) bool { return s.Name == arg })
	s.Packages = dropEach(s.Packages, drop.Packages, "package", lacks, func(p, arg string) bool { return p == arg })
	env := maps.Clone(s.Env)
	for _, variable := range drop.Env {
		if _, ok := s.Env[variable]; !ok {
			lacks("variable", variable)
		}
		delete(env, variable)
	}
	s.Env, s.NoPush = env, s.NoPush && !drop.NoPush
	s.OtherCredentials = s.OtherCredentials && !drop.OtherCredentials && len(s.Secrets) > 0
	if drop.CPUs {
		s.CPUs = 0
	}
	if drop.Memory {
		s.Memory = 0
	}
	return s, lacking
}

// dropEach returns list without the items that args name, and calls lacks for an argument that names none.
func dropEach[T any](list []T, args []string, what string, lacks func(what, arg string), names func(T, string) bool) []T {
	kept := slices.Clone(list)
	for _, arg := range args {
		named := func(item T) bool { return names(item, arg) }
		if kept = slices.DeleteFunc(kept, named); !slices.ContainsFunc(list, named) {
			lacks(what, arg)
		}
	}
	return kept
}

// updated returns have with each of given in place of the item with its key, or at the end.
func updated[T any, K comparable](have, given []T, key func(T) K) []T {
	have = slices.Clone(have)
	for _, item := range given {
		if i := slices.IndexFunc(have, func(h T) bool { return key(h) == key(item) }); i >= 0 {
			have[i] = item
		} else {
			have = append(have, item)
		}
	}
	return have
}

// Except returns the items of a that b lacks.
func Except[T comparable](a, b []T) []T {
	has := make(map[T]bool, len(b))
	for _, item := range b {
		has[item] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(item T) bool { return has[item] })
}
