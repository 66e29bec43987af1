package vm

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// An Edit is a change to one VM that is being put together. From Begin to End it
// keeps other processes from starting, stopping or changing that VM. Nothing
// happens until Apply.
type Edit struct {
	Name string
	// VM is nil if there is none of that name yet.
	VM *VM
	// Have is what the VM has now, with the sizes and mounts that Lima reports.
	// Want is that with the patches so far. Only Patch changes it.
	Have, Want spec.Spec

	// StayStopped leaves a stopped VM so, unless a change has to be made inside it.
	StayStopped bool
	// Fresh has a new disk start from a base that is built now.
	Fresh bool
	// Approval, if not nil, and Files are stored in one step with the change.
	Approval *store.Approval
	Files    []store.File

	m *Manager
	// def is what will be stored. Unlike Want, it has only the settings that a person gave.
	def store.Definition
	// was is def's settings before any patch.
	was spec.Spec
	// erase asks for a new disk, and refit for a restart with limabean's settings written afresh.
	erase, refit bool
	// beforeErase, if not nil, is the last check before the old disk goes. An agent
	// may have gone on working while a base was built.
	beforeErase func() error
	// interrupted says that the VM's last change was cut short.
	interrupted bool
	// onUnreadSecret, if not nil, is told of a secret that can't be read, and the VM then starts all the same.
	onUnreadSecret func(error)
	unlock         func()
}

// Begin locks the named VM, which need not exist, and loads it. The caller calls End.
func (m *Manager) Begin(ctx context.Context, name string) (*Edit, error) {
	return m.begin(ctx, name, func(e *Edit) error {
		v, err := m.Find(ctx, name)
		if errors.Is(err, ui.ErrNotFound) {
			return m.checkCase(ctx, name)
		} else if err != nil {
			return err
		}
		return e.load(v)
	})
}

// BeginExisting is Begin, but fails with ErrNotFound if there is no such VM.
func (m *Manager) BeginExisting(ctx context.Context, name string) (*Edit, error) {
	return m.begin(ctx, name, func(e *Edit) error {
		v, err := m.Find(ctx, name)
		if err != nil {
			return err
		}
		return e.load(v)
	})
}

// BeginNew is Begin, but fails with ErrConflict if a VM, or what is left of one, has the name.
func (m *Manager) BeginNew(ctx context.Context, name string) (*Edit, error) {
	e, err := m.Begin(ctx, name)
	if err == nil && (e.VM != nil || m.stored(name)) {
		e.End()
		return nil, ui.Conflict("the name %s is taken", name).Hint("choose another name")
	}
	return e, err
}

func (m *Manager) begin(ctx context.Context, name string, load func(*Edit) error) (*Edit, error) {
	unlock, err := m.claim(name)
	if err != nil {
		return nil, err
	}
	e := &Edit{Name: name, m: m, unlock: unlock, interrupted: m.Store.Interrupted(name)}
	if e.interrupted {
		err = m.commit(ctx, name)
	}
	if err == nil {
		err = load(e)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return e, nil
}

// End releases the VM.
func (e *Edit) End() { e.unlock() }

func (e *Edit) load(v *VM) error {
	def, err := v.Definition()
	if err != nil {
		return err
	}
	f, err := e.m.Policy(v.Name)
	if err != nil {
		return err
	}
	e.startFrom(v, def, f)
	return nil
}

// startFrom takes sizes and mounts from Lima, because a person may have edited them there.
func (e *Edit) startFrom(v *VM, def store.Definition, f *policy.File) {
	def.Policy = f
	have := def.Spec
	if v.loaded() {
		have.CPUs, have.Memory, have.Disk, have.Mounts = v.CPUs, v.Memory, v.Disk, v.Instance.Config.UserMounts()
		def.CPUs, def.Memory, def.Disk = ifGiven(def.CPUs, v.CPUs), ifGiven(def.Memory, v.Memory), ifGiven(def.Disk, v.Disk)
		def.Mounts = spec.Except(def.Mounts, spec.Except(def.Mounts, have.Mounts))
	}
	e.VM, e.def, e.was, e.Have, e.Want = v, def, def.Spec, have, have
	e.interrupted = e.interrupted || v.Status == Unfinished
}

// ifGiven returns the actual size, or 0 if the person never gave one.
func ifGiven[T int | int64](stored, actual T) T {
	if stored == 0 {
		return 0
	}
	return actual
}

// Unused reports whether the VM has no disk that was ever handed to a person.
// Such a VM has nothing to lose, so it takes any change by being made afresh.
func (e *Edit) Unused() bool { return e.VM == nil || e.VM.Instance == nil || !e.def.Provisioned }

// MarkMCP records, together with the edit, that an MCP client made the VM.
func (e *Edit) MarkMCP() { e.def.MCP = true }

// Changes returns the difference that Apply would make.
func (e *Edit) Changes() spec.Changes { return spec.Diff(e.Have, e.Want) }

// Restarts reports whether Apply would restart a running VM, and so end its programs.
func (e *Edit) Restarts() bool {
	return !e.Unused() && e.VM.Running && (e.refit || e.Changes().Need() >= spec.Restart)
}

// Patch adds a change. It refuses settings that contradict each other or the VM.
func (e *Edit) Patch(ctx context.Context, p spec.Patch) (err error) {
	if err := resolve(ctx, &p.Add); err != nil {
		return err
	}
	want, err := e.Want.With(p)
	if err == nil && want.Policy == nil {
		want.Policy, err = e.leftoverPolicy()
		want = want.Under(want.Policy)
	} else if err == nil && !want.Gateway && !p.FromFile {
		err = spec.NeedGateway(e.Name, e.Want.Policy, want.Policy)
	}
	if err == nil {
		err = e.validate(want)
	}
	if err != nil {
		return err
	}
	dropped := spec.Except(e.Want.Mounts, want.Mounts)
	e.Want = want
	e.def.Spec, _ = e.def.With(spec.Patch{Drop: p.Drop, Add: p.Add}) // Only a policy can fail.
	e.def.Policy = want.Policy
	// Naming the clone again restores one that was deleted in the guest.
	e.def.Cloned = e.def.Cloned && p.Add.Clone == ""
	if len(dropped) > 0 {
		// A new disk would get the template's own mounts again.
		e.def.Template, err = lima.WithoutMounts(e.def.Template, dropped)
	}
	return err
}

// resolve reads the template and finds the repository that a patch names by their paths.
func resolve(ctx context.Context, s *spec.Spec) (err error) {
	if s.Clone != "" {
		repo, err := workspace.Open(ctx, s.Clone)
		if err != nil {
			return err
		}
		s.Clone = repo.Dir
	}
	if given := s.TemplateFile; given != "" && s.Template == "" {
		if s.TemplateFile, err = filepath.Abs(given); err == nil {
			s.Template, err = lima.ReadTemplate(ctx, s.TemplateFile)
		}
		if err != nil {
			return ui.Failure("--template %s: %w", given, err).Hint("%s", cmp.Or(ui.HintOf(err), "--template takes a Lima YAML file"))
		}
	}
	return nil
}

// leftoverPolicy returns the policy of a new VM that was given none. A VM that was
// deleted with limactl leaves its own behind, and dropping that unasked would
// turn a sandbox into an open VM.
func (e *Edit) leftoverPolicy() (*policy.File, error) {
	if _, err := os.Lstat(e.m.Store.PolicyFile(e.Name)); err != nil {
		return policy.New(), nil
	}
	f, err := e.m.Policy(e.Name)
	if err == nil {
		e.m.Note("keeping the policy of an earlier VM named %s: %s", e.Name, spec.Spec{Policy: f}.Summary())
	}
	return f, err
}

func (e *Edit) validate(want spec.Spec) error {
	const needGateway = "secrets need the gateway, which keeps their values outside the VM"
	keepsDisk := !e.Unused() && !e.erase
	switch {
	case len(want.Secrets) > 0 && !want.Gateway && e.VM == nil:
		return ui.Usage(needGateway).Hint("add --gateway, in place of --locked if you gave that")
	case len(want.Secrets) > 0 && !want.Gateway:
		return ui.Conflict(needGateway+", and %s has none", e.Name).
			Hint("to convert it, keeping its disk:\n  limabean rebuild %s --keep-disk --gateway\nand then give the secrets to: limabean set %[1]s", e.Name)
	case keepsDisk && want.Disk < e.Have.Disk:
		return ui.Conflict("the disk of %s is %s, and can't shrink", e.Name, lima.Size(e.Have.Disk))
	case keepsDisk && want.Clone != e.Want.Clone && e.def.Cloned:
		return ui.Conflict("%s has a clone of %s already", e.Name, e.Have.Clone).Hint("make another VM for %s", want.Clone)
	}
	return want.Validate()
}

// checkCase refuses a name whose files would be another VM's where case is ignored.
func (m *Manager) checkCase(ctx context.Context, name string) error {
	all, err := lima.List(ctx)
	if err != nil {
		return err
	}
	names := m.everyName(all)
	if i := slices.IndexFunc(names, func(n string) bool { return n != name && strings.EqualFold(n, name) }); i >= 0 {
		return ui.Conflict("%s differs from the VM %s only in case", name, names[i]).Hint("use that spelling, or another name")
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
		return nil, ui.Conflict("another limabean is starting, stopping or rebuilding %s", name).Hint("wait for it, or interrupt it")
	}
	return unlock, err
}
