//go:build vm && linux

package vm

import "testing"

// TestSelftest runs what the first person on another kind of computer is asked to run.
func TestSelftest(t *testing.T) {
	c := newComputer(t)
	c.shareBase(t)
	r := c.try(t, "limabean doctor --selftest")
	t.Log(r.Stdout)
	r.exits(0).omits("FAIL").says("locked VM: lock: mount options", "locked VM: sudo", "locked VM: setuid file", "gateway VM: other port, as root")
	for _, kind := range []string{"locked", "gateway"} {
		for _, check := range []string{"unlisted name", "allowed port", "other port", "policy file", "mount", "rule added and removed", "removed"} {
			r.says("ok    " + kind + " VM: " + check + ":")
		}
	}
	c.run(t, "limactl list -q; find .lima/_networks .config/limabean/network .config/limabean/gateways -mindepth 1 -maxdepth 1 || true").omits("selftest", "lb")
}
