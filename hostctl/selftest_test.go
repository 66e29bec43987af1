package hostctl

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/limabean/limabean/hostctl/doctor"
	"github.com/limabean/limabean/hostctl/store"
)

func TestSelftestMakesNoVMOnAFaultyComputer(t *testing.T) {
	c := newComputer(t)
	c.remove("libexec")
	wantText(t, rendered(doctor.Selftest(t.Context(), c.Manager, false), false), "guest binary")
	wantEqual(t, "creations", c.calls("create"), 0)
}

func TestSelftestRemovesVMsThatFailToStart(t *testing.T) {
	c := newComputer(t)
	for _, path := range []string{c.path("bin/qemu-img"), store.GatewayPlace()} {
		must(t, os.WriteFile(path, []byte("#!/bin/sh\nexit 1\n"), 0o755))
		t.Cleanup(func() { os.Remove(path) })
	}
	t.Setenv("QEMU_SYSTEM_X86_64", "qemu")
	t.Setenv("QEMU_SYSTEM_AARCH64", "qemu")
	t.Setenv("TMPDIR", c.mkdir("tmp"))
	c.write(".lima/_fake/fail-start", "no hypervisor")
	found := doctor.Selftest(t.Context(), c.Manager, false)
	wantText(t, rendered(found, false), "locked VM: start", "no hypervisor", "gateway VM: start")
	wantText(t, rendered(found, true), "limabean: dev on ", "locked VM: removed", "gateway VM: removed")
	for _, pattern := range []string{"tmp/*", ".lima/selftest-*", ".config/limabean/network/*"} {
		if left, _ := filepath.Glob(c.path(pattern)); left != nil {
			t.Errorf("it left %v", left)
		}
	}
}
