package hostctl

import (
	"context"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy"
)

// UpOptions describe a VM. A zero field is a flag that was not given: a new VM
// gets the default, and an existing one keeps what it has.
type UpOptions struct {
	PolicyOptions
	// Template is the path of a Lima YAML file.
	Template string
	// Mounts are host folders, as DIR, or DIR:w for a writable one.
	Mounts []string
	CPUs   int
	// Memory and Disk are in GiB.
	Memory, Disk float64
	// GitIdentity is "NAME <EMAIL>".
	GitIdentity string
	NoPush      bool

	// MustCreate makes it ErrConflict if a VM, or what is left of one, has the name.
	MustCreate bool
	// MustExist makes it ErrNotFound if no VM has the name.
	MustExist bool
}

// Up creates the VM if need be, starts it, and returns once the guest reports
// its policy and lock in force. If it can't get that far, or ctx ends first, it
// stops the VM, which stays unfinished until another Up succeeds.
//
// Options that differ from an existing VM's settings are ErrConflict.
func (h *Host) Up(ctx context.Context, name string, o UpOptions) (*VM, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	want, err := h.BuildPolicy(o.PolicyOptions)
	if err != nil {
		return nil, err
	}
	if err := requireLima(ctx); err != nil {
		return nil, err
	}
	given, err := h.settings(ctx, o)
	if err != nil {
		return nil, err
	}
	unlock, err := h.claim(name)
	if err != nil {
		return nil, err
	}
	defer unlock()

	vm, err := h.Find(ctx, name)
	switch missing := errors.Is(err, ErrNotFound); {
	case o.MustCreate && (err == nil || missing && h.stored(name)):
		return nil, fail(ErrConflict, "choose another name", "the name %s is taken", name)
	case missing && !o.MustExist:
		err = h.upNew(ctx, name, given, want, o.given())
	case err == nil:
		err = h.upExisting(ctx, vm, given, want, o.PolicyOptions)
	}
	if err != nil {
		return nil, err
	}
	return h.Find(ctx, name)
}

func (h *Host) upNew(ctx context.Context, name string, def *store.Definition, want *policy.File, policyGiven bool) error {
	if err := h.checkCase(ctx, name); err != nil {
		return err
	}
	// A VM deleted with limactl leaves its policy behind. Dropping that unasked
	// would turn a sandbox into an open VM.
	_, err := os.Lstat(h.store.PolicyFile(name))
	leftover := err == nil
	if leftover && !policyGiven {
		if want, err = h.readPolicy(name); err != nil {
			return err
		}
		h.note("keeping the policy of an earlier VM named %s: %s", name, Describe(want))
	}
	t, err := h.plan(ctx, name, def, want.Locked())
	if err != nil {
		return err
	}
	if err := h.installPolicy(ctx, name, want); err != nil {
		return err
	}
	if err := h.create(ctx, name, def, t); err != nil {
		if inst, listErr := instance(context.WithoutCancel(ctx), name); listErr == nil && inst == nil && !leftover {
			return errors.Join(err, h.store.Remove(name))
		}
		return err
	}
	return h.start(ctx, name, def)
}

func (h *Host) upExisting(ctx context.Context, vm *VM, given *store.Definition, want *policy.File, o PolicyOptions) error {
	def, err := h.definitionOf(vm)
	if err != nil {
		return err
	}
	have, err := h.Policy(vm)
	if err != nil {
		return err
	}
	// A VM that was never handed out has nothing to lose, and a corrected
	// template or size is often what it needs to finish.
	unused := !def.Provisioned || vm.inst == nil
	diffs := policyDifferences(vm, o, want, have)
	if !unused {
		diffs = append(diffs, machineDifferences(vm, def, given)...)
	}
	if len(diffs) > 0 {
		return errDiffers(vm.Name, diffs)
	}
	next := merged(def, given)
	if vm.inst == nil || unused && !reflect.DeepEqual(next, def) {
		h.note("%s was never finished; making it afresh", vm.Name)
		return h.recreate(ctx, vm, next, nil)
	}
	if len(limaFiles()) > 0 {
		// They may have changed since the VM was made.
		h.nameWeaknesses(vm.Name, next, &vm.inst.Config)
	}
	h.adviseSELinux(&vm.inst.Config)
	return h.start(ctx, vm.Name, next)
}

// plan returns the Lima YAML for a definition, once it has checked all that can
// be checked without a VM and has named what weakens the sandbox.
func (h *Host) plan(ctx context.Context, name string, def *store.Definition, locked bool) (*lima.Template, error) {
	t, err := h.limaTemplate(name, def)
	if err != nil {
		return nil, err
	}
	c, err := t.Effective(ctx)
	if err != nil {
		return nil, err
	}
	if err := h.checkConfig(name, def, c, locked); err != nil {
		return nil, err
	}
	if _, _, err := guestBinary(goArch(c.Arch)); err != nil {
		return nil, err
	}
	h.nameWeaknesses(name, def, c)
	h.adviseSELinux(c)
	return t, nil
}

func (h *Host) installPolicy(ctx context.Context, name string, f *policy.File) error {
	unlock, err := h.store.LockPolicy(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	return h.writePolicy(name, f)
}

// create makes the Lima VM. The definition marks it unfinished first.
func (h *Host) create(ctx context.Context, name string, def *store.Definition, t *lima.Template) error {
	def.Adopted, def.Provisioned, def.Ready = false, false, false
	if err := h.store.Save(name, def); err != nil {
		return err
	}
	h.progress("Creating %s", name)
	if err := lima.Create(ctx, name, t, h.limaProgress); err != nil {
		return fail(nil, "`limabean doctor` checks this computer", "creating %s: %w", name, err)
	}
	return nil
}

func (h *Host) limaProgress(line string) { h.progress("%s", line) }

// checkCase refuses a name whose files would be another VM's where case is ignored.
func (h *Host) checkCase(ctx context.Context, name string) error {
	all, err := instances(ctx)
	if err != nil {
		return err
	}
	names := h.everyName(all)
	if i := slices.IndexFunc(names, func(n string) bool { return n != name && strings.EqualFold(n, name) }); i >= 0 {
		return fail(ErrConflict, "use that spelling, or another name", "%s differs from the VM %s only in case", name, names[i])
	}
	return nil
}

// claim keeps other processes from starting, stopping or deleting the VM.
func (h *Host) claim(name string) (unlock func(), err error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	unlock, err = h.store.LockVM(name)
	if errors.Is(err, store.ErrBusy) {
		return nil, fail(ErrConflict, "wait for it, or interrupt it", "another limabean is starting, stopping or rebuilding %s", name)
	}
	return unlock, err
}

func requireLima(ctx context.Context) error {
	if _, err := lima.Version(ctx); err != nil {
		return fail(nil, limaAdvice(), "%w", err)
	}
	return nil
}
