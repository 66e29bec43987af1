package vm

import (
	"path/filepath"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/learn/api"
)

// statusSocket returns the path of the socket at which the VM's service answers,
// or "" if it has none. Lima forwards it from the guest.
func statusSocket(inst *lima.Instance) string {
	for _, p := range inst.Config.PortForwards {
		if p.GuestSocket != api.Socket || p.Reverse || p.Ignore || p.HostSocket == "" {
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
	if !vm.Running || statusSocket(vm.inst) == "" {
		return nil, Usable(vm)
	}
	return api.NewClient(statusSocket(vm.inst)), nil
}
