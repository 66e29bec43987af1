package hostctl

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
)

// plant writes a program that leaves the file "ran" in the home folder.
func (c *computer) plant(rel string) string {
	c.t.Helper()
	path := c.write(rel, "#!/bin/sh\necho \"$0\" >>"+ui.Quote(c.path("ran"))+"\n")
	must(c.t, os.Chmod(path, 0o755))
	return path
}

func TestNoProgramComesFromAWritableMount(t *testing.T) {
	for name, folder := range map[string]func(c *computer) string{
		"an active venv":      func(c *computer) string { return c.path("app/.venv/bin") },
		"a relative folder":   func(c *computer) string { c.t.Chdir(c.path("app")); return ".venv/bin" },
		"an empty entry":      func(c *computer) string { c.t.Chdir(c.path("app/.venv/bin")); return "" },
		"a link to the venv":  func(c *computer) string { return c.link("current", c.path("app/.venv")) + "/bin" },
		"a link to a program": func(c *computer) string { return filepath.Dir(c.link("local/git", c.path("app/.venv/bin/git"))) },
		"a link that the guest made": func(c *computer) string {
			c.plant("elsewhere/git")
			return c.link("app/out", c.path("elsewhere"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newComputer(t)
			c.up("a", mounting(c.mkdir("app")+":w"))
			for _, program := range []string{"limactl", "git", "cat"} {
				c.plant("app/.venv/bin/" + program)
			}
			t.Setenv("PATH", folder(c)+":"+os.Getenv("PATH"))

			must(t, c.Stop(t.Context(), "a"))
			c.up("a", spec.Flags{})
			must(t, lima.HostCommand(t.Context(), "git", "--version").Run())
			must(t, lima.HostCommand(t.Context(), "sh", "-c", "git --version | cat").Run())
			wantEqual(t, "what ran", c.read("ran"), "")
		})
	}
}

func TestMountsFromLimasOwnFilesCountToo(t *testing.T) {
	c := newComputer(t)
	c.up("a", spec.Flags{Template: c.write("t.yaml", `mounts: [{location: "{{.Home}}/one", writable: true}, {location: ~/read-only}]`)})
	c.write(".lima/_config/override.yaml", "mounts: [{location: ~/two, writable: true}]")
	for _, dir := range []string{"read-only", "one", "two"} {
		t.Setenv("PATH", filepath.Dir(c.plant(dir+"/notify-send"))+":"+os.Getenv("PATH"))
	}
	must(t, lima.HostCommand(t.Context(), "notify-send").Run())
	wantEqual(t, "what ran", c.read("ran"), c.path("read-only/notify-send")+"\n")
}

func TestVariablesThatLeadIntoAWritableMountAreDropped(t *testing.T) {
	c := newComputer(t)
	app := c.mkdir("my app")
	c.up("a", mounting(app+":w"))
	c.plant("my app/bin/ssh")
	t.Chdir(app)
	got := lima.HostCommandIn(t.Context(), []string{
		"SSH=bin/ssh -v", "QEMU_SYSTEM_X86_64=" + app + "/qemu", "GIT_SSH_COMMAND=sh ./later.sh", "BASH_ENV=" + c.link("rc", app+"/rc"),
		"NODE_OPTIONS=--require=" + c.link("short", app) + "/x.js", "LIMA_DRIVERS_PATH=" + app, "PYTHONPATH=/usr/lib::" + app + "/src",
		"TZ=Europe/Paris", "TOKEN=made/up+token", "HTTPS_PROXY=http://proxy.example:3128/", "GIT_SSH=/usr/bin/ssh",
	}, "/bin/true").Env
	want := []string{"PYTHONPATH=/usr/lib", "TZ=Europe/Paris", "TOKEN=made/up+token", "HTTPS_PROXY=http://proxy.example:3128/", "GIT_SSH=/usr/bin/ssh"}
	if !slices.Equal(got, want) {
		t.Errorf("the environment is %q, want %q", got, want)
	}
}

func TestAMountMayNotHoldARunningVMsPath(t *testing.T) {
	c := newComputer(t)
	t.Setenv("PATH", c.mkdir("app/.venv/bin")+":"+os.Getenv("PATH"))
	c.up("b", spec.Flags{})
	c.write(".lima/b/ha.pid", "1")
	wantError(t, c.upError("a", mounting(c.path("app")+":w")), ui.ErrConflict, "while b runs", "limabean stop b")

	must(t, c.Stop(t.Context(), "b"))
	c.remove(".lima/b/ha.pid")
	c.up("a", mounting(c.path("app")+":w"))
	wantText(t, c.said(), c.path("app/.venv/bin")+", which is on your PATH")

	// Started again, b no longer searches there.
	c.up("b", spec.Flags{})
	c.write(".lima/b/ha.pid", "1")
	must(t, c.Stop(t.Context(), "a"))
	c.up("a", spec.Flags{})
}

func TestOneVMsMountMayNotHoldWhatAnotherReliesOn(t *testing.T) {
	withSecret := func(source string) spec.Spec {
		return spec.Spec{Gateway: true, Environment: spec.Environment{Secrets: []control.Secret{{Name: "TOKEN", Source: source}}}}
	}
	for _, tc := range []struct {
		name, mount, want string
		owner             func(c *computer) spec.Spec
	}{
		{"a file", "app", "the source of secret TOKEN for owner", func(c *computer) spec.Spec { return withSecret("file:" + c.write("app/token", "made-up")) }},
		{"a script", "app:w", "the command of secret TOKEN uses for owner", func(*computer) spec.Spec { return withSecret("cmd:sh ~/app/token.sh") }},
		{"a program that is a link", "app:w", "the command of secret TOKEN uses for owner", func(c *computer) spec.Spec {
			c.link("bin/vault", c.plant("app/vault"))
			return withSecret("cmd:true && vault read")
		}},
		{"a key", ".config", "certificate authority of owner", func(*computer) spec.Spec { return spec.Spec{Gateway: true} }},
		{"a repository", "app:w", "that owner has a clone of", func(c *computer) spec.Spec { return spec.Spec{Clone: c.path("app")} }},
		{"a worktree's settings", "app:w", "that owner has a clone of", func(c *computer) spec.Spec {
			git := exec.Command("sh", "-ec", "git init -q; git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a; git worktree add -q ../tree")
			git.Dir = c.path("app")
			must(c.t, git.Run())
			return spec.Spec{Clone: c.path("tree")}
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := newComputer(t)
			c.mkdir("app")
			c.mkdir(".config")
			owner := lima.Sandbox{Name: "owner", Store: c.Store, Spec: tc.owner(c)}
			c.up("a", mounting(c.path(tc.mount)))
			policyMount := spec.Mount{Location: c.Store.SharedDir("owner"), MountPoint: "/mnt/host/limabean"}
			wantError(t, owner.Check(&lima.Config{Mounts: []spec.Mount{policyMount}}), ui.ErrUsage, "in a, the mount", tc.want)
			if len(owner.Secrets) > 0 {
				wantError(t, lima.CheckSources(c.Store, owner.Secrets), ui.ErrUsage, "in a, the mount")
			}

			// In the other order, the owner is there first.
			definition := c.Store.DefinitionFiles("owner", store.Definition{Spec: owner.Spec})[0]
			must(t, os.WriteFile(definition.Path, definition.Data, 0o600))
			err := c.upError("b", mounting(c.path(tc.mount)))
			wantError(t, err, ui.ErrUsage, "in b, the mount", tc.want)
			// Lima has no such VM, as after limactl delete.
			if hint := ui.HintOf(err); !strings.Contains(hint, "a narrower mount") || !strings.Contains(hint, "limabean rm owner") {
				t.Errorf("the hint is %q", hint)
			}
			c.up("c", mounting(c.mkdir("other")+":w"))
		})
	}
}

// Every run of limactl or git pays this.
func BenchmarkHostCommandBeside50VMs(b *testing.B) {
	home := b.TempDir()
	b.Setenv("XDG_CONFIG_HOME", home)
	b.Setenv("LIMA_HOME", home)
	s, err := store.Open()
	for i := range 50 {
		name := fmt.Sprint("vm", i)
		mounts := []spec.Mount{{Location: filepath.Join(home, name+"-work"), MountPoint: "/work", Writable: true}}
		t, _ := lima.Sandbox{Name: name, Store: s, Spec: spec.Spec{Mounts: mounts}}.NewYAML(ui.Reporter{})
		text, _ := t.Bytes()
		err = errors.Join(err, os.MkdirAll(s.SharedDir(name), 0o700), os.Mkdir(mounts[0].Location, 0o700),
			os.Mkdir(filepath.Join(home, name), 0o700), os.WriteFile(filepath.Join(home, name, "lima.yaml"), text, 0o600))
	}
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		lima.HostCommand(b.Context(), "git")
	}
}
