package vm

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
)

// statusSocket returns the path of the socket at which the VM's service answers,
// or "" if it has none. It is the gateway's, or else Lima forwards it from the guest.
func (m *Manager) statusSocket(vm *VM) string {
	if vm.Gateway {
		return m.GatewayOf(vm.Name).Socket()
	}
	inst := vm.Instance
	for _, p := range inst.Config.PortForwards {
		if p.GuestSocket != setup.Socket || p.Reverse || p.Ignore || p.HostSocket == "" {
			continue
		}
		if !filepath.IsAbs(p.HostSocket) {
			return filepath.Join(inst.Dir, "sock", p.HostSocket)
		}
		return p.HostSocket
	}
	return ""
}

// Client returns a client of the running VM's status socket.
func (m *Manager) Client(vm *VM) (*api.Client, error) {
	if !vm.Running || m.statusSocket(vm) == "" {
		return nil, vm.Usable()
	}
	if vm.Status == Running && !vm.Gateway {
		// If this fails, Lima's own forward stays, and the client reports what is wrong with that.
		_ = vm.Instance.ForwardOverSSH(m.statusSocket(vm), setup.Socket)
	}
	return api.NewClient(m.statusSocket(vm)), nil
}

// GuestError explains the error of a call to the named VM's service.
func GuestError(name string, err error) error {
	switch {
	case errors.Is(err, api.ErrUnsupported):
		return olderGuest(name, err)
	case errors.Is(err, api.ErrUnavailable) && !errors.Is(err, context.Canceled):
		return ui.Failure("%s: %w", name, err).Hint("look closer with: limabean doctor %s", name)
	}
	return err
}

var errOlderGuest = errors.New("runs an older limabean")

// olderGuest is the one answer to whatever a guest can't do because it has not
// been restarted since an upgrade. Such a guest goes on enforcing its last policy.
func olderGuest(name string, cause error) error {
	return ui.Conflict("%s %w: %w", name, errOlderGuest, cause).Hint("a restart upgrades it: limabean stop %s && limabean up %[1]s", name)
}
