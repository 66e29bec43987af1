//go:build linux

package system

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy/setup"
)

// git runs the real git with the guest's settings, and no others.
func (vm *testVM) git(args ...string) (string, error) {
	cmd := exec.Command("git", args...)
	cmd.Dir = vm.Root
	cmd.Env = []string{"GIT_CONFIG_SYSTEM=" + vm.Path("/etc/gitconfig"), "PATH=" + vm.Path(filepath.Dir(noPushHelper)) + ":" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	return strings.TrimSuffix(string(out), "\n"), err
}

func TestGitIdentityStaysText(t *testing.T) {
	for _, name := range []string{"AI Agent", `Zoë "Z" O'Neil \ #1; $(id)`, "a\n[core]\npager = b", "a\n# END limabean\nb"} {
		vm := newTestVM(t, builder, unlockedPolicy)
		vm.Must(vm.root.configureUser(t.Context(), vm.User, setup.Setup{GitName: name, GitEmail: "a@example.com"}))
		if got, err := vm.git("config", "--list"); err != nil || got != "user.name="+name+"\nuser.email=a@example.com" {
			t.Errorf("for %q, git has %q (%v)", name, got, err)
		}
	}
}

func TestNoPushRefusesOnlyPushes(t *testing.T) {
	vm := newTestVM(t, builder, unlockedPolicy)
	vm.Must(vm.root.configureUser(t.Context(), vm.User, setup.Setup{GitName: "A", GitEmail: "a@example.com", NoPush: true}))
	for _, command := range []string{"init --bare far", "clone far near", "-C near commit --allow-empty -m one", "-C near fetch"} {
		if out, err := vm.git(strings.Fields(command)...); err != nil {
			t.Fatalf("git %s: %v: %s", command, err, out)
		}
	}
	for _, remote := range []string{"origin", "../far", "file://" + vm.Path("/far")} {
		if out, err := vm.git("-C", "near", "push", remote, "HEAD"); err == nil || !strings.Contains(out, "git push is turned off") {
			t.Errorf("push to %s: %v: %s", remote, err, out)
		}
	}
	if refs, err := vm.git("-C", "far", "for-each-ref"); refs != "" || err != nil {
		t.Errorf("the remote has %q (%v)", refs, err)
	}
	if rules := vm.User.Home + "/.codex/rules/limabean.rules"; vm.Text(rules) != embedded("codex.rules") || vm.owner(rules) != vm.User.UID {
		t.Errorf("Codex's rules are %q, with owner %d", vm.Text(rules), vm.owner(rules))
	}
}

func TestRootDoesNotWriteThroughTheUsersSymlinks(t *testing.T) {
	vm := newTestVM(t, builder, unlockedPolicy)
	vm.Put("/etc/precious", "root's")
	vm.Must(os.Symlink(vm.Path("/etc/precious"), vm.Path(vm.User.Home+"/.npmrc")))
	vm.Must(os.Symlink(vm.Path("/etc"), vm.Path(vm.User.Home+"/.codex")))
	if vm.root.configureNpm(t.Context(), vm.User) == nil || vm.root.configureUser(t.Context(), vm.User, setup.Setup{NoPush: true}) == nil {
		t.Error("a write into /etc succeeded")
	}
	if vm.Text("/etc/precious") != "root's" || vm.Exists("/etc/rules") {
		t.Error("/etc was changed")
	}
}
