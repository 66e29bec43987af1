package vm

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
)

// shutdownWait is how long a VM has to shut down before its power is cut.
const shutdownWait = time.Minute

// createLima makes the Lima VM. Lima reads a gateway's guard file as it does so,
// and that may exist only in a folder that the gateway has taken over.
func (m *Manager) createLima(ctx context.Context, name string, def *store.Definition, t *lima.Template) error {
	if def.Gateway {
		g := m.GatewayOf(name)
		if err := errors.Join(g.Start(ctx, def.Ports), g.Stop(ctx)); err != nil {
			return err
		}
	}
	if err := lima.Create(ctx, name, t, m.limaProgress); err != nil {
		return ui.Failure("creating %s: %w", name, err).Hint("`limabean doctor` checks this computer")
	}
	return nil
}

func (m *Manager) powerOn(ctx context.Context, vm *VM, def *store.Definition) error {
	if vm.Running {
		return nil // an up that was killed left it booting
	}
	if vm.Instance.Status != lima.Stopped {
		if err := lima.Kill(ctx, vm.Name); err != nil {
			return err
		}
	}
	m.Progress("Starting %s", vm.Name)
	err := m.startLima(ctx, vm.Name, def)
	vm.Running = err == nil
	return err
}

// startLima boots a stopped VM, after its gateway if it has one.
func (m *Manager) startLima(ctx context.Context, name string, def *store.Definition) error {
	if def.Gateway {
		// Lima starts its own daemon on a network whose folder was wiped, and stops it at any VM's stop.
		if err := lima.Kill(ctx, name); err != nil {
			return err
		}
		if err := m.GatewayOf(name).Start(ctx, def.Ports); err != nil {
			return err
		}
	}
	// Lima gives a guest behind a gateway only two minutes to ask for its address, which a busy computer can miss.
	environ := append([]string{"LIMA_USERNET_RESOLVE_IP_ADDRESS_TIMEOUT=15"}, def.Environ()...)
	return lima.Start(ctx, name, environ, m.limaProgress)
}

// limaSteps has a step for the start of each line of Lima's log that begins a long wait.
var limaSteps = map[string]string{
	"Attempting to download":    "Getting the disk image",
	"Decompressing":             "Unpacking the disk image",
	"Waiting for the essential": "Waiting for the VM to boot",
	"Waiting for the final":     "Waiting for Lima's boot scripts",
}

func (m *Manager) limaProgress(line string) {
	for start, step := range limaSteps {
		if strings.HasPrefix(line, start) {
			m.Progress("%s", step)
		}
	}
}

// powerOff asks a running guest to shut down, and doesn't depend on its doing so.
func (m *Manager) powerOff(ctx context.Context, vm *VM) error {
	m.Progress("Stopping %s", vm.Name)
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
