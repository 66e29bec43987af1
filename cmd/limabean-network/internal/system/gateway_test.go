//go:build linux

package system

import (
	"os"
	"strings"
	"testing"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/cmd/limabean-network/internal/machine/machinetest"
	"github.com/limabean/limabean/policy/setup"
)

const gatewayVM = `{"version":1,"gateway":true}`

func (vm *testVM) wantNoEnforcer(t *testing.T) {
	t.Helper()
	left := vm.Glob(machine.UnitDir+"/limabean*", machine.UnitDir+"/*/limabean*", resolvedDropIn, setup.RunDir, machine.UnitDir+"/lima-guestagent*/*")
	if text := vm.Text(resolvConf); len(left) > 0 || !strings.Contains(text, "nameserver 192.168.5.2\n") || vm.serviceStarted() {
		t.Errorf("%q are left, and resolv.conf is %q, after %q", left, text, vm.Calls)
	}
	if vm.Text("/etc/sudoers") != machinetest.Sudoers || !strings.Contains(vm.Text("/etc/group"), "docker:x:999:other,agent") {
		t.Error("the user lacks sudo or Docker")
	}
	if vm.progress().State != setup.BootDone || vm.Text(shortName) != "\x7fELF one" {
		t.Errorf("progress is %+v, and limabean is %q", vm.progress(), vm.Text(shortName))
	}
}

func TestANewGatewayVMGetsNoServiceOrLock(t *testing.T) {
	vm := newTestVM(t, builder, unlockedPolicy)
	vm.standIns(t, wholeToolchain())
	vm.boot(t)
	vm.Must(vm.root.provision(t.Context()))
	vm.Put(setupFile, gatewayVM)
	vm.Put(policyFile, lockedPolicy)
	vm.boot(t)
	vm.wantNoEnforcer(t)

	vm.Must(os.Remove(vm.Path(setupFile))) // A boot without the mount.
	vm.boot(t)
	vm.wantNoEnforcer(t)
}

func TestALockedVMConvertsToAGatewayAndBack(t *testing.T) {
	vm := newTestVM(t, adoptedVM, lockedPolicy)
	vm.boot(t)
	vm.Put(machine.UnitDir+"/multi-user.target.wants/"+serviceUnit, "")
	vm.Put(setup.Socket, "")
	vm.Put(setupFile, gatewayVM)
	vm.Before = func(line string) error {
		if strings.HasPrefix(line, "nft") && !vm.Ran("systemctl stop "+serviceUnit) {
			t.Error("the table was deleted while the service could put it back")
		}
		return nil
	}
	vm.boot(t)
	vm.wantNoEnforcer(t)
	if !vm.Ran("nft delete table") || !vm.root.behindGateway() {
		t.Errorf("it ran %q", vm.Calls)
	}

	vm.Put(setupFile, adoptedVM)
	vm.boot(t)
	if !vm.lockHolds() || !vm.serviceStarted() {
		t.Errorf("converted back, it ran %q", vm.Calls)
	}
}
