package vm

import (
	"context"
	"reflect"
	"time"

	"github.com/limabean/limabean/hostctl/internal/settings"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/secrets"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// checkSecretFlags checks the definition that up's flags would give the named VM,
// which exists already if vm isn't nil.
func (m *Manager) checkSecretFlags(name string, vm *VM, def *store.Definition, f *policy.File) error {
	if len(def.Secrets) > 0 && !def.Gateway {
		const reason = "secrets need the gateway, which keeps their values outside the VM"
		if vm == nil {
			return report.Fail(report.ErrUsage, secrets.AddGateway, reason)
		}
		return report.Fail(report.ErrConflict, secrets.Convert.About(name), "%s, and %s has none", reason, name)
	}
	def.NoteUnreachable(m.Reporter, f.At(time.Now()))
	return def.Validate()
}

// startWithSecrets starts an existing VM whose definition was def and is to be
// next. Secrets and variables are given at each boot, so those of a stopped VM can change.
func (m *Manager) startWithSecrets(ctx context.Context, vm *VM, def, next *store.Definition) error {
	if vm.Running && !reflect.DeepEqual(def.Settings, next.Settings) {
		return report.Fail(report.ErrConflict, secrets.StopFirst.About(vm.Name), "%s is running with other secrets or variables", vm.Name)
	}
	if !vm.Running || vm.Status == Detached {
		// A command that the guest could have changed must not be run.
		if err := settings.CheckSecrets(next.Secrets, m.GatewayOf(vm.Name).StateDir, &vm.inst.Config); err != nil {
			return err
		}
		if err := next.CheckSources(ctx); err != nil {
			return err
		}
	}
	return m.start(ctx, vm.Name, next)
}

// SecretUses returns the requests that have carried the VM's secrets, oldest first.
func (m *Manager) SecretUses(ctx context.Context, name string) ([]api.SecretUse, error) {
	if _, err := m.Find(ctx, name); err != nil {
		return nil, err
	}
	return (&api.SecretsLog{Dir: m.GatewayOf(name).StateDir}).Read()
}
