package vm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
)

// ErrNotReady marks a VM that has its settings, but failed to come up with them.
var ErrNotReady = errors.New("not ready")

// start brings a Lima VM to the point where it can be handed out, or stops it.
// The caller holds the VM's claim, and has checked its settings.
func (m *Manager) start(ctx context.Context, vm *VM, def *store.Definition) error {
	inUse := vm.Status == Running
	if !inUse {
		if err := m.prepare(ctx, vm, def); err != nil {
			return err
		}
	}
	if err := m.Store.SharePolicy(vm.Name); err != nil {
		return err
	}
	if err := m.boot(ctx, vm, def); err != nil {
		switch {
		case inUse && ctx.Err() != nil:
			return ctx.Err()
		case inUse && errors.Is(err, errOlderGuest):
			return err // It goes on enforcing its last policy.
		}
		return m.abandon(ctx, vm, def, err)
	}
	def.Provisioned, def.Ready = true, true
	return m.save(ctx, vm.Name, def)
}

// prepare fills the mounted folder for a boot.
func (m *Manager) prepare(ctx context.Context, vm *VM, def *store.Definition) error {
	return m.share(ctx, vm.Name, lima.GoArch(vm.Instance.Arch), def, setup.Setup{
		GitName: def.GitName, GitEmail: def.GitEmail, NoPush: def.NoPush, GitRevision: def.GitRevision,
	})
}

// share gives a VM or a builder the guest binary, and its set-up with the rest filled in from def.
func (m *Manager) share(ctx context.Context, name, arch string, def *store.Definition, want setup.Setup) error {
	_, binary, err := store.GuestBinary(arch)
	if err != nil {
		return err
	}
	want.Version, want.Name, want.Gateway = setup.FormatVersion, name, def.Gateway
	want.Environment = control.NewEnvironment(def.Env, nil, setup.GuestBundle)
	// A builder's gateway reads no request, and a base must trust no authority of its own.
	if def.Gateway && !want.Provision {
		if want.Environment, err = m.GatewayOf(name).InstallSecrets(def.Environment); err != nil {
			return err
		}
	}
	want.Roots = control.ExtraRoots(ctx).PEM()
	data, err := json.Marshal(want)
	if err != nil {
		return err
	}
	return errors.Join(
		m.Store.Share(name, setup.BinaryName, binary, 0o755),
		m.Store.Share(name, setup.SetupName, data, 0o644))
}

func (m *Manager) boot(ctx context.Context, vm *VM, def *store.Definition) error {
	if vm.Status != Running {
		if err := m.powerOn(ctx, vm, def); err != nil {
			return err
		}
		if err := m.awaitService(ctx, vm); err != nil {
			return err
		}
	} else if !vm.Gateway {
		m.reviveService(ctx, vm)
	}
	m.Progress("Waiting for the policy to be in force")
	return m.awaitPolicy(ctx, vm)
}

// reviveService starts the service of a running guest, if it doesn't answer. The
// wait for the policy then shows whether that worked.
func (m *Manager) reviveService(ctx context.Context, vm *VM) {
	ctx, cancel := context.WithTimeout(ctx, m.Waits.Policy)
	defer cancel()
	c, err := m.Client(vm)
	if err == nil {
		_, err = c.Status(ctx)
	}
	if errors.Is(err, api.ErrUnavailable) && ctx.Err() == nil {
		m.Note("the service in %s is not answering; starting it", vm.Name)
		// A locked user may run only the second.
		_, _ = lima.Script(ctx, vm.Name, "sudo -n systemctl start "+setup.BinaryName+" || sudo -n "+setup.Binary+" apply")
	}
}

// awaitService waits for the status socket.
func (m *Manager) awaitService(ctx context.Context, vm *VM) error {
	c, err := m.Client(vm)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(m.Waits.Service); ; {
		if _, err := c.Status(ctx); err == nil {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the guest's service never answered: %w", err)
		}
		if err := m.Pause(ctx, 2); err != nil {
			return err
		}
	}
}

// readReport returns an empty report if the guest has none to give.
func readReport(ctx context.Context, name, file string) setup.Boot {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var r setup.Boot
	if out, err := lima.Script(ctx, name, `cat "$1"`, file); err == nil {
		// A login shell may print a greeting first.
		_ = json.NewDecoder(strings.NewReader(out[max(0, strings.IndexByte(out, '{')):])).Decode(&r)
	}
	return r
}

// abandon stops a VM that didn't confirm its policy, and explains why.
func (m *Manager) abandon(ctx context.Context, vm *VM, def *store.Definition, cause error) error {
	if ctx.Err() != nil {
		cause = fmt.Errorf("interrupted: %w", ctx.Err())
	} else if lines := vm.Instance.ConsoleLines("limabean:"); len(lines) > 0 && !vm.Running {
		cause = fmt.Errorf("%w\nits console says:\n  - %s", cause, strings.Join(lines, "\n  - "))
	}
	def.Ready = false
	saveErr := m.save(ctx, vm.Name, def)
	if err := m.powerOff(context.WithoutCancel(ctx), vm); err != nil {
		return ui.Failure("%s is not ready, and MAY STILL BE RUNNING without its limits: %w", vm.Name, errors.Join(cause, saveErr, err)).
			Hint("stop it with: limactl stop --force %s", vm.Name)
	}
	return ui.Failure("%s is %w, and has been stopped: %w", vm.Name, ErrNotReady, errors.Join(cause, saveErr)).Hint("to try again: limabean up %s", vm.Name)
}
