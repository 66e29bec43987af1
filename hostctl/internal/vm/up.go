package vm

import (
	"context"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/programs"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/settings"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/policy"
)

// Up creates the VM if need be, starts it, and returns once the guest reports
// its policy and lock in force. If it can't get that far, or ctx ends first, it
// stops the VM, which stays unfinished until another Up succeeds.
//
// Options that differ from an existing VM's settings are ErrConflict.
func (m *Manager) Up(ctx context.Context, name string, o UpOptions) (*VM, error) {
	want, err := rules.Build(m.Reporter, o.PolicyOptions)
	if err != nil {
		return nil, err
	}
	return m.UpWith(ctx, name, o, want)
}

// UpWith is Up for a caller that has built the policy itself.
func (m *Manager) UpWith(ctx context.Context, name string, o UpOptions, want *policy.File) (*VM, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	if o.Gateway && o.Locked {
		return nil, ErrNoLock(report.ErrUsage)
	}
	if err := requireLima(ctx); err != nil {
		return nil, err
	}
	given, err := m.parseOptions(ctx, o)
	if err != nil {
		return nil, err
	}
	unlock, err := m.claim(name)
	if err != nil {
		return nil, err
	}
	defer unlock()

	vm, err := m.Find(ctx, name)
	switch missing := errors.Is(err, report.ErrNotFound); {
	case o.MustCreate && (err == nil || missing && m.stored(name)):
		return nil, report.Fail(report.ErrConflict, OtherName, "the name %s is taken", name)
	case missing && !o.MustExist:
		err = m.upNew(ctx, name, given, want, rules.Given(o.PolicyOptions))
	case err == nil:
		err = m.upExisting(ctx, vm, given, want, o.PolicyOptions)
	}
	if err != nil {
		return nil, err
	}
	return m.Find(ctx, name)
}

func (m *Manager) upNew(ctx context.Context, name string, def *store.Definition, want *policy.File, policyGiven bool) error {
	if err := m.checkCase(ctx, name); err != nil {
		return err
	}
	// A VM deleted with limactl leaves its policy behind. Dropping that unasked
	// would turn a sandbox into an open VM.
	_, err := os.Lstat(m.Store.PolicyFile(name))
	leftover := err == nil
	if leftover && !policyGiven {
		if want, err = m.Policy(name); err != nil {
			return err
		}
		m.Note(KeptPolicy{name, want})
	}
	if err := m.checkSecretFlags(name, nil, def, want); err != nil {
		return err
	}
	if err := m.createNew(ctx, name, def, want); err != nil {
		ctx := context.WithoutCancel(ctx)
		if inst, listErr := instance(ctx, name); listErr == nil && inst == nil && !leftover {
			return errors.Join(err, m.forget(ctx, name))
		}
		return err
	}
	return m.start(ctx, name, def)
}

func (m *Manager) createNew(ctx context.Context, name string, def *store.Definition, want *policy.File) error {
	t, err := m.plan(ctx, name, def, want.Locked())
	if err != nil {
		return err
	}
	if err := m.installPolicy(ctx, name, want); err != nil {
		return err
	}
	return m.create(ctx, name, def, t)
}

func (m *Manager) upExisting(ctx context.Context, vm *VM, given *store.Definition, want *policy.File, o rules.PolicyOptions) error {
	def, err := m.Definition(vm)
	if err != nil {
		return err
	}
	if vm.Gateway && o.Locked {
		return ErrNoLock(report.ErrConflict)
	}
	have, err := m.Policy(vm.Name)
	if err != nil {
		return err
	}
	// A VM that was never handed out has nothing to lose, and a corrected
	// template or size is often what it needs to finish.
	unused := !def.Provisioned || vm.inst == nil
	next := merged(def, given)
	if err := m.checkSecretFlags(vm.Name, vm, next, have); err != nil {
		return err
	}
	c := &Conflict{VM: vm, Options: o, Given: given, Policy: comparePolicy(o, want, have)}
	if !unused {
		c.Machine = compareMachine(vm, def, given)
		next.Ports, next.Packages = def.Ports, def.Packages // Naming some of them drops no other.
	}
	if c.Policy != nil || c.Machine != nil {
		return report.Fail(report.ErrConflict, c, "%s already exists with other settings:", vm.Name)
	}
	if vm.inst == nil || unused && !reflect.DeepEqual(next, def) {
		m.Note(Remaking.About(vm.Name))
		return m.recreate(ctx, vm, next, nil)
	}
	if len(settings.LimaFiles()) > 0 {
		// They may have changed since the VM was made.
		settings.NoteWeaknesses(m.Reporter, vm.Name, next, &vm.inst.Config)
	}
	settings.AdviseSELinux(m.Reporter, &vm.inst.Config)
	return m.startWithSecrets(ctx, vm, next)
}

// plan returns the Lima YAML for a definition, once it has checked all that can
// be checked without a VM and has named what weakens the sandbox.
func (m *Manager) plan(ctx context.Context, name string, def *store.Definition, locked bool) (*lima.Template, error) {
	t, err := settings.Template(m.Store, m.Reporter, name, def)
	if err != nil {
		return nil, err
	}
	if def.Gateway {
		if err := m.GatewayOf(name).Register(ctx); err != nil {
			return nil, err
		}
	}
	c, err := t.Effective(ctx)
	if err != nil {
		return nil, err
	}
	if err := settings.Check(m.Store, name, def, c, locked); err != nil {
		return nil, err
	}
	if _, _, err := programs.Guest(lima.GoArch(c.Arch)); err != nil {
		return nil, err
	}
	if err := def.CheckSources(ctx); err != nil {
		return nil, err
	}
	settings.NoteWeaknesses(m.Reporter, name, def, c)
	settings.AdviseSELinux(m.Reporter, c)
	return t, nil
}

// create makes the Lima VM. The definition marks it unfinished first.
func (m *Manager) create(ctx context.Context, name string, def *store.Definition, t *lima.Template) error {
	def.Adopted, def.Provisioned, def.Ready, def.Cloned, def.Tools = false, false, false, false, nil
	if def.Clone != "" && def.GitName == "" {
		// Without an identity git refuses to commit.
		def.GitName, def.GitEmail = workspace.Repo{Dir: def.Clone}.Identity(ctx)
	}
	if err := m.Store.Save(name, def); err != nil {
		return err
	}
	m.Progress(Creating.About(name))
	return m.createLima(ctx, name, def, t)
}

// limaSteps has a step for the start of each line of Lima's log that begins a long wait.
var limaSteps = map[string]report.Code{
	"Attempting to download":    Downloading,
	"Decompressing":             Unpacking,
	"Waiting for the essential": Booting,
	"Waiting for the final":     SettingUp,
}

func (m *Manager) limaProgress(line string) {
	for start, step := range limaSteps {
		if strings.HasPrefix(line, start) {
			m.Progress(step)
		}
	}
}

// checkCase refuses a name whose files would be another VM's where case is ignored.
func (m *Manager) checkCase(ctx context.Context, name string) error {
	all, err := instances(ctx)
	if err != nil {
		return err
	}
	names := m.everyName(all)
	if i := slices.IndexFunc(names, func(n string) bool { return n != name && strings.EqualFold(n, name) }); i >= 0 {
		return report.Fail(report.ErrConflict, SameSpelling, "%s differs from the VM %s only in case", name, names[i])
	}
	return nil
}

// claim keeps other processes from starting, stopping or deleting the VM.
func (m *Manager) claim(name string) (unlock func(), err error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	unlock, err = m.Store.LockVM(name)
	if errors.Is(err, store.ErrBusy) {
		return nil, report.Fail(report.ErrConflict, WaitOrInterrupt, "another limabean is starting, stopping or rebuilding %s", name)
	}
	return unlock, err
}

func requireLima(ctx context.Context) error {
	if _, err := lima.Version(ctx); err != nil {
		return report.Fail(nil, InstallLima, "%w", err)
	}
	return nil
}
