package hostctl

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

// builds counts the builders that were started.
func (c *computer) builds() int {
	return strings.Count("\n"+c.read(".lima/_fake/builder-calls"), "\nstart ")
}

func (c *computer) bases() (all []*store.Base) {
	bases, err := c.Bases()
	must(c.t, err)
	for _, id := range bases.IDs() {
		if b := bases.Load(id); b != nil {
			all = append(all, b)
		}
	}
	return all
}

// age makes every base older.
func (c *computer) age(days int) {
	for _, b := range c.bases() {
		file := ".lima/_bases/" + b.ID + "/base.json"
		built := `"built": "` + time.Now().AddDate(0, 0, -days).Format(time.RFC3339) + `"`
		c.write(file, regexp.MustCompile(`"built": "[^"]*"`).ReplaceAllString(c.read(file), built))
	}
}

func (c *computer) wantNoBuilder() {
	c.t.Helper()
	left, _ := filepath.Glob(c.path(".lima/_build/limabean-base-*"))
	if left = append(left, c.Store.Builders().Names()...); len(left) > 0 {
		c.t.Errorf("a builder is left: %q", left)
	}
}

func TestOneBaseServesVMsThatDifferOnlyInWhatIsTheirs(t *testing.T) {
	c := newComputer(t)
	c.up("a", spec.Flags{})
	o := lockedTo("ruby")
	o.CPUs, o.Mounts, o.Env, o.GitIdentity = 3, []string{c.mkdir("app") + ":w"}, []string{"A=b"}, "A <a@b.example>"
	c.up("b", o)
	must(t, c.rebuildError("b", false))
	wantEqual(t, "builds", c.builds(), 1)
	wantEqual(t, "the disk of b", c.read(".lima/b/disk"), c.read(".lima/a/disk"))
	c.wantNoBuilder()

	for i, add := range []spec.Spec{
		{Packages: []string{"jq"}},
		{Installers: map[string]string{"tool": "one"}},
		{Installers: map[string]string{"tool": "two"}},
		{Disk: 20 << 30},
		{TemplateFile: c.write("t.yaml", "provision: [{script: make}]\n")},
	} {
		_, err := c.Create(t.Context(), string(rune('c'+i)), spec.Patch{Add: add})
		must(t, err)
		wantEqual(t, "builds", c.builds(), 2+i)
	}
	wantEqual(t, "bases, of which one replaced another", len(c.bases()), 5)
	def, err := c.find("e").Definition()
	must(t, err)
	wantEqual(t, "tools", strings.Join(def.Tools, " "), "tool")
}

func TestABuilderHasNothingOfThePersons(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/_config/override.yaml", "mounts: [{location: "+c.mkdir("personal-override")+"}]\nprovision: [{script: use-mirror}]\n")
	o := allowing("ruby")
	o.Mounts, o.Env, o.GitIdentity, o.Ports = []string{c.mkdir("personal-flag")}, []string{"A=personal"}, "Personal <personal@b.example>", []string{"38083"}
	o.Template = c.write("t.yaml", "mounts: [{location: "+c.mkdir("personal-template")+"}]\nssh: {forwardAgent: true}\n"+
		"copyToHost: [{guest: /a, host: /personal}]\nadditionalDisks: [personal]\nprovision: [{script: make-tools}, {mode: ansible, playbook: personal.yml}]\n")
	c.up("a", o)
	given := c.read(".lima/a/disk")
	wantText(t, given, "content: use-mirror", "content: make-tools", "forwardAgent: false")
	if found := regexp.MustCompile(`(?i).*(personal|38083).*`).FindAllString(given, -1); found != nil {
		t.Errorf("the builder was given %q", found)
	}
}

func TestTwoCommandsBuildOneBase(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/_fake/boot.json", `{"state":"running","step":"toolchain"}`)
	m := *c.Manager
	m.OnProgress = func(step string) {
		if strings.HasPrefix(step, "Waiting for another") {
			os.Remove(c.path(".lima/_fake/boot.json"))
		}
	}
	var wg sync.WaitGroup
	for _, name := range []string{"a", "b"} {
		wg.Go(func() {
			if _, err := up(t.Context(), &m, name, spec.Flags{}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	wantEqual(t, "builds", c.builds(), 1)
}

func TestAFailedBuildLeavesNothing(t *testing.T) {
	for _, tc := range []struct{ knob, text, want string }{
		{"boot.json", `{"state":"failed","step":"system script 1","error":"exit status 100","output":"E: \u001b[2Jno such file"}`,
			"system script 1 failed: exit status 100\nE: [2Jno such file\nnothing was changed; correct that, and run the same command again\na template's scripts see no mount"},
		{"builder-boot.json", "", "this computer's disk is full"},
		{"builder-fail-create", "failed to download", "failed to download"},
		{"builder-fail-start", "no space left on device", "no space left on device"},
		{"builder-fail-stop", "no reply", "no reply"},
		{"builder-disk", "QFI\xfb", "another kind of image"},
	} {
		c := newComputer(t)
		c.Waits.Service = 50 * time.Millisecond
		c.write(".lima/_fake/"+tc.knob, tc.text+" {}")
		wantError(t, c.upError("a", mounting(c.mkdir("app"))), nil, tc.want)
		wantEqual(t, "bases and VMs", len(c.bases())+len(c.Store.Names()), 0)
		c.wantNoBuilder()
	}
}

func TestABuilderThatDoesNotStartSaysWhy(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/_fake/builder-fail-start", "exiting")
	c.write(".lima/_fake/builder-host-agent.log", `{"level":"fatal","msg":"usernet unable to resolve IP","time":"2027-01-02T14:25:08Z"}`)
	wantError(t, c.upError("a", spec.Flags{}), nil, "exiting", "- usernet unable to resolve IP")
}

func TestAnInterruptedBuildLeavesNothing(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/_fake/boot.json", `{"state":"running","step":"toolchain"}`)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c.OnProgress = func(step string) {
		if step == "Building a base disk, once: toolchain" {
			cancel()
		}
	}
	if _, err := up(ctx, c.Manager, "a", spec.Flags{}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancellation", err)
	}
	wantEqual(t, "bases and VMs", len(c.bases())+len(c.Store.Names()), 0)
	c.wantNoBuilder()
}

func TestAKilledBuildIsClearedAway(t *testing.T) {
	c := newComputer(t)
	t.Chdir(c.mkdir("app"))
	c.write("app/.limabean.yaml", "network: {locked: true}\n")
	prune := func() {
		_, err := c.Prune(t.Context(), func(string) bool { return true })
		must(t, err)
	}
	for n := 1; c.step("up", "builder-kill", "call", n); n++ {
		if n%2 == 0 {
			prune()
			c.wantNoBuilder()
		}
		must(t, upProject(t.Context(), c.Manager))
		wantText(t, c.read(".lima/app/disk"), `"provision":true`)
		c.wantNoBuilder()
		must(t, c.Remove(t.Context(), "app", nil))
		prune()
	}
	wantEqual(t, "faults were tried", c.builds() > 4, true)
}

func TestARebuildKeepsTheOldDiskUntilThereIsABase(t *testing.T) {
	c := newComputer(t)
	c.up("a", spec.Flags{})
	c.write(".lima/a/home/work", "kept")
	c.write(".lima/_fake/builder-fail-start", "a fault")
	_, err := c.Rebuild(t.Context(), "a", vm.RebuildOptions{Template: c.write("t.yaml", "provision: [{script: make}]\n")})
	wantError(t, err, nil, "a fault")
	wantEqual(t, "work", c.read(".lima/a/home/work"), "kept")
	wantEqual(t, "status", c.find("a").Status, vm.Running)
}

func TestABaseIsRenewed(t *testing.T) {
	c := newComputer(t)
	c.up("a", spec.Flags{})
	rebuild := func(fresh bool, builds int) {
		t.Helper()
		_, err := c.Rebuild(t.Context(), "a", vm.RebuildOptions{Fresh: fresh})
		must(t, err)
		wantEqual(t, "builds", c.builds(), builds)
		wantEqual(t, "bases", len(c.bases()), 1)
	}
	c.age(13)
	rebuild(false, 1)
	c.age(15)
	rebuild(false, 2)
	rebuild(false, 2)
	rebuild(true, 3)
	c.Version = "next"
	rebuild(false, 4)

	c.age(15)
	c.write(".lima/_fake/builder-fail-start", "no network")
	rebuild(false, 5)
	wantText(t, c.said(), "starts from the base disk of", "no network")
	wantText(t, c.read(".lima/a/disk"), `"provision":true`)
}

func TestAnImageForEveryVMIsRefused(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/_config/override.yaml", "images: [{location: /image}]\n")
	wantError(t, c.upError("a", spec.Flags{}), nil, "gives every VM an image", "--template")
	wantError(t, c.upError("limabean-base-a", spec.Flags{}), ui.ErrUsage, "build base disks")
}

func TestAProjectsTemplateOpensNoProxy(t *testing.T) {
	c := newComputer(t)
	o := allowing("ruby")
	for i, file := range []string{"t.yaml", ".config/limabean/projects/app/lima.yaml"} {
		o.Template = c.write(file, "env: {https_proxy: 'http://10.0.0.5:2"+strconv.Itoa(i)+"'}\n")
		name := c.up("vm"+strconv.Itoa(i), o).Name
		wantEqual(t, "for "+file+", all of 10.0.0.0/8 is shut", strings.Contains(c.read(".lima/"+name+"/disk"), "deny 10.0.0.0/8\n"), i == 1)
	}
}

type zone map[string]string

func (z zone) LookupNetIP(_ context.Context, _, name string) ([]netip.Addr, error) {
	addr, err := netip.ParseAddr(z[name])
	return []netip.Addr{addr}, err
}

func TestABuilderReachesPublicAddressesAndWhatItsVMMay(t *testing.T) {
	c := newComputer(t)
	c.Resolver = zone{"mirror.example.": "10.1.2.3", "cdn.example.": "10.1.2.4", "proxy.example.": "10.9.9.9"}
	t.Setenv("HTTPS_PROXY", "http://me:made-up@proxy.example:3128")
	t.Setenv("HTTP_PROXY", "localhost:3129")
	o := spec.Flags{Template: c.write("t.yaml", "provision: [{script: make}]\n")}
	o.File = c.write("policy.conf", "locked\nallow mirror.example:443\nallow mirror.example:8000-8010\nallow cdn.example public\nallow 172.16.4.0/24\ndeny 172.16.4.9\n")
	c.up("a", o)
	given := c.read(".lima/a/disk")
	wantText(t, given, `"https_proxy":"http://me:made-up@proxy.example:3128"`, `"HTTP_PROXY":"http://192.168.5.2:3129"`)
	f, err := policy.Parse([]byte(strings.Join(regexp.MustCompile(`(?m)^(learn|locked|allow|deny)\b.*$`).FindAllString(given, -1), "\n")))
	must(t, err)
	wantEqual(t, "locked", f.Locked(), false)
	for addr, want := range map[string]bool{
		"198.51.100.7:22": true, "10.1.2.3:443": true, "10.1.2.3:8010": true, "172.16.4.8:22": true, "10.9.9.9:3128": true, "192.168.5.2:3129": true,
		"10.1.2.3:444": false, "10.1.2.3:8011": false, "10.1.2.2:443": false, "10.1.2.4:443": false, "172.16.4.9:22": false, "172.16.5.1:22": false,
		"10.9.9.9:22": false, "192.168.5.2:22": false, "192.168.1.1:80": false, "169.254.169.254:80": false, "[fd00::1]:80": false,
	} {
		to := netip.MustParseAddrPort(addr)
		wantEqual(t, addr, spec.Compile(f).Decide(policy.Flow{Addr: to.Addr(), Port: to.Port()}).Allowed, want)
	}
}
