//go:build linux

package lock

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// TestRealRemount runs the lock's command on a tmpfs in a mount namespace, and
// shows the lock the kernel's account of it as if it were a host mount.
func TestRealRemount(t *testing.T) {
	for _, options := range []string{"rw", "ro,noexec", "rw,nosuid"} {
		g, l := booted(t)
		g.Put("/my app/file", "")
		mountThen := func(command ...string) {
			const script = `mount -t tmpfs -o "$2" tag "$1"; shift 2; "$@"; tail -n 1 /proc/self/mountinfo`
			args := append([]string{"--mount", "sh", "-ec", script, "sh", g.Path("/my app"), options}, command...)
			out, err := exec.CommandContext(t.Context(), "unshare", args...).CombinedOutput()
			if err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			g.Put(mountInfo, strings.Replace(string(out), " - tmpfs ", " - virtiofs ", 1))
		}
		g.Before = func(line string) error {
			if strings.HasPrefix(line, "mount ") {
				mountThen(strings.SplitN(line, " ", 5)...)
			}
			return nil
		}
		mountThen("true")
		if !slices.Contains(faults(l), "mount options") {
			t.Errorf("%s: the audit passes", options)
		}
		g.Must(l.Engage(t.Context()))
		mounts, _ := l.hostMounts()
		for option := range strings.SplitSeq(options+",nosuid,nodev", ",") {
			if len(mounts) != 1 || !slices.Contains(mounts[0].options, option) || faults(l) != nil {
				t.Errorf("%s: want %s, got %v with the faults %v", options, option, mounts, faults(l))
			}
		}
	}
}

func TestLaterMountsAreRestrictedThroughFstab(t *testing.T) {
	g, l := booted(t)
	const text = "LABEL=root\t/\text4\tdefaults\t0\t1\n" +
		"one\t/Users/me/my app\tvirtiofs\trw,nofail,comment=cloudconfig\t0\t0\n" +
		"two\t/work\t9p\tro,comment=cloudconfig\t0\t0\n"
	g.Put(fstab, text)
	for range 2 {
		g.Must(l.Engage(t.Context()))
		if got := g.Text(fstab); got != strings.ReplaceAll(text, "cloudconfig", "cloudconfig,nosuid,nodev") {
			t.Errorf("fstab is %q", got)
		}
	}
}

func TestAuditOfHostMounts(t *testing.T) {
	mount := func(point, options string) string {
		return "40 25 0:35 / " + point + " " + options + " shared:7 - virtiofs tag rw\n"
	}
	for name, test := range map[string]struct{ mounts, fault string }{
		"devices allowed":     {mount("/data", "ro,nosuid"), "mount options"},
		"covered":             {mount("/data", "ro") + mount("/data", "ro,nosuid,nodev"), ""},
		"covering":            {mount("/data", "ro,nosuid,nodev") + mount("/data", "ro"), "mount options"},
		"in a read-only one":  {mount("/work", "ro,nosuid,nodev"), ""},
		"in one root can own": {mount("/work", "rw,nosuid,nodev"), "mounts"},
	} {
		t.Run(name, func(t *testing.T) {
			g, l := booted(t)
			g.FinishLimaBoot("LIMA_CIDATA_MOUNTS_1_MOUNTPOINT=/work/lib")
			g.Put("/work/lib/file", "")
			g.Must(l.Engage(t.Context()))
			g.Put(mountInfo, test.mounts)
			if got := strings.Join(faults(l), ","); got != test.fault {
				t.Errorf("the faults are %q, want %q", got, test.fault)
			}
		})
	}
}
