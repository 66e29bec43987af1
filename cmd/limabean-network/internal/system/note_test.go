//go:build linux

package system

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheNoteNeverReplacesAPersonsFile(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	codex, gemini := vm.User.Home+"/.codex/AGENTS.md", vm.User.Home+"/.gemini/GEMINI.md"
	vm.boot(t)
	for _, path := range []string{claudeNote, codex, gemini} {
		if !strings.Contains(vm.Text(path), "limabean ask") {
			t.Errorf("%s is %q", path, vm.Text(path))
		}
	}
	// An earlier release's note is replaced only where nobody has changed it.
	for path, text := range map[string]string{noteFile: "old\n", codex: "old\n", gemini: "old\nmine\n", claudeNote: "ours\n"} {
		vm.Must(os.WriteFile(vm.Path(path), []byte(text), 0o644))
	}
	vm.boot(t)
	if vm.Text(codex) != embedded("sandbox.md") || vm.owner(codex) != vm.User.UID || vm.Text(gemini) != "old\nmine\n" || vm.Text(claudeNote) != "ours\n" {
		t.Errorf("the files are %q, %q and %q", vm.Text(codex), vm.Text(gemini), vm.Text(claudeNote))
	}
}

func TestOnlyAnInteractiveLoginPrintsTheLine(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	vm.boot(t)
	for flags, lines := range map[string]int{"-c": 0, "-ic": 1} {
		cmd := exec.Command("bash", "--norc", flags, `. "$0"`, vm.Path(loginFile))
		cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true} // It must not take the test's terminal.
		if out, err := cmd.Output(); err != nil || strings.Count(string(out), "\n") != lines {
			t.Errorf("bash %s printed %q (%v)", flags, out, err)
		}
	}
}

// The real sudo runs in namespaces where the guest's files stand in for the system's.
func TestLockedSudoSaysWhyWithoutAskingForAPassword(t *testing.T) {
	if _, err := os.Stat("/usr/bin/sudo"); err != nil {
		t.Skip("needs sudo to be installed")
	}
	vm := newTestVM(t, adoptedVM, lockedPolicy)
	vm.Put("/usr/bin/sudo", "")
	vm.Put("/etc/shadow", "root:*:1::::::\nagent:*:1::::::\n")
	vm.Put("/etc/sudoers", "Defaults !fqdn, !syslog, !pam_session\nagent ALL=(ALL) NOPASSWD:ALL\n")
	sudo := func() (string, error) {
		const script = `set -e
for path in /etc/passwd /etc/group /etc/shadow /etc/sudoers /usr/local/bin /var/lib; do mount --bind "$0$path" "$path"; done
mount -t tmpfs tmpfs /run
exec setpriv --reuid=4321 --regid=4321 --clear-groups /usr/local/bin/sudo id -u`
		cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "--net", "sh", "-c", script, vm.Root)
		cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	vm.boot(t)
	if out, err := sudo(); err == nil || !strings.Contains(out, "is not allowed to execute") || !strings.Contains(out, "this VM is locked") || strings.Contains(out, "password is required") {
		t.Errorf("locked, sudo said %q (%v)", out, err)
	}
	vm.Put(policyFile, unlockedPolicy)
	vm.Must(vm.root.audit(t.Context()))
	if out, err := sudo(); err != nil || !strings.HasSuffix(out, "0\n") {
		t.Errorf("unlocked, sudo said %q (%v)", out, err)
	}
}

func TestRootTreatsAFIFOOrAHugeFileAsDamaged(t *testing.T) {
	for _, path := range []string{stateFile, setupFile} {
		vm := newTestVM(t, adoptedVM, lockedPolicy)
		vm.Put(path, adoptedVM)
		vm.Must(os.Truncate(vm.Path(path), 400<<20))
		if err := vm.root.tryBoot(t.Context(), vm.User.Name); err == nil || !strings.Contains(err.Error(), "limit") {
			t.Errorf("a huge %s gave %v", path, err)
		}
		vm.Must(os.Remove(vm.Path(path)))
		vm.Must(unix.Mkfifo(vm.Path(path), 0o644))
		if err := vm.root.tryBoot(t.Context(), vm.User.Name); err == nil || !strings.Contains(err.Error(), "not a regular file") {
			t.Errorf("a FIFO for %s gave %v", path, err)
		}
	}
}
