package hostctl

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy"
)

// The two things that make a Lima VM limabean's, as the guest sees them.
const (
	guestSharedDir = "/mnt/host/limabean"
	guestSocket    = "/run/limabean-network/status.sock"
)

// The values of VM.Status.
const (
	statusRunning    = "running"
	statusStopped    = "stopped"
	statusUnfinished = "unfinished"
	statusBroken     = "broken"
	statusLegacy     = "legacy"
)

// VM describes a sandbox.
type VM struct {
	Name string `json:"name"`
	// Status is "running", "stopped", "unfinished" (its last up is under way,
	// failed or was interrupted), "broken" or "legacy" (made by the
	// dnsmasq-based limabean).
	Status string `json:"status"`
	// Running says whether Lima is running it, whatever its Status.
	Running bool `json:"running"`
	// Network sums up the policy on the host, as Describe does.
	Network    string      `json:"network"`
	Mode       policy.Mode `json:"mode"`
	Locked     bool        `json:"locked"`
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

// Names returns the names of the stored VMs, without asking Lima.
func (h *Host) Names() []string { return h.store.Names() }

// List returns limabean's VMs by name, with those of the dnsmasq-based limabean.
func (h *Host) List(ctx context.Context) ([]VM, error) {
	all, err := instances(ctx)
	if err != nil {
		return nil, err
	}
	vms := []VM{}
	for _, name := range h.everyName(all) {
		if vm := h.describe(name, named(all, name)); vm != nil {
			vms = append(vms, *vm)
		}
	}
	return vms, nil
}

// Find returns one of limabean's VMs. Any other Lima VM is ErrConflict.
func (h *Host) Find(ctx context.Context, name string) (*VM, error) {
	vm, err := h.findAny(ctx, name)
	if err == nil && vm.Status == statusLegacy {
		return nil, errLegacy(name)
	}
	return vm, err
}

// findAny is Find, but returns legacy VMs too.
func (h *Host) findAny(ctx context.Context, name string) (*VM, error) {
	inst, err := instance(ctx, name)
	if err != nil {
		return nil, err
	}
	vm := h.describe(name, inst)
	switch {
	case vm != nil:
		return vm, nil
	case inst != nil:
		return nil, errForeign(name)
	}
	return nil, h.errNotFound(name)
}

// describe returns nil if the VM is not limabean's, old or new. inst may be nil.
func (h *Host) describe(name string, inst *lima.Instance) *VM {
	def, err := h.definition(name)
	unfinished := def != nil && !def.Ready
	vm := &VM{Name: name, PolicyFile: h.store.PolicyFile(name), Mounts: []Mount{}, inst: inst}
	switch {
	case inst == nil && unfinished:
		vm.Status = statusUnfinished
	case inst == nil:
		return nil
	case len(inst.Errors) > 0 && len(inst.Config.Mounts) == 0 && def != nil:
		vm.Status = statusBroken // Lima couldn't load its configuration
	case !h.mountsPolicy(name, &inst.Config):
		return nil
	case statusSocket(inst) == "":
		vm.Status = statusLegacy
	case err != nil:
		vm.Status = statusBroken
	case unfinished:
		vm.Status = statusUnfinished
	case inst.Status == lima.Running:
		vm.Status = statusRunning
	case inst.Status == lima.Stopped:
		vm.Status = statusStopped
	default:
		vm.Status = statusBroken
	}
	vm.readInstance()
	vm.Network = "unreadable policy"
	if f, err := policy.Read(vm.PolicyFile); err == nil {
		vm.Network, vm.Mode, vm.Locked = Describe(f), f.Mode(), f.Locked()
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
		if m.MountPoint != guestSharedDir {
			vm.Mounts = append(vm.Mounts, Mount(m))
		}
	}
}

// definition returns nil if the VM has none. Where file names ignore case, it
// doesn't take another VM's for this one's.
func (h *Host) definition(name string) (*store.Definition, error) {
	if !h.stored(name) {
		return nil, nil
	}
	return h.store.Load(name)
}

func (h *Host) stored(name string) bool { return slices.Contains(h.store.Names(), name) }

func (h *Host) everyName(all []*lima.Instance) []string {
	names := h.store.Names()
	for _, inst := range all {
		names = append(names, inst.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (h *Host) mountsPolicy(name string, c *lima.Config) bool {
	return slices.ContainsFunc(c.Mounts, func(m lima.Mount) bool {
		return m.MountPoint == guestSharedDir && samePlace(m.Location, h.store.SharedDir(name))
	})
}

// statusSocket returns where Lima forwards the guest's socket to, or "".
func statusSocket(inst *lima.Instance) string {
	for _, p := range inst.Config.PortForwards {
		if p.GuestSocket != guestSocket || p.Reverse || p.Ignore || p.HostSocket == "" {
			continue
		}
		if !filepath.IsAbs(p.HostSocket) {
			return filepath.Join(inst.Dir, "sock", p.HostSocket)
		}
		return p.HostSocket
	}
	return ""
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
		return nil, fail(nil, limaAdvice(), "%w", err)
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
	words := strings.FieldsFunc(name, func(r rune) bool { return store.ValidateName(string(r)) != nil })
	suggestion := strings.Join(words, "-")
	if store.ValidateName(suggestion) != nil {
		suggestion = "agent"
	}
	return fail(ErrUsage, fmt.Sprintf("try a name such as %q", suggestion), "%w", err)
}

func (h *Host) errNotFound(name string) error {
	hint := "create it with: limabean up " + name
	if others := slices.DeleteFunc(h.store.Names(), func(n string) bool { return n == name }); len(others) > 0 {
		hint = "the VMs are " + strings.Join(others, ", ") + "; or " + hint
	}
	return fail(ErrNotFound, hint, "there is no VM named %q", name)
}

func errForeign(name string) error {
	return fail(ErrConflict, "to adopt it and keep its disk: limabean rebuild "+name+" --keep-disk",
		"%s is a Lima VM, but not one of limabean's", name)
}

func errLegacy(name string) error {
	return fail(ErrConflict, "to upgrade it and keep its disk and policy: limabean rebuild "+name+" --keep-disk",
		"%s was made by the dnsmasq-based limabean", name)
}

// usable returns nil if the VM can be handed to its user.
func (vm *VM) usable() error {
	switch vm.Status {
	case statusRunning:
		return nil
	case statusStopped:
		return fail(ErrConflict, "start it with: limabean up "+vm.Name, "%s is stopped", vm.Name)
	case statusUnfinished:
		return fail(ErrConflict, "finish it with: limabean up "+vm.Name,
			"%s is not ready: its last up failed, was interrupted or is still running", vm.Name)
	case statusLegacy:
		return errLegacy(vm.Name)
	}
	return fail(nil, "try: limabean stop "+vm.Name+" && limabean up "+vm.Name, "%s",
		strings.Join(append([]string{vm.Name + " is broken"}, vm.inst.Errors...), ": "))
}
