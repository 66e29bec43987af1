package hostctl

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

func (c *computer) rebuildError(name string, keepDisk bool) error {
	_, err := c.Rebuild(c.t.Context(), name, vm.RebuildOptions{KeepDisk: keepDisk})
	return err
}

func TestRebuildUsesTheStoredDefinition(t *testing.T) {
	c := newComputer(t)
	o := lockedTo("ruby")
	o.Template, o.Mounts = c.write("t.yaml", "provision: [{script: make tools}]\n"), []string{c.mkdir("app") + ":w"}
	c.up("a", o)
	yaml := c.read(".lima/a/lima.yaml")
	c.remove("t.yaml")
	c.write(".lima/a/home/work", "kept")

	_, err := c.Rebuild(t.Context(), "a", vm.RebuildOptions{Confirm: func() error { return errors.New("declined") }})
	wantError(t, err, nil, "declined")
	wantEqual(t, "status", c.find("a").Status, "running")

	must(t, c.rebuildError("a", true))
	wantEqual(t, "work", c.read(".lima/a/home/work"), "kept")
	wantEqual(t, "YAML after --keep-disk", c.read(".lima/a/lima.yaml"), yaml)

	must(t, c.rebuildError("a", false))
	wantEqual(t, "work", c.read(".lima/a/home/work"), "")
	wantEqual(t, "YAML", c.read(".lima/a/lima.yaml"), yaml)
	wantEqual(t, "network", c.find("a").Network, "ruby, locked")
}

func TestRebuildErasesNothingItCannotReplace(t *testing.T) {
	c := newComputer(t)
	c.up("a", allowing("ruby"))
	c.write(".config/limabean/network/a/network.conf", "alow go\n")
	wantError(t, c.rebuildError("a", false), nil, "line 1")
	c.write(".config/limabean/network/a/network.conf", "allow ruby\n")
	c.write(".config/limabean/vms/a.json", `{"version": 3}`)
	wantError(t, c.rebuildError("a", false), nil, "newer limabean")
	wantEqual(t, "deletions", c.calls("delete"), 0)
}

func TestUpFinishesAnInterruptedRebuild(t *testing.T) {
	c := newComputer(t)
	o := lockedTo("ruby")
	o.CPUs = 3
	c.up("a", o)
	c.write(".lima/_fake/fail-create", "offline")
	wantError(t, c.rebuildError("a", false), nil, "offline")
	wantUnfinished(t, c, "a")
	c.remove(".lima/_fake/fail-create")
	v := c.up("a", spec.Flags{})
	wantEqual(t, "CPUs", v.CPUs, 3)
	wantEqual(t, "network", v.Network, "ruby, locked")
}

func legacyYAML(policyDir string) string {
	return `
mounts: [{location: "` + policyDir + `", mountPoint: /mnt/host/limabean}]
provision:
- {mode: system, script: apt-get install -y jq}
- {mode: system, script: /usr/local/sbin/limabean-network apply}
probes: [{script: test -x /usr/local/sbin/limabean-network}]
`
}

func TestAdoptingALegacyVM(t *testing.T) {
	c := newComputer(t)
	const conf = "# mine\nlocked\nallow github.com\n"
	c.write(".config/limabean/network/old/network.conf", conf)
	c.write(".lima/old/lima.yaml", legacyYAML(c.path(".config/limabean/network/old")))
	c.write(".lima/old/running", "")

	vms, err := c.List(t.Context())
	must(t, err)
	wantEqual(t, "status", vms[0].Status, "legacy")
	wantError(t, c.upError("old", spec.Flags{}), ui.ErrConflict, "rebuild old --keep-disk")
	wantError(t, c.rebuildError("old", false), ui.ErrConflict, "rebuild old --keep-disk")

	must(t, c.rebuildError("old", true))
	wantEqual(t, "policy", c.read(".config/limabean/network/old/network.conf"), conf)
	wantEqual(t, "network", c.find("old").Network, "1 domain, locked")
	wantEqual(t, "deletions", c.calls("delete"), 0)
	wantText(t, c.read(".config/limabean/network/old/setup.json"), `"provision":false`)
	wantText(t, c.said(), "no longer run at each boot")
	if yaml := c.read(".lima/old/lima.yaml"); strings.Contains(yaml, "/usr/local/sbin") {
		t.Errorf("the old step is still there:\n%s", yaml)
	}

	must(t, c.rebuildError("old", false))
	wantText(t, c.read(".lima/old/disk"), "content: apt-get install -y jq")
	wantText(t, c.read(".lima/old/lima.yaml"), "content: apt-get install -y jq")
}

func TestAdoptionNeverOpensALimitedVM(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/old/lima.yaml", legacyYAML(c.mkdir("elsewhere")))
	wantError(t, c.rebuildError("old", true), nil, "elsewhere/network.conf")
	wantEqual(t, "starts", c.calls("start"), 0)

	c.write("elsewhere/network.conf", "allow github.com\n")
	must(t, c.rebuildError("old", true))
	wantEqual(t, "network", c.find("old").Network, "1 domain")
}

func TestAdoptingAPlainVM(t *testing.T) {
	c := newComputer(t)
	const writable = "mounts: [{location: '~', writable: true}]\n"
	c.write(".lima/dev/lima.yaml", writable)
	wantError(t, c.rebuildError("dev", true), nil, "can't be mounted writable", "limactl edit dev")
	wantEqual(t, "YAML", c.read(".lima/dev/lima.yaml"), writable)
	wantEqual(t, "stored VMs", len(c.Store.Names()), 0)

	c.write(".lima/dev/lima.yaml", "cpus: 3\nmounts: [{location: '~'}]\n")
	must(t, c.rebuildError("dev", true))
	v := c.find("dev")
	wantEqual(t, "network", v.Network, "open")
	wantEqual(t, "CPUs", v.CPUs, 3)
	wantText(t, c.said(), c.home+" is mounted read-only", "holds Lima's home")
	wantError(t, c.rebuildError("none", true), ui.ErrNotFound)
}

func TestRebuildNamesWorkThatCameAfterTheQuestion(t *testing.T) {
	c := newComputer(t)
	must(t, exec.Command("git", "init", "-q", c.mkdir("app")).Run())
	c.up("a", spec.Flags{Clone: c.path("app")})
	asked := 0
	_, err := c.Rebuild(t.Context(), "a", vm.RebuildOptions{Confirm: func() error {
		if asked++; asked > 1 {
			return ui.ErrDeclined
		}
		c.write(".lima/a/home/app/late.txt", "work")
		return nil
	}})
	wantError(t, err, nil, "nothing was changed")
	wantText(t, c.said(), "late.txt")
	wantEqual(t, "work", c.read(".lima/a/home/app/late.txt"), "work")
}
