//go:build linux

package system

import (
	"strings"
	"testing"

	"github.com/limabean/limabean/policy/setup"
)

func TestPackagesAreInstalledOnceAndTheLockRepaired(t *testing.T) {
	vm := newTestVM(t, adoptedVM, lockedPolicy)
	vm.standIns(t, map[string]string{"apt-get": `echo "$*" >` + vm.Path("/apt") + "; : >" + vm.Path("/etc/sudoers")})
	vm.boot(t)
	locked := vm.Text("/etc/sudoers")
	schedules := func(want bool) {
		t.Helper()
		if got, err := vm.root.schedulePackages(t.Context()); got != want || err != nil {
			t.Fatalf("scheduled: %v (%v), want %v", got, err, want)
		}
	}
	schedules(false)

	for _, tc := range []struct {
		request setup.Packages
		want    setup.BootState
	}{
		{setup.Packages{Version: setup.FormatVersion, ID: 1, Names: []string{"g++", "tree"}}, setup.BootDone},
		{setup.Packages{Version: setup.FormatVersion, ID: 2, Names: []string{"sudo-"}}, setup.BootFailed},
	} {
		vm.Must(vm.WriteJSON(packagesFile, tc.request))
		schedules(true)
		schedules(false)
		err := vm.root.addPackages(t.Context())
		var outcome setup.Boot
		vm.Must(vm.ReadJSON(tc.request.ReportFile(), &outcome))
		if outcome.State != tc.want || !strings.HasSuffix(vm.Text("/apt"), " -- g++ tree\n") {
			t.Errorf("%v gave %+v (%v), after apt-get %s", tc.request, outcome, err, vm.Text("/apt"))
		}
		if got := vm.Text("/etc/sudoers"); got == "" || !strings.HasSuffix(locked, got) {
			t.Errorf("sudoers is %q, and was %q", got, locked)
		}
	}
}

func TestGitSettingsFollowTheirRevision(t *testing.T) {
	vm := newTestVM(t, `{"version":1,"git_name":"Old","git_email":"a@example.com","no_push":true}`, unlockedPolicy)
	vm.boot(t)
	vm.Put(setupFile, `{"version":1,"git_name":"New","git_email":"a@example.com","git_revision":1}`)
	vm.boot(t)
	if got, err := vm.git("config", "--list"); got != "user.name=New\nuser.email=a@example.com" {
		t.Errorf("git has %q (%v)", got, err)
	}
	if vm.Exists(vm.User.Home + "/.codex/rules/limabean.rules") {
		t.Error("Codex is still told not to push")
	}
}
