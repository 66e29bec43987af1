package vm

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/settings"
	"github.com/limabean/limabean/hostctl/internal/store"
)

// SetOptions are changes to a VM's settings.
type SetOptions struct {
	// UpOptions has what to add or change, which can't be the policy, the template or the gateway.
	UpOptions
	Drop Drops
	// Confirm, if not nil, is called before a running VM is restarted. Its error changes nothing.
	Confirm func() error
}

// Drops are the settings to take away, before any is added.
type Drops struct {
	// Mounts are folders, Ports the host's ports, and the rest names. A package
	// stays installed, and only a rebuild goes without it.
	Mounts, Ports, Secrets, Env, Packages []string
	NoPush, OtherCredentials              bool
}

// Set changes a VM's settings and keeps its disk. A running VM is restarted if
// it needs that, and a stopped one is started only to get packages or a clone.
func (m *Manager) Set(ctx context.Context, name string, o SetOptions) (*VM, error) {
	if rules.Given(o.PolicyOptions) || o.Template != "" || o.Gateway {
		return nil, report.Fail(report.ErrUsage, nil, "set changes neither the policy, the template nor the gateway")
	}
	given, err := m.parseOptions(ctx, o.UpOptions)
	if err != nil {
		return nil, err
	}
	err = m.withDefinition(ctx, name, func(vm *VM, def *store.Definition) error {
		next, err := changed(vm, def, given, o.Drop)
		if err != nil {
			return err
		}
		if !def.Provisioned || vm.inst == nil {
			return report.Fail(report.ErrConflict, SetWithUp.About(name), "%s was never finished", name)
		}
		return m.set(ctx, vm, def, next, o.Confirm)
	})
	if err != nil {
		return nil, err
	}
	return m.Find(ctx, name)
}

// withDefinition runs f on an existing VM, under its claim.
func (m *Manager) withDefinition(ctx context.Context, name string, f func(*VM, *store.Definition) error) error {
	unlock, err := m.claim(name)
	if err != nil {
		return err
	}
	defer unlock()
	vm, err := m.Find(ctx, name)
	if err != nil {
		return err
	}
	def, err := m.Definition(vm)
	if err != nil {
		return err
	}
	return f(vm, def)
}

func (m *Manager) set(ctx context.Context, vm *VM, def, next *store.Definition, confirm func() error) error {
	// A package is stored only once it is installed, so that a mistyped one can't fail a rebuild.
	packages := slices.DeleteFunc(slices.Clone(next.Packages), func(p string) bool { return slices.Contains(def.Packages, p) })
	next.Packages = next.Packages[:len(next.Packages)-len(packages)]
	d := compareMachine(vm, def, next)
	wasRunning, restart := vm.Running, bootSettings(def) != bootSettings(next) || d != nil && (d.CPUs || d.Memory || d.Disk || len(d.Missing) > 0)
	var err error
	if restart {
		err = m.reconfigure(ctx, vm, def, next, confirm)
	}
	switch {
	case err != nil:
		return err
	case restart && wasRunning || len(packages) > 0 || next.Clone != def.Clone:
		err = m.start(ctx, vm.Name, next)
	default:
		err = m.Store.Save(vm.Name, next)
	}
	if err != nil || len(packages) == 0 {
		return err
	}
	if vm, err = m.Find(ctx, vm.Name); err != nil {
		return err
	}
	if err := m.installPackages(ctx, vm, packages); err != nil {
		return err
	}
	next.Packages = append(next.Packages, packages...)
	return m.Store.Save(vm.Name, next)
}

// bootSettings returns, in a form to compare, the settings that a VM takes at boot.
func bootSettings(d *store.Definition) string {
	data, _ := json.Marshal(store.Definition{Mounts: d.Mounts, Ports: d.Ports, Settings: d.Settings, GitRevision: d.GitRevision})
	return string(data)
}

// reconfigure stops the VM and gives it next, once that has passed its checks.
// It starts from the VM's own Lima YAML, so what was edited there stays.
func (m *Manager) reconfigure(ctx context.Context, vm *VM, def, next *store.Definition, confirm func() error) error {
	f, err := m.Policy(vm.Name)
	if err != nil {
		return err
	}
	if err := m.checkSecretFlags(vm.Name, vm, next, f); err != nil {
		return err
	}
	current := *next
	source, err := vm.inst.Source()
	if err != nil {
		return err
	}
	if current.Template, err = settings.WithoutMounts(source, def.Mounts); err != nil {
		return err
	}
	t, err := m.plan(ctx, vm.Name, &current, f.Locked())
	if err != nil {
		return err
	}
	if vm.Running && confirm != nil {
		if err := confirm(); err != nil {
			return err
		}
	}
	if vm.inst.Status != lima.Stopped {
		if err := m.powerOff(ctx, vm); err != nil {
			return err
		}
	}
	if err := m.Store.Save(vm.Name, next); err != nil {
		return err
	}
	return vm.inst.Reconfigure(t)
}

// changed returns def without what is dropped, and with what was given.
func changed(vm *VM, def, given *store.Definition, drop Drops) (*store.Definition, error) {
	switch {
	case given.Disk != 0 && given.Disk < vm.Disk:
		return nil, report.Fail(report.ErrConflict, nil, "the disk of %s is %s, and can't shrink", vm.Name, lima.Size(vm.Disk))
	case given.Clone != "" && def.Cloned && given.Clone != def.Clone:
		return nil, report.Fail(report.ErrConflict, OtherName, "%s has a clone of %s already", vm.Name, def.Clone)
	}
	kept, err := dropped(vm.Name, *def, drop)
	if err != nil {
		return nil, err
	}
	d := merged(kept, given)
	if len(given.Mounts) > 0 {
		d.Mounts = updated(kept.Mounts, d.Mounts, func(m store.Mount) string { return m.MountPoint })
	}
	d.Ports = updated(kept.Ports, given.Ports, func(p control.Forward) uint16 { return p.Host })
	d.Packages = updated(kept.Packages, given.Packages, func(name string) string { return name })
	// Lima's YAML says what size the VM has, and a stored size may be out of date.
	if def.CPUs != 0 {
		d.CPUs = cmp.Or(given.CPUs, vm.CPUs)
	}
	if def.Memory != 0 {
		d.Memory = cmp.Or(given.Memory, vm.Memory)
	}
	if def.Disk != 0 {
		d.Disk = cmp.Or(given.Disk, vm.Disk)
	}
	if d.GitName != def.GitName || d.GitEmail != def.GitEmail || d.NoPush != def.NoPush {
		d.GitRevision++
	}
	return d, nil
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

func dropped(name string, d store.Definition, drop Drops) (_ *store.Definition, err error) {
	lacks := func(what, item string) {
		err = cmp.Or(err, report.Fail(report.ErrConflict, nil, "%s was given no %s %q", name, what, item))
	}
	d.Mounts = dropEach(d.Mounts, drop.Mounts, "mount", lacks, settings.NamesMount)
	d.Ports = dropEach(d.Ports, drop.Ports, "port", lacks, func(p control.Forward, arg string) bool {
		host, _, _ := strings.Cut(strings.TrimSpace(arg), ":")
		return host == strconv.Itoa(int(p.Host))
	})
	d.Secrets = dropEach(d.Secrets, drop.Secrets, "secret", lacks, func(s control.Secret, arg string) bool { return s.Name == arg })
	d.Packages = dropEach(d.Packages, drop.Packages, "package", lacks, func(p, arg string) bool { return p == arg })
	env := maps.Clone(d.Env)
	for _, variable := range drop.Env {
		if _, ok := d.Env[variable]; !ok {
			lacks("variable", variable)
		}
		delete(env, variable)
	}
	d.Env, d.NoPush = env, d.NoPush && !drop.NoPush
	d.OtherCredentials = d.OtherCredentials && !drop.OtherCredentials && len(d.Secrets) > 0
	return &d, err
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
