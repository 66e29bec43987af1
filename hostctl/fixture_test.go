package hostctl

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/limatest"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "limactl" {
		limatest.Main()
	}
	if step := os.Getenv(stepVariable); step != "" {
		runStep(step)
	}
	os.Exit(m.Run())
}

// computer is a Manager with a home folder of its own and the stand-in for limactl.
type computer struct {
	*vm.Manager
	t     *testing.T
	home  string
	notes []string
}

func newComputer(t *testing.T) *computer {
	t.Helper()
	// The path of a socket must be short, and that of t.TempDir is not.
	dir, err := os.MkdirTemp("/tmp", "lb")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	c := &computer{t: t}
	c.home, _ = hostpath.Resolve(dir)
	self, err := os.Executable()
	must(t, err)
	must(t, os.Symlink(self, filepath.Join(c.mkdir("bin"), "limactl")))
	t.Setenv("PATH", c.path("bin")+":"+os.Getenv("PATH"))
	t.Setenv("HOME", c.home)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("LIMA_HOME", "")
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	t.Setenv("LIMABEAN_GUEST_BINARY", c.write("libexec/limabean-network", string(limatest.GuestBinary())))
	c.Manager, err = vm.NewManager("dev", ui.Reporter{OnNote: func(s string) { c.notes = append(c.notes, s) }})
	must(t, err)
	c.Waits.Poll, c.Waits.Fault = 2*time.Millisecond, 50*time.Millisecond
	lima.SELinuxFile = c.path("selinux")
	return c
}

func (c *computer) path(rel string) string { return filepath.Join(c.home, rel) }

func (c *computer) mkdir(rel string) string {
	c.t.Helper()
	must(c.t, os.MkdirAll(c.path(rel), 0o755))
	return c.path(rel)
}

func (c *computer) write(rel, text string) string {
	c.t.Helper()
	c.mkdir(filepath.Dir(rel))
	must(c.t, os.WriteFile(c.path(rel), []byte(text), 0o644))
	return c.path(rel)
}

// read returns "" for a file that doesn't exist.
func (c *computer) read(rel string) string {
	data, _ := os.ReadFile(c.path(rel))
	return string(data)
}

func (c *computer) remove(rel string) {
	c.t.Helper()
	must(c.t, os.RemoveAll(c.path(rel)))
}

func (c *computer) link(rel, target string) string {
	c.t.Helper()
	c.mkdir(filepath.Dir(rel))
	must(c.t, os.Symlink(target, c.path(rel)))
	return c.path(rel)
}

// up does what the command does with a name and flags.
func up(ctx context.Context, m *vm.Manager, name string, o spec.Flags) (*vm.VM, error) {
	patch, err := o.Patch(m.Reporter)
	if err != nil {
		return nil, err
	}
	e, err := m.Begin(ctx, name)
	if err != nil {
		return nil, err
	}
	defer e.End()
	if err := e.Match(ctx, o, patch); err != nil {
		return nil, err
	}
	return e.Apply(ctx)
}

func (c *computer) up(name string, o spec.Flags) *vm.VM {
	c.t.Helper()
	v, err := up(c.t.Context(), c.Manager, name, o)
	must(c.t, err)
	return v
}

func (c *computer) upError(name string, o spec.Flags) error {
	_, err := up(c.t.Context(), c.Manager, name, o)
	return err
}

func (c *computer) find(name string) *vm.VM {
	c.t.Helper()
	v, err := c.Find(c.t.Context(), name)
	must(c.t, err)
	return v
}

// calls counts the runs of `limactl verb`.
func (c *computer) calls(verb string) int {
	return strings.Count("\n"+c.read(".lima/_fake/calls"), "\n"+verb+" ")
}

func (c *computer) said() string { return strings.Join(c.notes, "\n") }

func allowing(domains ...string) spec.Flags {
	return spec.Flags{PolicyFlags: spec.PolicyFlags{Allow: domains}}
}

func lockedTo(domains ...string) spec.Flags {
	return spec.Flags{PolicyFlags: spec.PolicyFlags{Allow: domains, Locked: true}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v\nhint: %s", err, ui.HintOf(err))
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("missing %q in:\n%s", part, text)
		}
	}
}

// wantError checks the kind of err, nil for a plain failure, and that its message and hint hold the parts.
func wantError(t *testing.T, err, kind error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, k := range []error{ui.ErrUsage, ui.ErrNotFound, ui.ErrConflict} {
		if errors.Is(err, k) != errors.Is(kind, k) {
			t.Errorf("error %q: is %q = %v", err, k, errors.Is(err, k))
		}
	}
	wantText(t, err.Error()+"\n"+ui.HintOf(err), parts...)
}
