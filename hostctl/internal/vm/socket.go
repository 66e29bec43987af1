package vm

import (
	"path/filepath"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
)

// statusSocket returns the path of the socket at which the VM's service answers,
// or "" if it has none. It is the gateway's, or else Lima forwards it from the guest.
func (m *Manager) statusSocket(vm *VM) string {
	if vm.Gateway {
		return m.GatewayOf(vm.Name).Socket()
	}
	inst := vm.inst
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
		return nil, Usable(vm)
	}
	if vm.Status == Running && !vm.Gateway {
		// If this fails, Lima's own forward stays, and the client reports what is wrong with that.
		_ = vm.inst.ForwardOverSSH(m.statusSocket(vm), setup.Socket)
	}
	return api.NewClient(m.statusSocket(vm)), nil
}
