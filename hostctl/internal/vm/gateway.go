package vm

import (
	"context"
	"errors"

	"github.com/limabean/limabean/hostctl/internal/gateway"
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy"
)

// GatewayOf returns the gateway that the named VM has, or would have.
func (m *Manager) GatewayOf(name string) gateway.Gateway { return gateway.Of(m.Store, name) }

// NeedsLock reports whether the VM's guest must hold the lock under f. Behind a
// gateway nothing in the guest is trusted, so there is no lock.
func NeedsLock(vm *VM, f *policy.File) bool { return f.Locked() && !vm.Gateway }

// Describe sums up f as the VM enforces it.
func Describe(vm *VM, f *policy.File) string {
	if vm.Gateway {
		return rules.DescribeMode(f) + ", gateway"
	}
	return rules.Describe(f)
}

// ErrNoLock returns the refusal to lock a VM that is behind a gateway.
func ErrNoLock(kind error) error {
	return report.Fail(kind, GatewayHolds, "a VM behind the gateway can't be locked")
}

// detached reports whether a gateway VM is running without its gateway.
func (m *Manager) detached(ctx context.Context, vm *VM) bool {
	return vm.Gateway && vm.Running && !m.GatewayOf(vm.Name).Attached(ctx)
}

// startLima boots a stopped VM, after its gateway if it has one.
func (m *Manager) startLima(ctx context.Context, name string, def *store.Definition) error {
	if def.Gateway {
		// Lima starts its own daemon on a network whose folder was wiped, and stops it at any VM's stop.
		if err := lima.Kill(ctx, name); err != nil {
			return err
		}
		if err := m.GatewayOf(name).Start(ctx, def.Ports, !def.Provisioned); err != nil {
			return err
		}
	}
	return lima.Start(ctx, name, def.Environ(), m.limaProgress)
}

// createLima makes the Lima VM. Lima reads a gateway's guard file as it does so,
// and that may exist only in a folder that the gateway has taken over.
func (m *Manager) createLima(ctx context.Context, name string, def *store.Definition, t *lima.Template) error {
	if def.Gateway {
		g := m.GatewayOf(name)
		if err := errors.Join(g.Start(ctx, def.Ports, false), g.Stop(ctx)); err != nil {
			return err
		}
	}
	if err := lima.Create(ctx, name, t, m.limaProgress); err != nil {
		return report.Fail(nil, ExamineComputer, "creating %s: %w", name, err)
	}
	return nil
}
