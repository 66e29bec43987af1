package hostctl

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/limabean/limabean/hostctl/mcp"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

func TestShell(t *testing.T) {
	c := newComputer(t)
	c.up("a", mounting(c.mkdir("my app")))
	run := func(words ...string) (string, int) {
		var out strings.Builder
		code, err := c.Shell(t.Context(), "a", words, vm.Streams{In: strings.NewReader("input\n"), Out: &out, Err: &out})
		must(t, err)
		return strings.TrimSpace(out.String()), code
	}
	out, code := run("A=b; echo $A", "&&", "cat; exit 7")
	wantEqual(t, "output", out, "b\ninput")
	wantEqual(t, "exit code", code, 7)

	t.Chdir(c.link("short", c.mkdir("my app/src")))
	out, _ = run("pwd -P")
	wantEqual(t, "folder", out, c.path("my app/src"))
	t.Chdir(c.mkdir("my application"))
	out, _ = run("pwd -P")
	wantEqual(t, "folder", out, c.path(".lima/a/home"))

	must(t, c.Stop(t.Context(), "a"))
	_, err := c.Shell(t.Context(), "a", nil, vm.Streams{})
	wantError(t, err, ui.ErrConflict, "is stopped", "limabean up a")
}

func TestExecEndsWithItsContext(t *testing.T) {
	c := newComputer(t)
	c.up("a", spec.Flags{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r, w := io.Pipe()
	defer w.Close()
	go func() {
		_, _ = r.Read(make([]byte, 64))
		cancel()
	}()
	if _, err := mcp.Exec(ctx, c.Manager, "a", "", "echo started; sleep 600", vm.Streams{Out: w, Err: io.Discard}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}

	ctx, cancel = context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	_, err := mcp.Exec(ctx, c.Manager, "a", "", "true", vm.Streams{Out: io.Discard, Err: io.Discard})
	must(t, err)
	wantText(t, c.read(".lima/_fake/calls"), "shell --workdir . a timeout --kill-after=2 3")
}

func TestQuoteSurvivesTheShell(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringOf(rapid.SampledFrom([]rune("a=~ '\"\\$`*?[]{}#;&|<>!\né-"))).Draw(t, "word")
		out, err := exec.Command("sh", "-c", "printf '<%s>' "+ui.Quote(word)).Output()
		if err != nil || string(out) != "<"+word+">" {
			t.Fatalf("%q came back as %q, %v", word, out, err)
		}
	})
}
