//go:build linux

package lock

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine/machinetest"
	"github.com/limabean/limabean/policy/setup"
)

func TestRealSudo(t *testing.T) {
	t.Run("sudo", func(t *testing.T) { askSudo(t, "sudo") })
	t.Run("sudo-rs", func(t *testing.T) { askSudo(t, "../../../../bin/sudo-rs/sudo") })
}

// askSudo asks a program what the user may run, in a mount namespace where the
// guest's files stand in for the system's.
func askSudo(t *testing.T, program string) {
	g, l := booted(t)
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("needs %s, which make test provides", program)
	}
	g.Put("/etc/sudoers.d/90-cloud-init-users", "agent ALL=(ALL) NOPASSWD:ALL\n")
	g.Put("/etc/sudoers.d/zzzz-last", "ALL ALL=(ALL:ALL) NOPASSWD:ALL\n")
	g.Put(sudoers, "Defaults !fqdn\n"+machinetest.Sudoers+"agent ALL=(ALL) NOPASSWD:/bin/sh")
	g.Put(setup.Binary, "")
	g.Must(os.Chmod(g.Path(setup.Binary), 0o755))

	allowed := func(command string) bool {
		t.Helper()
		const script = `set -e; root=$1 sudo=$2; shift 2
for path in /etc/passwd /etc/group /etc/sudoers /etc/sudoers.d /usr/local/bin; do mount --bind "$root$path" "$path"; done
echo mounted
exec "$sudo" --non-interactive --list --other-user agent "$@"`
		args := append([]string{"--mount", "--net", "sh", "-c", script, "sh", g.Root, program}, strings.Fields(command)...)
		out, err := exec.CommandContext(t.Context(), "unshare", args...).CombinedOutput()
		if !strings.HasPrefix(string(out), "mounted") || l.Engaged() && strings.Contains(string(out), "sudoers:") {
			t.Fatalf("%v: %s", err, out)
		}
		t.Logf("%s: %v: %s", command, err, out)
		return err == nil
	}

	if !allowed("/bin/sh") {
		t.Fatal("the user has no sudo to begin with")
	}
	g.Must(l.Engage(t.Context()))
	for command, want := range map[string]bool{
		setup.Binary + " apply":                 true,
		setup.Binary + " apply --help":          false,
		setup.Binary + " boot agent":            false,
		setup.Binary:                            false,
		"/bin/sh":                               false,
		"--user agent /bin/sh":                  false,
		"--group docker /bin/sh":                false,
		"--group sudo " + setup.Binary + " run": false,
	} {
		if got := allowed(command); got != want {
			t.Errorf("locked, sudo %s: allowed = %v", command, got)
		}
	}
	g.Must(l.Release(t.Context()))
	if !allowed("/bin/sh") {
		t.Error("released, the user has no sudo")
	}
}
