package vm

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/settings"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// The values of VM.Status.
const (
	Running    = "running"
	Stopped    = "stopped"
	Unfinished = "unfinished"
	Broken     = "broken"
	Legacy     = "legacy"
	Detached   = "detached"
)

// VM describes a sandbox.
type VM struct {
	Name string `json:"name"`
	// Status is "running", "stopped", "unfinished" (its last up is under way,
	// failed or was interrupted), "broken", "legacy" (made by the dnsmasq-based
	// limabean) or "detached" (running without its gateway).
	Status string `json:"status"`
	// Running says whether Lima is running it, whatever its Status.
	Running bool `json:"running"`
	// Network sums up the policy on the host, as Describe does.
	Network    string      `json:"network"`
	Mode       policy.Mode `json:"mode"`
	Locked     bool        `json:"locked"`
	Gateway    bool        `json:"gateway"`
	CPUs       int         `json:"cpus"`
	Memory     int64       `json:"memory"` // bytes
	Disk       int64       `json:"disk"`   // bytes
	Mounts     []Mount     `json:"mounts"` // all but the policy folder
	PolicyFile string      `json:"policy_file"`

	inst *lima.Instance // nil if an unfinished VM has none yet
}

// Mount is a host folder that a VM can see.
type Mount struct {
	Location   string `json:"location"`
	MountPoint string `json:"mount_point"`
	Writable   bool   `json:"writable"`
}

// List returns limabean's VMs by name, with those of the dnsmasq-based limabean.
func (m *Manager) List(ctx context.Context) ([]VM, error) {
	all, err := instances(ctx)
	if err != nil {
		return nil, err
	}
	vms := []VM{}
	for _, name := range m.everyName(all) {
		if vm := m.describe(ctx, name, named(all, name)); vm != nil {
			vms = append(vms, *vm)
		}
	}
	return vms, nil
}

// Find returns one of limabean's VMs. Any other Lima VM is ErrConflict.
func (m *Manager) Find(ctx context.Context, name string) (*VM, error) {
	vm, err := m.findAny(ctx, name)
	if err == nil && vm.Status == Legacy {
		return nil, errLegacy(name)
	}
	return vm, err
}

// findAny is Find, but returns legacy VMs too.
func (m *Manager) findAny(ctx context.Context, name string) (*VM, error) {
	inst, err := instance(ctx, name)
	if err != nil {
		return nil, err
	}
	vm := m.describe(ctx, name, inst)
	switch {
	case vm != nil:
		return vm, nil
	case inst != nil:
		return nil, errForeign(name)
	}
	return nil, m.errNotFound(name)
}

// describe returns nil if the VM is not limabean's, old or new. inst may be nil.
func (m *Manager) describe(ctx context.Context, name string, inst *lima.Instance) *VM {
	def, err := m.definition(name)
	unfinished := def != nil && !def.Ready
	vm := &VM{Name: name, PolicyFile: m.Store.PolicyFile(name), Mounts: []Mount{}, inst: inst}
	vm.Gateway = def != nil && def.Gateway || inst != nil && settings.UsesGateway(m.GatewayOf(name), &inst.Config)
	vm.readInstance()
	switch {
	case inst == nil && unfinished:
		vm.Status = Unfinished
	case inst == nil:
		return nil
	case len(inst.Errors) > 0 && len(inst.Config.Mounts) == 0 && def != nil:
		vm.Status = Broken // Lima couldn't load its configuration
	case !settings.MountsPolicy(m.Store, name, &inst.Config):
		return nil
	case m.statusSocket(vm) == "":
		vm.Status = Legacy
	case err != nil:
		vm.Status = Broken
	case unfinished:
		vm.Status = Unfinished
	case m.detached(ctx, vm):
		vm.Status = Detached
	case inst.Status == lima.Running:
		vm.Status = Running
	case inst.Status == lima.Stopped:
		vm.Status = Stopped
	default:
		vm.Status = Broken
	}
	vm.Network = "unreadable policy"
	if f, err := policy.Read(vm.PolicyFile); err == nil {
		vm.Network, vm.Mode, vm.Locked = Describe(vm, f), f.Mode(), NeedsLock(vm, f)
	}
	return vm
}

func (vm *VM) readInstance() {
	if vm.inst == nil {
		return
	}
	vm.Running = vm.inst.Status == lima.Running
	vm.CPUs, vm.Memory, vm.Disk = vm.inst.CPUs, vm.inst.Memory, vm.inst.Disk
	for _, m := range vm.inst.Config.Mounts {
		if m.MountPoint != setup.SharedDir {
			vm.Mounts = append(vm.Mounts, Mount(m))
		}
	}
}

// definition returns nil if the VM has none. Where file names ignore case, it
// doesn't take another VM's for this one's.
func (m *Manager) definition(name string) (*store.Definition, error) {
	if !m.stored(name) {
		return nil, nil
	}
	return m.Store.Load(name)
}

func (m *Manager) stored(name string) bool { return slices.Contains(m.Store.Names(), name) }

func (m *Manager) everyName(all []*lima.Instance) []string {
	names := m.Store.Names()
	for _, inst := range all {
		names = append(names, inst.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// instance returns the Lima VM of that name, or nil.
func instance(ctx context.Context, name string) (*lima.Instance, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	all, err := instances(ctx)
	return named(all, name), err
}

func instances(ctx context.Context) ([]*lima.Instance, error) {
	all, err := lima.List(ctx)
	if errors.Is(err, lima.ErrMissing) {
		return nil, report.Fail(nil, InstallLima, "%w", err)
	}
	return all, err
}

func named(all []*lima.Instance, name string) *lima.Instance {
	if i := slices.IndexFunc(all, func(inst *lima.Instance) bool { return inst.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

func checkName(name string) error {
	err := store.ValidateName(name)
	if err == nil {
		return nil
	}
	parts := strings.FieldsFunc(name, func(r rune) bool { return store.ValidateName(string(r)) != nil })
	suggestion := strings.Join(parts, "-")
	if store.ValidateName(suggestion) != nil {
		suggestion = "agent"
	}
	return report.Fail(report.ErrUsage, TryName.About(suggestion), "%w", err)
}

func (m *Manager) errNotFound(name string) error {
	others := slices.DeleteFunc(m.Store.Names(), func(n string) bool { return n == name })
	return report.Fail(report.ErrNotFound, Create{name, others}, "there is no VM named %q", name)
}

func errForeign(name string) error {
	return report.Fail(report.ErrConflict, Adopt.About(name), "%s is a Lima VM, but not one of limabean's", name)
}

func errLegacy(name string) error {
	return report.Fail(report.ErrConflict, Upgrade.About(name), "%s was made by the dnsmasq-based limabean", name)
}

// Instance returns what Lima says of the VM, or nil if an unfinished one isn't there yet.
func Instance(vm *VM) *lima.Instance { return vm.inst }

// Usable returns nil if the VM can be handed to its user.
func Usable(vm *VM) error {
	switch vm.Status {
	case Running:
		return nil
	case Stopped:
		return report.Fail(report.ErrConflict, Start.About(vm.Name), "%s is stopped", vm.Name)
	case Unfinished:
		return report.Fail(report.ErrConflict, Finish.About(vm.Name),
			"%s is not ready: its last up failed, was interrupted or is still running", vm.Name)
	case Detached:
		return report.Fail(nil, Reattach.About(vm.Name), "%s is running, but is not attached to its gateway", vm.Name)
	case Legacy:
		return errLegacy(vm.Name)
	}
	return report.Fail(nil, TryRestart.About(vm.Name), "%s",
		strings.Join(append([]string{vm.Name + " is broken"}, vm.inst.Errors...), ": "))
}
