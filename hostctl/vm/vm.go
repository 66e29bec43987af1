package vm

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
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
	// Network sums up the policy on the host, in a few words.
	Network    string      `json:"network"`
	Mode       policy.Mode `json:"mode"`
	Locked     bool        `json:"locked"`
	Gateway    bool        `json:"gateway"`
	CPUs       int         `json:"cpus"`
	Memory     int64       `json:"memory"` // bytes
	Disk       int64       `json:"disk"`   // bytes
	Mounts     []Mount     `json:"mounts"` // all but the policy folder
	PolicyFile string      `json:"policy_file"`

	// Instance is what Lima says of the VM, or nil if an unfinished one isn't there yet.
	Instance *lima.Instance `json:"-"`

	def    *store.Definition // nil if there is none, or if defErr is set
	defErr error
	// detached says that a running VM has no gateway, and silence that its gateway doesn't answer.
	detached bool
	silence  error
}

// Mount is a host folder that a VM can see.
type Mount struct {
	Location   string `json:"location"`
	MountPoint string `json:"mount_point"`
	Writable   bool   `json:"writable"`
}

// List returns limabean's VMs by name, with those of the dnsmasq-based limabean.
func (m *Manager) List(ctx context.Context) ([]VM, error) {
	all, err := lima.List(ctx)
	if err != nil {
		return nil, err
	}
	stored, names := m.Store.Names(), m.everyName(all)
	found := make([]*VM, len(names))
	// A gateway that is slow to answer delays no other VM.
	var wg sync.WaitGroup
	for i, name := range names {
		wg.Go(func() { found[i] = m.describe(ctx, name, named(all, name), slices.Contains(stored, name)) })
	}
	wg.Wait()
	vms := []VM{}
	for _, v := range found {
		if v != nil {
			vms = append(vms, *v)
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
	vm := m.describe(ctx, name, inst, m.stored(name))
	switch {
	case vm != nil:
		return vm, nil
	case inst != nil:
		return nil, errForeign(name)
	}
	return nil, m.errNotFound(name)
}

// describe returns nil if the VM is not limabean's, old or new. inst may be nil.
// stored says whether the store has that very name: where file names ignore case,
// another VM's definition must not be taken for this one's.
func (m *Manager) describe(ctx context.Context, name string, inst *lima.Instance, stored bool) *VM {
	vm := fromInstance(name, inst)
	if vm.PolicyFile = m.Store.PolicyFile(name); stored {
		vm.def, vm.defErr = m.Store.Load(name)
	}
	vm.Gateway = vm.Gateway || vm.def != nil && vm.def.Gateway
	if vm.Gateway && vm.Running {
		attached, err := m.GatewayOf(name).Attached(ctx)
		vm.detached, vm.silence = !attached && err == nil, err
	}
	if vm.Status = m.status(vm); vm.Status == "" {
		return nil
	}
	vm.Network = "unreadable policy"
	if f, err := readPolicy(vm.PolicyFile); err == nil {
		s := vm.Under(f)
		vm.Network, vm.Mode, vm.Locked = s.Summary(), f.Mode(), s.Locked()
	}
	return vm
}

// status returns "" for a VM that is not limabean's.
func (m *Manager) status(vm *VM) string {
	unfinished := vm.def != nil && !vm.def.Ready
	switch inst := vm.Instance; {
	case inst == nil && unfinished:
		return Unfinished
	case inst == nil:
		return ""
	case len(inst.Errors) > 0 && !vm.loaded() && vm.def != nil:
		return Broken
	case !lima.MountsPolicy(m.Store, vm.Name, &inst.Config):
		return ""
	case m.statusSocket(vm) == "":
		return Legacy
	case vm.defErr != nil:
		return Broken
	case unfinished:
		return Unfinished
	case vm.detached:
		return Detached
	case inst.Status == lima.Running && vm.silence == nil:
		return Running
	case inst.Status == lima.Stopped:
		return Stopped
	}
	return Broken
}

// fromInstance returns what Lima alone knows of a VM. inst may be nil.
func fromInstance(name string, inst *lima.Instance) *VM {
	vm := &VM{Name: name, Mounts: []Mount{}, Instance: inst}
	if inst == nil {
		return vm
	}
	vm.Running, vm.Gateway = inst.Status == lima.Running, lima.NetworkOf(name).Connects(&inst.Config)
	vm.CPUs, vm.Memory, vm.Disk = inst.CPUs, inst.Memory, inst.Disk
	for _, m := range inst.Config.UserMounts() {
		vm.Mounts = append(vm.Mounts, Mount(m))
	}
	return vm
}

// loaded reports whether Lima could read the VM's settings. Those of a sandbox always have a mount.
func (vm *VM) loaded() bool { return vm.Instance != nil && len(vm.Instance.Config.Mounts) > 0 }

// Under returns as much of the VM's Spec as decides how it enforces f.
func (vm *VM) Under(f *policy.File) spec.Spec { return spec.Spec{Gateway: vm.Gateway}.Under(f) }

// Definition returns the VM's stored definition, or else one made from its Lima YAML.
func (vm *VM) Definition() (def store.Definition, err error) {
	switch {
	case vm.defErr != nil:
		return def, ui.Failure("%w", vm.defErr).Hint("upgrade limabean, or replace the definition with: limabean rebuild %s --keep-disk", vm.Name)
	case vm.def != nil:
		def = *vm.def
	default:
		def.Provisioned, def.Ready = true, true
		def.Template, err = vm.Instance.Source()
	}
	def.Gateway = def.Gateway || vm.Gateway
	return def, err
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
	all, err := lima.List(ctx)
	return named(all, name), err
}

func named(all []*lima.Instance, name string) *lima.Instance {
	if i := slices.IndexFunc(all, func(inst *lima.Instance) bool { return inst.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

func checkName(name string) error {
	err := store.ValidateName(name)
	if strings.HasPrefix(name, lima.BuilderPrefix) {
		return ui.Usage("names that begin with %s are for the VMs that build base disks", lima.BuilderPrefix)
	} else if err == nil {
		return nil
	}
	parts := strings.FieldsFunc(name, func(r rune) bool { return store.ValidateName(string(r)) != nil })
	suggestion := strings.Join(parts, "-")
	if store.ValidateName(suggestion) != nil {
		suggestion = "agent"
	}
	return ui.Usage("%w", err).Hint("try a name such as \"%s\"", suggestion)
}

func (m *Manager) errNotFound(name string) error {
	err := ui.NotFound("there is no VM named %q", name)
	if others := spec.Except(m.Store.Names(), []string{name}); len(others) > 0 {
		return err.Hint("the VMs are %s; or create it with: limabean up %s", strings.Join(others, ", "), name)
	}
	return err.Hint("create it with: limabean up %s", name)
}

func errForeign(name string) error {
	return ui.Conflict("%s is a Lima VM, but not one of limabean's", name).
		Hint("to adopt it and keep its disk: limabean rebuild %s --keep-disk", name)
}

func errLegacy(name string) error {
	return ui.Conflict("%s was made by the dnsmasq-based limabean", name).
		Hint("to upgrade it and keep its disk and policy: limabean rebuild %s --keep-disk", name)
}

// Usable returns nil if the VM can be handed to its user.
func (vm *VM) Usable() error {
	switch vm.Status {
	case Running:
		return nil
	case Stopped:
		return ui.Conflict("%s is stopped", vm.Name).Hint("start it with: limabean up %s", vm.Name)
	case Unfinished:
		return ui.Conflict("%s is not ready: its last up failed, was interrupted or is still running", vm.Name).
			Hint("finish it with: limabean up %s", vm.Name)
	case Detached:
		return ui.Failure("%s is running, but is not attached to its gateway", vm.Name).
			Hint("restart both with: limabean up %s", vm.Name)
	case Legacy:
		return errLegacy(vm.Name)
	}
	if _, err := vm.Definition(); err != nil || vm.silence != nil {
		return cmp.Or(err, vm.silence)
	}
	return ui.Failure("%s", strings.Join(append([]string{vm.Name + " is broken"}, vm.Instance.Errors...), ": ")).
		Hint("try: limabean stop %s && limabean up %[1]s", vm.Name)
}
