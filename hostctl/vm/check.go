package vm

import (
	"context"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// check makes every check of the settings that the VM would have, and names what
// weakens them. It returns the Lima YAML, if the plan needs a new one. It runs
// before every start, because links and Lima's own files can change.
func (e *Edit) check(ctx context.Context, p plan) (yaml *lima.Template, err error) {
	m, s := e.m, lima.Sandbox{Name: e.Name, Spec: e.def.Spec, Store: e.m.Store}
	if p.boot {
		if _, err := lima.Version(ctx); err != nil {
			return nil, err
		}
	}
	yaml, c, err := e.limaSettings(ctx, p, s)
	if err != nil {
		return nil, err
	}
	if yaml != nil || len(lima.ConfigFiles()) > 0 {
		s.NoteWeaknesses(m.Reporter, c)
	}
	if err := s.Check(c); err != nil {
		return nil, err
	}
	if labels := lima.LabelCommands(lima.Locations(c)); labels != "" && p.boot {
		m.Note("SELinux is enforcing; QEMU can use the mounted folders once they are labelled:\n%s", labels)
	}
	if s.Policy.Locked() && s.Gateway {
		m.Note("the policy's `locked` line does nothing behind the gateway: the user of %s keeps sudo and Docker", e.Name)
	}
	if !s.Gateway {
		m.Notes(s.IdleNotes()...)
	}
	s.NoteUnreachable(m.Reporter, spec.Compile(s.Policy))
	if !p.boot {
		return yaml, nil
	}
	if _, _, err := store.GuestBinary(lima.GoArch(c.Arch)); err != nil {
		return nil, err
	}
	// This comes last: it runs a source's command, which is now known to be out of the guest's reach.
	if err = checkSources(ctx, s.Environment); err != nil && ctx.Err() == nil && e.onUnreadSecret != nil {
		e.onUnreadSecret(err)
		return yaml, nil
	}
	return yaml, err
}

// limaSettings returns the configuration that Lima would really use, and the
// YAML that leads to it if that is new.
func (e *Edit) limaSettings(ctx context.Context, p plan, s lima.Sandbox) (yaml *lima.Template, c *lima.Config, err error) {
	was := e.was
	was.Mounts = spec.Except(e.Have.Mounts, e.Want.Mounts)
	switch {
	case p.newDisk:
		yaml, err = s.NewYAML(e.m.Reporter)
	case p.reconfigure:
		yaml, err = s.ChangedYAML(e.m.Reporter, e.VM.Instance, was)
	case !e.VM.loaded():
		return nil, nil, ui.Failure("Lima can't load %s: %s", e.Name, strings.Join(e.VM.Instance.Errors, "; ")).
			Hint("correct it with: limactl edit %s", e.Name)
	default:
		return nil, &e.VM.Instance.Config, nil
	}
	if err == nil && s.Gateway {
		err = e.m.GatewayOf(e.Name).Register(ctx)
	}
	if err == nil {
		c, err = yaml.Effective(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	if i := slices.IndexFunc(c.Mounts, func(m spec.Mount) bool { return slices.Contains(was.Mounts, m) }); i >= 0 && !p.newDisk {
		return nil, nil, ui.Conflict("Lima's own settings mount %s in %s", c.Mounts[i].Location, e.Name).
			Hint("take it out of %s", strings.Join(append(lima.ConfigFiles(), e.VM.Instance.YAMLFile()), " or "))
	}
	return yaml, c, nil
}

// Sandbox returns a VM's stored settings, with its policy, for checks of its Lima configuration.
func (m *Manager) Sandbox(v *VM, f *policy.File) (lima.Sandbox, error) {
	def, err := v.Definition()
	def.Policy = f
	return lima.Sandbox{Name: v.Name, Spec: def.Spec, Store: m.Store}, err
}

// checkLockable refuses to lock a VM in which the lock can't hold.
func (m *Manager) checkLockable(v *VM, f *policy.File) error {
	if v.Gateway || !v.loaded() {
		return nil // There is no lock, or no settings to judge until up checks them.
	}
	s, err := m.Sandbox(v, f)
	if err != nil {
		return err
	}
	return s.Check(&v.Instance.Config)
}
