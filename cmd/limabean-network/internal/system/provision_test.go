//go:build linux

package system

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/limabean/limabean/policy/setup"
)

// standIns makes PATH a folder with the given shell scripts, and a few of the
// system's tools. Nothing on it can install a package.
func (vm *testVM) standIns(t *testing.T, scripts map[string]string) {
	for name, script := range scripts {
		_, err := vm.Write("/bin/"+name, "#!/bin/sh\n"+script+"\n", 0o755)
		vm.Must(err)
	}
	for _, tool := range []string{"setpriv", "false", "mkdir", "grep", "seq", "stat", "cmp"} {
		vm.Must(os.Symlink("/usr/bin/"+tool, vm.Path("/bin/"+tool)))
	}
	t.Setenv("PATH", vm.Path("/bin"))
}

func wholeToolchain() map[string]string {
	scripts := map[string]string{"gh": "", "node": "", "npm": ""}
	for _, tool := range toolchain {
		scripts[tool.program] = ""
	}
	return scripts
}

func (vm *testVM) progress() (p setup.Boot) {
	vm.Must(vm.ReadJSON(setup.BootFile, &p))
	return p
}

func (vm *testVM) owner(path string) int {
	var stat syscall.Stat_t
	vm.Must(syscall.Stat(vm.Path(path), &stat))
	return int(stat.Uid)
}

func TestFirstBootRunsEachScriptOnceThenLocks(t *testing.T) {
	vm := newTestVM(t, newVM, lockedPolicy)
	vm.standIns(t, wholeToolchain())
	trace := " >>" + vm.Path("/trace") + "\n"
	vm.Put(setup.ScriptsDir+"/000.system", `echo "one $PARAM_colour $LIMA_CIDATA_HOME"`+trace+"echo earlier output")
	vm.Put(setup.ScriptsDir+"/001.system", "echo no such package >&2\nfalse\necho carried on"+trace)

	vm.boot(t)
	if !vm.Ran("systemd-run --unit=limabean-provision") || vm.progress().State != setup.BootRunning {
		t.Fatalf("progress is %+v after %q", vm.progress(), vm.Calls)
	}
	if err := vm.root.provision(t.Context()); err == nil {
		t.Fatal("a failed script was not an error")
	}
	want := setup.Boot{Version: 1, State: setup.BootFailed, Step: "system script 2", Error: "exit status 1", Output: "no such package\n"}
	if got := vm.progress(); got != want {
		t.Errorf("progress is %+v, want %+v", got, want)
	}
	if vm.serviceStarted() || vm.sudoDenied() {
		t.Error("the policy was applied to an unfinished VM")
	}

	vm.Put(setup.ScriptsDir+"/001.system", "#!/bin/sh\nfalse\necho two"+trace)
	vm.boot(t)
	vm.Must(vm.root.provision(t.Context()))
	if got := vm.Text("/trace"); got != "one deep blue /home/agent.guest\ntwo\n" {
		t.Errorf("the scripts wrote %q", got)
	}
	if !vm.lockHolds() || vm.digest == "" || vm.progress().State != setup.BootDone {
		t.Errorf("lock holds: %v, digest %q, progress %+v", vm.lockHolds(), vm.digest, vm.progress())
	}
	if npmrc := vm.User.Home + "/.npmrc"; !strings.Contains(vm.Text(npmrc), "prefix=${HOME}/.local\n") || vm.owner(npmrc) != vm.User.UID {
		t.Errorf(".npmrc is %q, with owner %d", vm.Text(npmrc), vm.owner(npmrc))
	}

	vm.boot(t)
	if vm.Ran("systemd-run") || !vm.serviceStarted() {
		t.Errorf("a later boot ran %q", vm.Calls)
	}
}

func TestOnlyTheEndOfLongOutputIsReported(t *testing.T) {
	vm := newTestVM(t, newVM, lockedPolicy)
	vm.standIns(t, wholeToolchain())
	vm.Put(setup.ScriptsDir+"/000.system", "seq 100000; exit 3")
	vm.boot(t)
	err := vm.root.provision(t.Context())
	if out := vm.progress().Output; err == nil || len(out) != outputLimit || !strings.HasSuffix(out, "\n100000\n") {
		t.Errorf("got %v, with %d bytes of output", err, len(out))
	}
}

func TestOnlyMissingToolsAreInstalled(t *testing.T) {
	vm := newTestVM(t, newVM, unlockedPolicy)
	scripts := wholeToolchain()
	for _, missing := range []string{"gh", "make", "gcc"} {
		delete(scripts, missing)
	}
	scripts["apt-get"] = `echo "$*" >>` + vm.Path("/apt")
	vm.standIns(t, scripts)
	vm.boot(t)
	vm.Must(vm.root.provision(t.Context()))
	// GitHub can't be reached with this PATH, so gh is the distribution's.
	if got := vm.Text("/apt"); !strings.Contains(got, " -- build-essential\n") || !strings.HasSuffix(got, " -- gh\n") {
		t.Errorf("it ran apt-get %s", got)
	}
	if got := vm.progress().Warnings; !strings.Contains(got, "gh is the distribution's") {
		t.Errorf("the host is told %q", got)
	}
}

func TestTemplateFilesReachTheirOwner(t *testing.T) {
	vm := newTestVM(t, newVM, unlockedPolicy)
	vm.standIns(t, wholeToolchain())
	file := vm.User.Home + "/.config/my tool/settings"
	vm.Put(setup.FilesDir+file, "text")
	vm.Must(os.Chown(vm.Path(setup.FilesDir+file), vm.User.UID, vm.User.GID))
	vm.Must(os.Chown(vm.Path(vm.User.Home), 0, 0))
	vm.boot(t)
	vm.Must(vm.root.provision(t.Context()))
	for _, path := range []string{vm.User.Home, vm.User.Home + "/.config", file} {
		if uid := vm.owner(path); uid != vm.User.UID {
			t.Errorf("%s has owner %d", path, uid)
		}
	}
	if got := vm.Text(file); got != "text" {
		t.Errorf("the file holds %q", got)
	}
}
