package hostctl

import (
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

func mounting(args ...string) spec.Flags { return spec.Flags{Mounts: args} }

func TestWritableMountsThatExposeTheSandboxAreRefused(t *testing.T) {
	const config, limaHome, binary = "limabean's configuration", "Lima's home", "guest binary"
	for _, tc := range []struct {
		name, want string
		dir        func(c *computer) string
	}{
		{"a parent of the home", config, func(c *computer) string { return filepath.Dir(c.home) }},
		{"the home", config, func(c *computer) string { return c.home }},
		{"a tilde", config, func(*computer) string { return "~" }},
		{"the current folder", config, func(c *computer) string { c.t.Chdir(c.home); return "." }},
		{"a parent of a configuration yet to be made", config, func(c *computer) string { return c.mkdir(".config") }},
		{"the configuration", config, func(c *computer) string { return c.mkdir(".config/limabean") + "//" }},
		{"another VM's policy", config, func(c *computer) string { return c.mkdir(".config/limabean/network/b") }},
		{"dots", config, func(c *computer) string { return c.mkdir("app") + "/../." }},
		{"a link", config, func(c *computer) string { return c.link("app/x", c.mkdir(".config")) }},
		{"dots after a link", config, func(c *computer) string { return c.link("app/sub/x", c.mkdir(".config/git")) + "/.." }},
		{"where the configuration is linked to", config, func(c *computer) string {
			c.link(".config", c.mkdir("dotfiles/config"))
			return c.path("dotfiles")
		}},
		{"a link on the way to it", config, func(c *computer) string {
			c.link(".config", c.link("app/hop", c.mkdir("real")))
			return c.path("app")
		}},
		{"where one policy is linked to", config, func(c *computer) string {
			c.link(".config/limabean/network/b/network.conf", c.write("app/policy", "open\n"))
			return c.path("app")
		}},
		{"part of Lima's home", limaHome, func(c *computer) string { return c.mkdir(".lima/_config") }},
		{"LIMA_HOME", limaHome, func(c *computer) string { c.t.Setenv("LIMA_HOME", c.path("app/vms")); return c.mkdir("app") }},
		{"where Lima's override would be", limaHome, func(c *computer) string {
			c.link(".lima/_config/override.yaml", c.path("app/override.yaml"))
			return c.mkdir("app")
		}},
		{"the guest binary", binary, func(c *computer) string { return c.path("libexec") }},
		{"a hard link to it", binary, func(c *computer) string {
			must(c.t, os.Link(c.path("libexec/limabean-network"), filepath.Join(c.mkdir("app/deep"), "x")))
			return c.path("app")
		}},
		{"the program", "the limabean program", func(c *computer) string {
			self, err := os.Executable()
			must(c.t, err)
			return filepath.Dir(self)
		}},
		{"limactl", "the limactl program", func(c *computer) string { return c.path("bin") }},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := newComputer(t)
			wantError(t, c.upError("a", mounting(tc.dir(c)+":w")), ui.ErrUsage, "can't be mounted writable", tc.want)
			wantEqual(t, "creations", c.calls("create"), 0)
		})
	}
}

// Where the file system ignores case this is the configuration, and elsewhere another folder.
func TestMountInOtherLetterCase(t *testing.T) {
	c := newComputer(t)
	c.mkdir(".config/limabean")
	if _, err := os.Stat(c.path(".CONFIG")); err == nil {
		wantError(t, c.upError("a", mounting(c.path(".CONFIG")+":w")), ui.ErrUsage, "limabean's configuration")
	} else {
		c.up("a", mounting(c.mkdir(".CONFIG")+":w"))
	}
}

func TestHarmlessMounts(t *testing.T) {
	c := newComputer(t)
	c.link("my app/config", c.mkdir(".config/limabean")) // the guest would follow it on its own disk
	v := c.up("a", mounting(c.path("my app")+":w", c.mkdir(".config/limabean2")+":w", c.path("libexec"), c.mkdir("{{.Home}} #1")))
	for i, want := range []vm.Mount{
		{Location: c.path("my app"), MountPoint: c.path("my app"), Writable: true},
		{Location: c.path(".config/limabean2"), MountPoint: c.path(".config/limabean2"), Writable: true},
		{Location: c.path("libexec"), MountPoint: c.path("libexec"), Writable: false},
		{Location: c.path("{{.Home}} #1"), MountPoint: c.path("__.Home___1"), Writable: false},
	} {
		wantEqual(t, "mount", v.Mounts[i], want)
	}
	wantEqual(t, "notes", len(c.notes), 1)
}

func TestMountsAreCheckedAtEveryStart(t *testing.T) {
	c := newComputer(t)
	c.up("a", mounting(c.mkdir("app")+":w", c.mkdir("app/docs")))
	must(t, c.Stop(t.Context(), "a"))

	override := c.write(".lima/_config/override.yaml", "mounts: [{location: '~', writable: true}]\n")
	wantError(t, c.upError("a", spec.Flags{}), ui.ErrUsage, "can't be mounted writable", override)
	c.write(".lima/_config/override.yaml", "mounts: [{location: '~/notes'}]\n")

	c.remove("app/docs")
	c.link("app/docs", c.mkdir(".ssh"))
	wantError(t, c.upError("a", spec.Flags{}), nil, "has become a link to "+c.path(".ssh"))
	wantText(t, c.said(), c.path("notes")+" is mounted read-only")
	wantEqual(t, "starts", c.calls("start"), 1)
}

func TestResolveAgreesWithTheKernel(t *testing.T) {
	c := newComputer(t)
	c.mkdir("a/b/c")
	c.link("a/up", "..")
	c.link("a/b/abs", c.path("a"))
	c.link("c", "a/b/c")
	c.link("loop", "loop")
	rapid.Check(t, func(t *rapid.T) {
		path := c.home
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			next := path + "/" + rapid.SampledFrom([]string{"a", "b", "c", "up", "abs", "loop", "..", ".", ""}).Draw(t, "step")
			got, _ := hostpath.Resolve(next)
			if _, err := os.Stat(next); err != nil {
				continue
			}
			if want, _ := filepath.EvalSymlinks(next); got != want {
				t.Fatalf("resolve(%q) = %q, want %q", next, got, want)
			}
			path = next
		}
	})
}
