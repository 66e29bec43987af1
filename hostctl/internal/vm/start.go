package vm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/programs"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/settings"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy/setup"
)

// shutdownWait is how long a VM has to shut down before its power is cut.
const shutdownWait = time.Minute

// start brings an existing Lima VM to the point where it can be handed out, or
// stops it. The caller holds the VM's claim.
func (m *Manager) start(ctx context.Context, name string, def *store.Definition) error {
	vm, err := m.Find(ctx, name)
	if err != nil {
		return err
	}
	if m.detached(ctx, vm) {
		m.Note(StoppingDetached.About(name))
		if err := m.powerOff(ctx, vm); err != nil {
			return err
		}
		if vm, err = m.Find(ctx, name); err != nil {
			return err
		}
	}
	if err := m.prepare(vm, def); err != nil {
		return err
	}
	inUse := vm.Status == Running
	def.Ready = inUse
	if err := m.Store.Save(name, def); err != nil {
		return err
	}
	if err := m.boot(ctx, vm, def); err != nil {
		if inUse && ctx.Err() != nil {
			return ctx.Err()
		}
		return m.abandon(ctx, vm, def, err)
	}
	def.Provisioned, def.Ready = true, true
	if err := m.Store.Save(name, def); err != nil {
		return err
	}
	return m.clone(ctx, name, def)
}

// prepare checks the configuration that Lima will really use, and fills the mounted folder.
func (m *Manager) prepare(vm *VM, def *store.Definition) error {
	f, err := m.Policy(vm.Name)
	if err != nil {
		return err
	}
	if len(vm.inst.Config.Mounts) == 0 {
		return report.Fail(nil, CorrectWithLima.About(vm.Name), "Lima can't load %s: %s", vm.Name, strings.Join(vm.inst.Errors, "; "))
	}
	if err := settings.Check(m.Store, vm.Name, def, &vm.inst.Config, f.Locked()); err != nil {
		return err
	}
	if f.Locked() && def.Gateway {
		m.Note(LockIgnored.About(vm.Name))
	}
	_, binary, err := programs.Guest(lima.GoArch(vm.inst.Arch))
	if err != nil {
		return err
	}
	env, err := m.GatewayOf(vm.Name).InstallSecrets(def.Settings)
	if err != nil {
		return err
	}
	data, err := json.Marshal(setup.Setup{
		Version: setup.FormatVersion, Name: vm.Name, Provision: !def.Adopted, GitName: def.GitName, GitEmail: def.GitEmail, NoPush: def.NoPush, GitRevision: def.GitRevision, Packages: def.Packages,
		Gateway: def.Gateway, Environment: env,
	})
	if err != nil {
		return err
	}
	return errors.Join(
		m.Store.Share(vm.Name, setup.BinaryName, binary, 0o755),
		m.Store.Share(vm.Name, setup.SetupName, data, 0o644),
		m.Store.MakePolicyReadable(vm.Name))
}

func (m *Manager) boot(ctx context.Context, vm *VM, def *store.Definition) error {
	if vm.Status != Running {
		if err := m.powerOn(ctx, vm, def); err != nil {
			return err
		}
		if err := m.awaitService(ctx, vm, !def.Provisioned); err != nil {
			return err
		}
		if !def.Provisioned {
			for text := range strings.Lines(fmt.Sprintf("%.1000s", readReport(ctx, vm.Name, setup.BootFile).Warnings)) {
				m.Note("in " + vm.Name + ", " + strings.TrimSpace(text))
			}
		}
	}
	m.Progress(AwaitingPolicy)
	return m.awaitPolicy(ctx, vm)
}

func (m *Manager) powerOn(ctx context.Context, vm *VM, def *store.Definition) error {
	if vm.Running {
		return nil // an up that was killed left it booting
	}
	if vm.inst.Status != lima.Stopped {
		if err := lima.Kill(ctx, vm.Name); err != nil {
			return err
		}
	}
	m.noteTakenPorts(def)
	m.Progress(Starting.About(vm.Name))
	err := m.startLima(ctx, vm.Name, def)
	vm.Running = err == nil
	return err
}

// noteTakenPorts tries each port, because Lima says only in its own log that it couldn't listen on one.
func (m *Manager) noteTakenPorts(def *store.Definition) {
	if def.Gateway {
		return // A gateway refuses to start without its ports.
	}
	for _, port := range def.Ports {
		if l, err := port.Listen(); err == nil {
			l.Close()
		} else if errors.Is(err, syscall.EADDRINUSE) {
			m.Note(PortTaken.About(strconv.Itoa(int(port.Host))))
		}
	}
}

// awaitService waits for the status socket, and on a first boot for the end of
// provisioning. That may take as long as it needs.
func (m *Manager) awaitService(ctx context.Context, vm *VM, firstBoot bool) error {
	c, err := m.Client(vm)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(m.Waits.Service); ; {
		_, err := c.Status(ctx)
		// A guest's service starts only after provisioning, but a gateway is there before it.
		if err == nil && (!firstBoot || !vm.Gateway) {
			return nil
		}
		switch r := readReport(ctx, vm.Name, setup.BootFile); {
		case r.State == setup.BootDone && vm.Gateway && firstBoot:
			return m.GatewayOf(vm.Name).EndFirstBoot()
		case r.State == setup.BootFailed:
			return errors.New(strings.TrimSpace(fmt.Sprintf("%s failed: %s\n%s", cmp.Or(r.Step, "the boot"), r.Error, r.Output)))
		case r.State == setup.BootRunning && firstBoot:
			m.Progress(Provisioning(r.Step))
			deadline = time.Now().Add(m.Waits.Service)
		case time.Now().After(deadline) && err == nil:
			return errors.New("the guest never finished its first boot")
		case time.Now().After(deadline):
			return fmt.Errorf("the guest's service never answered: %w", err)
		}
		if err := m.Pause(ctx, 20); err != nil {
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
	} else if lines := vm.inst.ConsoleLines("limabean:"); len(lines) > 0 && !vm.Running {
		cause = fmt.Errorf("%w\nits console says:\n  - %s", cause, strings.Join(lines, "\n  - "))
	}
	def.Ready = false
	saveErr := m.Store.Save(vm.Name, def)
	if err := m.powerOff(context.WithoutCancel(ctx), vm); err != nil {
		return report.Fail(nil, ForceStop.About(vm.Name),
			"%s is not ready, and MAY STILL BE RUNNING without its limits: %w", vm.Name, errors.Join(cause, saveErr, err))
	}
	retry := Retry{VM: vm.Name}
	if !def.Provisioned {
		retry.Template = def.TemplateFile
	}
	return report.Fail(nil, retry, "%s is not ready, and has been stopped: %w", vm.Name, errors.Join(cause, saveErr))
}

// powerOff asks a running guest to shut down, and doesn't depend on its doing so.
func (m *Manager) powerOff(ctx context.Context, vm *VM) error {
	m.Progress(Stopping.About(vm.Name))
	if vm.Running {
		m.SyncHistory(ctx, vm)
		shutdown, cancel := context.WithTimeout(ctx, shutdownWait)
		defer cancel()
		if lima.Stop(shutdown, vm.Name) == nil {
			return m.GatewayOf(vm.Name).Stop(ctx)
		}
	}
	return errors.Join(lima.Kill(ctx, vm.Name), m.GatewayOf(vm.Name).Stop(ctx))
}
