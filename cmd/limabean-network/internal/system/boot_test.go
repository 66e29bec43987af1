//go:build linux

package system

import (
	"context"
	"errors"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/cmd/limabean-network/internal/lock"
	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/cmd/limabean-network/internal/machine/machinetest"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
)

const (
	lockedPolicy   = "locked\nallow example.com\n"
	unlockedPolicy = "allow example.com\n"
	builder        = `{"version":1,"provision":true}`
	adoptedVM      = `{"version":1}`
)

// A testVM is a guest in a folder, with a stand-in for the service that loads
// the host's policy once systemctl has started it.
type testVM struct {
	*machinetest.Guest
	root   *guest
	digest string
	// refusals is how many more reloads the service fails.
	refusals int
}

func newTestVM(t *testing.T, setupJSON, policy string) *testVM {
	vm := &testVM{Guest: machinetest.New(t)}
	vm.root = &guest{Machine: vm.Machine, service: vm, log: log.New(t.Output(), "", 0), self: vm.Path(setup.SharedDir + "/limabean-network"), retry: time.Millisecond}
	vm.root.deleteTable = func() error { return vm.Run(t.Context(), "nft", "delete table") }
	vm.Put(setup.SharedDir+"/limabean-network", "\x7fELF one")
	vm.Put(setupFile, setupJSON)
	vm.Put(policyFile, policy)
	vm.Put(resolvedServers, "nameserver 192.168.5.3\nsearch corp.example\n")
	vm.Must(os.Symlink("../run/systemd/resolve/stub-resolv.conf", vm.Path(resolvConf)))
	vm.FinishLimaBoot()
	return vm
}

func (vm *testVM) serviceStarted() bool {
	return vm.Ran("systemctl start "+serviceUnit) || vm.Ran("systemctl restart "+serviceUnit)
}

func (vm *testVM) Status(context.Context) (api.Status, error) {
	if !vm.serviceStarted() {
		return api.Status{}, errors.New("not running")
	}
	return api.Status{Digest: vm.digest}, nil
}

func (vm *testVM) Reload(ctx context.Context) (api.Status, error) {
	if vm.refusals > 0 {
		vm.refusals--
		return api.Status{}, errors.New("netlink: no buffer space")
	}
	file, err := vm.root.hostPolicy()
	if err != nil {
		return api.Status{}, err
	}
	vm.digest = file.Digest()
	return vm.Status(ctx)
}

// boot fails the test if the boot is held back for good.
func (vm *testVM) boot(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	vm.Calls = nil
	vm.Must(vm.root.boot(ctx, vm.User.Name))
}

func (vm *testVM) sudoDenied() bool { return strings.Contains(vm.Text("/etc/sudoers"), "!ALL") }

func (vm *testVM) lockHolds() bool {
	r, err := lock.LastRecord(vm.Machine)
	vm.Must(err)
	for _, c := range r.Checks {
		if !c.OK {
			return false
		}
	}
	return r.Locked && r.Complete && r.Error == ""
}

func TestAdoptedVMIsLimitedBeforeItsFirstJob(t *testing.T) {
	vm := newTestVM(t, adoptedVM, lockedPolicy)
	vm.Put(setup.ScriptsDir+"/000.system", "exit 1")
	vm.boot(t)
	if !vm.lockHolds() || vm.digest == "" || vm.Ran("systemd-run") {
		t.Errorf("lock holds: %v, digest %q, after %q", vm.lockHolds(), vm.digest, vm.Calls)
	}
	if got, want := vm.Text(resolvConf), machine.Marker+"nameserver 127.0.0.2\noptions edns0\nsearch corp.example\n"; got != want {
		t.Errorf("resolv.conf is %q, want %q", got, want)
	}
}

func TestResolvConfStaysWhereItAloneNamesTheUpstream(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	vm.Must(os.Remove(vm.Path(resolvedServers)))
	vm.Put(resolvConf, "nameserver 192.168.5.3\n")
	vm.boot(t)
	if got := vm.Text(resolvConf); got != "nameserver 192.168.5.3\n" {
		t.Errorf("resolv.conf is %q", got)
	}
}

func TestServiceRestartsOnlyForANewBinary(t *testing.T) {
	vm := newTestVM(t, adoptedVM, lockedPolicy)
	vm.boot(t)
	vm.boot(t)
	if vm.Ran("systemctl restart") || vm.Ran("systemctl try-restart") || vm.Ran("systemctl daemon-reload") {
		t.Errorf("with nothing changed, it ran %q", vm.Calls)
	}
	vm.Put(setup.SharedDir+"/limabean-network", "\x7fELF two")
	vm.boot(t)
	if vm.Text(setup.Binary) != "\x7fELF two" || !vm.Ran("systemctl restart "+serviceUnit) {
		t.Errorf("the binary is %q after %q", vm.Text(setup.Binary), vm.Calls)
	}
}

func TestBootWaitsForTheHostsPolicy(t *testing.T) {
	vm := newTestVM(t, adoptedVM, "allow example.com\nallow example.org\n")
	vm.boot(t)
	wide := vm.digest
	vm.Put(policyFile, unlockedPolicy)
	vm.refusals = 3
	vm.boot(t)
	if vm.digest == wide {
		t.Error("the boot went on under the old policy")
	}
}

func TestBootWithoutCloudInitLocksTheLastUser(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	vm.boot(t)
	vm.Put(policyFile, lockedPolicy)
	vm.Must(vm.root.tryBoot(t.Context(), ""))
	if !vm.lockHolds() {
		t.Error("the VM is not locked")
	}
}

func TestBootIsHeldWhileAnythingIsOpen(t *testing.T) {
	for _, failing := range []string{"gpasswd", "start " + serviceUnit, "useradd"} {
		vm := newTestVM(t, adoptedVM, lockedPolicy)
		fault := errors.New("fault")
		vm.Before = func(line string) error {
			if strings.Contains(line, failing) {
				return fault
			}
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		if err := vm.root.boot(ctx, vm.User.Name); !errors.Is(err, fault) || ctx.Err() == nil {
			t.Errorf("with %s failing, boot returned %v", failing, err)
		}
		cancel()
	}
}

func TestRefusedPolicyLeavesTheLockAsItWas(t *testing.T) {
	for _, policy := range []string{lockedPolicy, unlockedPolicy} {
		for _, bad := range []string{"", "alow example.com\n", "locked\nalow example.com\n"} {
			vm := newTestVM(t, adoptedVM, policy)
			vm.boot(t)
			vm.Put(policyFile, bad)
			vm.Must(vm.root.audit(t.Context()))
			vm.boot(t)
			if want := policy == lockedPolicy; vm.lockHolds() != want || vm.sudoDenied() != want {
				t.Errorf("%q replaced by %q: the lock changed", policy, bad)
			}
		}
	}
}

func TestAuditRepairsOnlyWhenThePolicyChanges(t *testing.T) {
	vm := newTestVM(t, adoptedVM, lockedPolicy)
	vm.boot(t)
	vm.Put("/etc/sudoers", machinetest.Sudoers)
	vm.Must(vm.root.audit(t.Context()))
	if vm.lockHolds() || vm.sudoDenied() {
		t.Error("the audit hid the damage")
	}
	vm.Put(policyFile, lockedPolicy+"allow example.org\n")
	vm.Must(vm.root.audit(t.Context()))
	if !vm.lockHolds() || !vm.sudoDenied() {
		t.Error("a change of policy did not repair the lock")
	}
	vm.Put(policyFile, unlockedPolicy)
	vm.Must(vm.root.audit(t.Context()))
	if vm.lockHolds() || vm.sudoDenied() {
		t.Error("the VM was not unlocked")
	}
}

func TestAuditRetriesAFailedLock(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	vm.boot(t)
	vm.Put(policyFile, lockedPolicy)
	vm.Before = func(string) error { return errors.New("busy") }
	if err := vm.root.audit(t.Context()); !errors.Is(err, errLock) || vm.lockHolds() {
		t.Errorf("got %v; lock holds: %v", err, vm.lockHolds())
	}
	vm.Before = nil
	vm.Must(vm.root.audit(t.Context()))
	if !vm.lockHolds() {
		t.Error("the second audit did not lock")
	}
}

func TestOldLimabeanGivesWayWithoutAGap(t *testing.T) {
	vm := newTestVM(t, adoptedVM, lockedPolicy)
	const oldUnit = machine.UnitDir + "/" + serviceUnit
	gone := []string{
		oldSudoers, "/usr/local/sbin/limabean-network", "/etc/dnsmasq.d/limabean.conf", oldUnit + ".d/local.conf",
		machine.UnitDir + "/limabean-dnsmasq.service", machine.UnitDir + "/multi-user.target.wants/limabean-dnsmasq.service",
	}
	for _, path := range append(gone, oldUnit, "/etc/dnsmasq.d/mine.conf", "/lib/systemd/system/dnsmasq.service") {
		vm.Put(path, "# old\n")
	}
	vm.Before = func(line string) error {
		if !vm.Exists(oldSudoers) && !vm.sudoDenied() {
			t.Errorf("the user had sudo during %q", line)
		}
		if strings.HasPrefix(line, "systemctl stop") && (vm.Exists(oldUnit) || !vm.Ran("systemctl daemon-reload")) {
			t.Errorf("%q could run the old unit's ExecStop", line)
		}
		return nil
	}
	vm.boot(t)
	for _, path := range gone {
		if vm.Exists(path) {
			t.Errorf("%s is still there", path)
		}
	}
	if !vm.lockHolds() || !vm.root.isOurs(oldUnit) || !vm.Exists("/etc/dnsmasq.d/mine.conf") || !vm.Ran("systemctl disable --now dnsmasq") {
		t.Errorf("lock holds: %v, after %q", vm.lockHolds(), vm.Calls)
	}
	vm.boot(t)
	if vm.Ran("systemctl disable") || vm.Ran("systemctl stop") {
		t.Errorf("the next boot ran %q", vm.Calls)
	}
}

func TestMountWithASpaceIsMounted(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	const fstab = "LABEL=root / ext4 defaults 0 1\ntag\t/work/my app\t9p\trw,nofail,comment=cloudconfig\t0\t0\n"
	vm.Put("/etc/fstab", fstab)
	vm.boot(t)
	if got := vm.Text("/etc/fstab"); got != strings.Replace(fstab, "my app", `my\040app`, 1) || !vm.Ran("mount --all") {
		t.Errorf("fstab is %q after %q", got, vm.Calls)
	}
}
