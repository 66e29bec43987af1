package vm

import (
	"context"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/secrets"
	"github.com/limabean/limabean/hostctl/internal/settings"
	"github.com/limabean/limabean/hostctl/internal/store"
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

// startWithSecrets starts an existing VM, once its secrets' sources have answered.
func (m *Manager) startWithSecrets(ctx context.Context, vm *VM, def *store.Definition) error {
	if !vm.Running || vm.Status == Detached {
		// A command that the guest could have changed must not be run.
		if err := settings.CheckSecrets(def.Secrets, m.GatewayOf(vm.Name).StateDir, &vm.inst.Config); err != nil {
			return err
		}
		if err := def.CheckSources(ctx); err != nil {
			return err
		}
	}
	return m.start(ctx, vm.Name, def)
}

// SecretUses returns the requests that have carried the VM's secrets, oldest first.
func (m *Manager) SecretUses(ctx context.Context, name string) ([]control.SecretUse, error) {
	if _, err := m.Find(ctx, name); err != nil {
		return nil, err
	}
	return (&control.SecretsLog{Dir: m.GatewayOf(name).StateDir}).Read()
}
