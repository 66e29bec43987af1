package hostctl

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/hostctl/doctor"
	"github.com/limabean/limabean/hostctl/spec"
)

// rendered renders the findings that passed, or those that didn't.
func rendered(found []doctor.Result, ok bool) string {
	var b strings.Builder
	for _, f := range found {
		if f.OK == ok {
			fmt.Fprintf(&b, "%s: %s\n%s", f.Name, f.Detail, f.Fix)
		}
	}
	return b.String()
}

func TestDoctorGivesAFixForEachFault(t *testing.T) {
	c := newComputer(t)
	wantText(t, rendered(doctor.Computer(t.Context(), c.Manager), true), "Lima: 2.2.0", "guest binary: "+c.path("libexec"))

	t.Setenv("PATH", c.mkdir("empty"))
	c.remove("libexec")
	faults := rendered(doctor.Computer(t.Context(), c.Manager), false)
	wantText(t, faults, "brew install lima", "release tarball", "openssh-client", "make install")
	if runtime.GOOS == "linux" {
		wantText(t, faults, "brew install qemu", "apt install qemu-system-", "dnf install qemu-img qemu-kvm")
	}
}

func TestSELinuxAdvice(t *testing.T) {
	c := newComputer(t)
	c.write("selinux", "0")
	c.up("a", spec.Flags{})
	wantEqual(t, "notes", c.said(), "")

	c.write("selinux", "1")
	t.Chdir(c.mkdir("app"))
	c.up("b", mounting(".:w", c.mkdir("it's c++")))
	want := []string{
		"semanage fcontext -a -t svirt_home_t '" + c.path("app") + "(/.*)?'\n",
		"restorecon -Rv " + c.path("app") + "\n",
		"restorecon -Rv " + c.path(".config/limabean/network/b") + "\n",
		`/it'\''s\x20c\+\+(/.*)?'`,
	}
	wantText(t, c.said(), want...)
	wantText(t, rendered(doctor.Computer(t.Context(), c.Manager), true), want...)
}

func TestDoctorVM(t *testing.T) {
	c := newComputer(t)
	v := c.up("a", lockedTo("go"))
	audit := func(ok bool) string {
		found, err := doctor.VM(t.Context(), c.Manager, "a")
		must(t, err)
		return rendered(found, ok)
	}
	wantEqual(t, "faults", audit(false), "")
	wantText(t, audit(true), "policy: ", "firewall: ", "unlisted name: refused", "lock: held", "lock: sudo")

	c.write(".lima/_fake/lock", "sudo works")
	wantText(t, audit(false), "lock: the lock has failed", "lock: sudo: sudo works")

	// A guest whose status is frozen counts no refusal and makes no new audit.
	f, err := c.Policy(v.Name)
	must(t, err)
	c.Waits.Policy = 50 * time.Millisecond
	c.write(".lima/a/guest/status", `{"mode":"allowlist","lock":"held","table":"flushed","rules":2,"digest":"`+f.Digest()+`"}`)
	wantText(t, audit(false), "not intact: flushed", "didn't refuse", "no longer audits")

	c.write(".config/limabean/network/a/network.conf", "offline\n")
	wantText(t, audit(false), "not the host's")

	c.remove(".lima/a/sock")
	wantText(t, audit(false), "service: ", "limabean stop a && limabean up a")
}

func TestDoctorSaysThatLimaRefusesRoot(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/_fake/fail---version", "limactl: must not run as the root user")
	faults := rendered(doctor.Computer(t.Context(), c.Manager), false)
	wantText(t, faults, "Lima refuses to run as root", "as an ordinary user")
	wantEqual(t, "advises installing Lima", strings.Contains(faults, "install Lima"), false)
}
