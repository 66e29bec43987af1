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

func TestAFailedStepIsNamed(t *testing.T) {
	vm := newTestVM(t, builder, unlockedPolicy)
	vm.standIns(t, wholeToolchain())
	vm.Put(setup.ScriptsDir+"/000.system", "echo earlier output")
	vm.Put(setup.ScriptsDir+"/001.system", "echo no such package >&2\nfalse\necho carried on")
	vm.boot(t)
	if !vm.Ran("systemd-run --unit=limabean-provision") || vm.progress().State != setup.BootRunning || vm.digest == "" {
		t.Fatalf("progress is %+v after %q", vm.progress(), vm.Calls)
	}
	if err := vm.root.provision(t.Context()); err == nil {
		t.Fatal("a failed script was not an error")
	}
	want := setup.Boot{Version: 1, State: setup.BootFailed, Step: "system script 2", Error: "exit status 1", Output: "no such package\n"}
	if got := vm.progress(); got != want {
		t.Errorf("progress is %+v, want %+v", got, want)
	}
}

func TestABuildersDiskBecomesALockedVM(t *testing.T) {
	vm := newTestVM(t, `{"version":1,"provision":true,"proxy":{"https_proxy":"http://proxy.example"}}`, "learn\n")
	vm.standIns(t, wholeToolchain())
	vm.Put(setup.ScriptsDir+"/000.system", `echo "$PARAM_colour $LIMA_CIDATA_HOME $https_proxy" >>`+vm.Path("/trace"))
	const rootMount = "LABEL=root / ext4 defaults 0 1\n"
	vm.Put("/etc/fstab", rootMount+"tag\t"+setup.SharedDir+"\t9p\tro,comment=cloudconfig\t0\t0\n")
	own := []string{"/etc/machine-id", "/etc/ssh/ssh_host_ed25519_key", "/var/lib/docker/engine-id", setup.StateDir + "/policy.json", setup.StateDir + "/learned"}
	for _, path := range own {
		vm.Put(path, "the builder's")
	}
	vm.boot(t)
	vm.Must(vm.root.provision(t.Context()))
	if got := vm.Text("/trace"); got != "deep blue /home/agent.guest http://proxy.example\n" || vm.progress().State != setup.BootDone {
		t.Errorf("the script wrote %q, and progress is %+v", got, vm.progress())
	}
	for _, path := range own {
		if vm.Text(path) != "" {
			t.Errorf("%s is still the builder's", path)
		}
	}
	if !vm.Exists("/etc/machine-id") || !vm.Exists(setup.StateDir+"/policy.json") || vm.Text("/etc/fstab") != rootMount {
		t.Errorf("an empty file is missing, or fstab is wrong: %q", vm.Text("/etc/fstab"))
	}
	if npmrc := vm.User.Home + "/.npmrc"; !strings.Contains(vm.Text(npmrc), "prefix=${HOME}/.local\n") || vm.owner(npmrc) != vm.User.UID {
		t.Errorf(".npmrc is %q, with owner %d", vm.Text(npmrc), vm.owner(npmrc))
	}

	vm.Put(setupFile, `{"version":1,"git_name":"A","git_email":"a@b.example"}`)
	vm.Put(policyFile, lockedPolicy)
	parent := vm.User.Home + "/.config"
	vm.Put(parent+"/my tool/mounted", "")
	vm.Put("/etc/fstab", rootMount+"tag\t"+parent+"/my tool\t9p\trw,comment=cloudconfig\t0\t0\n")
	vm.boot(t)
	if vm.Ran("systemd-run") || !vm.sudoDenied() || !strings.Contains(vm.Text("/etc/gitconfig"), "a@b.example") {
		t.Errorf("the VM's first boot ran %q", vm.Calls)
	}
	if vm.owner(parent) != vm.User.UID || vm.owner(parent+"/my tool") != 0 {
		t.Error("the user doesn't own just the folder above the mount point")
	}
}

func TestOnlyTheEndOfLongOutputIsReported(t *testing.T) {
	vm := newTestVM(t, builder, lockedPolicy)
	vm.standIns(t, wholeToolchain())
	vm.Put(setup.ScriptsDir+"/000.system", "seq 100000; exit 3")
	vm.boot(t)
	err := vm.root.provision(t.Context())
	if out := vm.progress().Output; err == nil || len(out) != outputLimit || !strings.HasSuffix(out, "\n100000\n") {
		t.Errorf("got %v, with %d bytes of output", err, len(out))
	}
}

func TestOnlyMissingToolsAreInstalled(t *testing.T) {
	vm := newTestVM(t, builder, unlockedPolicy)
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
	vm := newTestVM(t, builder, unlockedPolicy)
	vm.standIns(t, wholeToolchain())
	file := vm.User.Home + "/.config/my tool/settings"
	vm.Put(setup.FilesDir+file, "text")
	vm.Must(os.Chown(vm.Path(setup.FilesDir+file), vm.User.UID, vm.User.GID))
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
