//go:build linux

package system

import (
	"context"
	"strings"
	"testing"
	"time"
)

func TestLimaFindsItsVariablesInPlace(t *testing.T) {
	const own, variables = "PATH=\"/usr/bin\"\n", "#LIMA-START\nA=new\n#LIMA-END\n"
	for _, old := range []string{own, "#LIMA-START\nA=old\n#LIMA-END\n" + own, own + variables} {
		vm := newTestVM(t, builder, unlockedPolicy)
		vm.Put("/etc/environment", old)
		vm.Put(earlyLimaData+"/etc_environment", variables)
		vm.boot(t)
		if got := vm.Text("/etc/environment"); got != own+variables || !vm.Ran("umount "+earlyLimaData) {
			t.Errorf("%q became %q after %q", old, got, vm.Calls)
		}
	}
}

func TestHeldBootSaysWhyOnTheVirtioConsole(t *testing.T) {
	vm := newTestVM(t, "damaged", lockedPolicy)
	vm.Put(virtioConsole, "")
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	err := vm.root.boot(ctx, vm.User.Name)
	if got := vm.Text(virtioConsole); err == nil || !strings.Contains(got, "holding back the boot: "+err.Error()) {
		t.Errorf("the console has %q after %v", got, err)
	}
}

func TestBubblewrapIsAllowedWhereNamespacesAreRestricted(t *testing.T) {
	for value, want := range map[string]string{"1\n": "profile bwrap {}\n", "0\n": ""} {
		vm := newTestVM(t, builder, unlockedPolicy)
		scripts := wholeToolchain()
		scripts["apt-get"] = `echo "$*" >` + vm.Path("/apt")
		vm.standIns(t, scripts)
		vm.Put(usernsRestricted, value)
		vm.Put(bwrapExtraProfile, "profile bwrap {}\n")
		vm.boot(t)
		vm.Must(vm.root.provision(t.Context()))
		needed := want != ""
		if vm.Text(bwrapProfile) != want || vm.Ran("apparmor_parser") != needed || strings.Contains(vm.Text("/apt"), "bubblewrap") != needed {
			t.Errorf("with %q the profile is %q, after %q", value, vm.Text(bwrapProfile), vm.Calls)
		}
	}
}
