package cli_test

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/agent"
	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/doctor"
	"github.com/limabean/limabean/hostctl/internal/limatest"
	"github.com/limabean/limabean/hostctl/mcp"
	"github.com/limabean/limabean/hostctl/run"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/watch"
)

// leaves are those of cmd/limabean.
var leaves = []cli.Leaf{agent.Commands, doctor.Commands, mcp.Commands, run.Commands, watch.Commands}

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"limabean": func() {
			app := &cli.App{Version: "v1.2.3", Terminal: ui.NewTerminal(os.Stdin, os.Stdout, os.Stderr), Resolver: zone{}}
			os.Exit(app.Main(os.Args[1:], leaves...))
		},
		"limactl":          limatest.Main,
		"limabean-gateway": limatest.Gateway,
	})
}

// zone stands in for the computer's resolver. Names under lan.example are private, and
// it records each lookup in $HOME/lookups.
type zone struct{}

func (zone) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	f, err := os.OpenFile(filepath.Join(os.Getenv("HOME"), "lookups"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	addrs := []netip.Addr{netip.MustParseAddr("203.0.113.5")}
	if strings.HasSuffix(host, ".lan.example.") {
		addrs = append(addrs, netip.MustParseAddr("10.77.0.5"))
	}
	_, err = f.WriteString(host + "\n")
	return addrs, err
}

// computer returns the environment of a computer with no VMs. Its folder has a
// short name, because socket paths must.
func computer() (env map[string]string, remove func(), err error) {
	home, err := os.MkdirTemp("", "lb")
	if err != nil {
		return nil, nil, err
	}
	env = map[string]string{
		"HOME":                  home,
		"XDG_CONFIG_HOME":       filepath.Join(home, "config"),
		"POLICIES":              filepath.Join(home, "config", "limabean", "network"),
		"LIMA_HOME":             filepath.Join(home, "lima"),
		"LIMABEAN_GUEST_BINARY": filepath.Join(home, "guest"),
		"GORACE":                "atexit_sleep_ms=0",
		"TZ":                    "UTC",
	}
	err = errors.Join(os.MkdirAll(filepath.Join(env["LIMA_HOME"], "_fake"), 0o700),
		os.WriteFile(env["LIMABEAN_GUEST_BINARY"], limatest.GuestBinary(), 0o755))
	return env, func() { os.RemoveAll(home) }, err
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(e *testscript.Env) error {
			env, remove, err := computer()
			if err != nil {
				return err
			}
			e.Defer(remove)
			for name, value := range env {
				e.Setenv(name, value)
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "serve": serve},
	})
}

// exits CODE ARG... runs limabean and requires that exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	var exit *exec.ExitError
	if err := ts.Exec("limabean", args[1:]...); errors.As(err, &exit) {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// serve VM CALL FILE makes the VM's guest answer /v1/CALL with the file.
func serve(ts *testscript.TestScript, _ bool, args []string) {
	dir := filepath.Join(ts.Getenv("LIMA_HOME"), args[0], "guest")
	ts.Check(os.MkdirAll(dir, 0o700))
	ts.Check(os.WriteFile(filepath.Join(dir, args[1]), []byte(ts.ReadFile(args[2])), 0o600))
}

func everyCommand(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		if !child.Hidden {
			all = append(all, everyCommand(child)...)
		}
	}
	return all
}

func newRoot() *cobra.Command {
	return (&cli.App{Terminal: ui.NewTerminal(nil, nil, nil)}).Root(leaves...)
}

func TestEveryHelpHasAnExampleOfItsCommand(t *testing.T) {
	for _, cmd := range everyCommand(newRoot()) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has the summary %q and the examples %q", cmd.CommandPath(), cmd.Short, cmd.Example)
		}
	}
}

// commandLine finds a limabean command at the start of a line or of a code span,
// up to where the shell or a comment takes over.
var commandLine = regexp.MustCompile("(?m)(?:^ *(?:\\$ )?|`|-- )limabean ([^`#<>|'&\\\\\n]*)")

func TestExamplesUseRealCommandsAndFlags(t *testing.T) {
	var text strings.Builder
	for _, cmd := range everyCommand(newRoot()) {
		text.WriteString(cmd.Example + "\n")
	}
	top, _ := filepath.Glob("../../docs/*.md")
	reference, _ := filepath.Glob("../../docs/reference/*.md")
	for _, page := range slices.Concat([]string{"../../README.md"}, top, reference) {
		data, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for i, part := range strings.Split(string(data), "```") {
			if i%2 == 0 {
				part = strings.ReplaceAll(part, "\nlimabean", "\nit") // prose
			}
			text.WriteString(part)
		}
	}
	lines := commandLine.FindAllStringSubmatch(text.String(), -1)
	if len(lines) < 50 {
		t.Fatalf("found only %d examples", len(lines))
	}
	for _, line := range lines {
		// These are a synopsis and a line of output.
		if strings.HasPrefix(line[1], "COMMAND") || line[1] == "blocked:" {
			continue
		}
		cmd, rest, err := newRoot().Find(strings.Fields(line[1]))
		if err == nil {
			err = cmd.ParseFlags(rest)
		}
		if err != nil || cmd.HasSubCommands() {
			t.Errorf("limabean %s: got as far as %q: %v", line[1], cmd.CommandPath(), err)
		}
	}
}
