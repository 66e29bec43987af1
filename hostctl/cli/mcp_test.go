package cli_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// mcpClient is an MCP client of `limabean mcp`, on a computer of its own.
type mcpClient struct {
	*testing.T
	env      map[string]string
	session  *sdk.ClientSession
	server   *exec.Cmd
	input    io.WriteCloser // the server's
	progress atomic.Int32
}

type object = map[string]any

// result has the fields of all the tools' results.
type result struct {
	Name, Status, Network, Mode, Stdout, Stderr string
	Locked, Truncated                           bool
	CPUs, Omitted                               int
	Memory                                      float64
	Rules, Notes                                []string
	VMs                                         []result
	Entries, Blocked                            []struct{ Name, Method, Path, Rule string }
	Requests                                    []struct{ Target, Rule, State, Message string }
	ExitCode                                    int    `json:"exit_code"`
	TimedOut                                    bool   `json:"timed_out"`
	AllowCommand                                string `json:"allow_command"`
	WiderCommand                                string `json:"wider_command"`
}

func newAgent(t *testing.T, flags ...string) *mcpClient {
	t.Parallel()
	env, remove, err := computer()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(remove)
	a := &mcpClient{T: t, env: env}
	a.server = a.command("limabean", append([]string{"mcp"}, flags...)...)
	client := sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(context.Context, *sdk.ProgressNotificationClientRequest) { a.progress.Add(1) },
	})
	a.input, _ = a.server.StdinPipe()
	output, _ := a.server.StdoutPipe()
	if err := a.server.Start(); err != nil {
		t.Fatal(err)
	}
	if a.session, err = client.Connect(t.Context(), &sdk.IOTransport{Reader: io.NopCloser(output), Writer: a.input}, nil); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		a.session.Close()
		if err := a.server.Wait(); err != nil {
			t.Errorf("the server didn't end cleanly: %v", err)
		}
	})
	return a
}

func (a *mcpClient) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = os.Environ()
	for name, value := range a.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

// person runs a command on the host, as the computer's owner would.
func (a *mcpClient) person(line string) {
	a.Helper()
	if out, err := a.command("sh", "-c", line).CombinedOutput(); err != nil {
		a.Fatalf("%s: %v\n%s", line, err, out)
	}
}

func (a *mcpClient) try(tool string, args object) (r result, failure string) {
	a.Helper()
	params := &sdk.CallToolParams{Name: tool, Arguments: args}
	params.SetProgressToken("token")
	reply, err := a.session.CallTool(a.Context(), params)
	if err != nil {
		return r, err.Error()
	}
	if reply.IsError {
		return r, reply.Content[0].(*sdk.TextContent).Text
	}
	data, err := json.Marshal(reply.StructuredContent)
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err != nil {
		a.Fatal(err)
	}
	return r, ""
}

func (a *mcpClient) call(tool string, args object) result {
	a.Helper()
	r, failure := a.try(tool, args)
	if failure != "" {
		a.Fatalf("%s %v: %s", tool, args, failure)
	}
	return r
}

func (a *mcpClient) refused(tool string, args object, want string) {
	a.Helper()
	if r, failure := a.try(tool, args); failure == "" || !strings.Contains(failure, want) {
		a.Errorf("%s %v: got %+v and the error %q, want an error with %q", tool, args, r, failure, want)
	}
}

func (a *mcpClient) names() (names []string) {
	for _, vm := range a.call("list_vms", object{}).VMs {
		names = append(names, vm.Name)
	}
	return names
}

func (a *mcpClient) inLima(elem ...string) string {
	return filepath.Join(append([]string{a.env["LIMA_HOME"]}, elem...)...)
}

func (a *mcpClient) eventually(what string, done func() bool) {
	a.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			a.Fatalf("gave up waiting for %s", what)
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestMCPOffersOnlyItsTools(t *testing.T) {
	a := newAgent(t)
	list, err := a.session.ListTools(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	var names, readOnly []string
	for _, tool := range list.Tools {
		if tool.Annotations == nil || tool.OutputSchema == nil {
			t.Fatalf("%s lacks annotations or an output schema", tool.Name)
		}
		if names = append(names, tool.Name); tool.Annotations.ReadOnlyHint {
			readOnly = append(readOnly, tool.Name)
		}
	}
	if got := strings.Join(names, " "); got != "ask create_vm list_requests list_vms network_log run_in_vm start_vm stop_vm" {
		t.Errorf("tools: %s", got)
	}
	if got := strings.Join(readOnly, " "); got != "list_requests list_vms network_log" {
		t.Errorf("read-only tools: %s", got)
	}
	a.refused("delete_vm", object{"name": "box"}, "delete_vm")
}

func TestMCPLifeOfAVM(t *testing.T) {
	a := newAgent(t, "--allow-destructive")
	vm := a.call("create_vm", object{"name": "box", "allow": []string{"python"}, "locked": true, "cpus": 2, "memory": 1.5})
	if vm.Status != "running" || vm.Network != "python, locked" || vm.CPUs != 2 || vm.Memory != 1.5 ||
		!slices.Equal(vm.Rules, []string{"allow pypi.org public", "allow pythonhosted.org public"}) {
		t.Errorf("created %+v", vm)
	}
	a.eventually("progress", func() bool { return a.progress.Load() > 0 })

	a.call("stop_vm", object{"name": "box"})
	a.refused("run_in_vm", object{"name": "box", "command": "true"}, "box is stopped")
	if vm := a.call("start_vm", object{"name": "box"}); vm.Status != "running" || vm.Network != "python, locked" {
		t.Errorf("started %+v", vm)
	}
	a.call("delete_vm", object{"name": "box"})
	if names := a.names(); len(names) > 0 || exists(a.inLima("box")) {
		t.Errorf("left after deleting: %q", names)
	}
}

func TestMCPDefaultsHold(t *testing.T) {
	a := newAgent(t)
	for name, c := range map[string]struct {
		args object
		want string
	}{
		"absent":   {object{}, "offline, locked"},
		"empty":    {object{"allow": []string{}}, "offline, locked"},
		"unlocked": {object{"locked": false, "gateway": false}, "offline, gateway"},
		"reader":   {object{"read": []string{"npm"}, "push": []string{"github.com/acme/app"}}, "read (npm), push (github.com/acme/app), gateway"},
	} {
		c.args["name"] = name
		if vm := a.call("create_vm", c.args); vm.Network != c.want {
			t.Errorf("%v gave %s, want %s", c.args, vm.Network, c.want)
		}
	}
	a.refused("create_vm", object{"name": "new", "allow": []string{""}}, "empty")
	a.refused("create_vm", object{"name": "new", "read": []string{"npm"}, "locked": true}, "can't be locked")
	for _, local := range []string{"host.lima.internal:22", "192.168.5.2", "10.0.0.0/8", "0.0.0.0/0"} {
		a.refused("create_vm", object{"name": "new", "allow": []string{local}}, "this computer or a private network")
	}
}

func TestMCPUsesOnlyItsOwnVMsAndThoseNamed(t *testing.T) {
	a := newAgent(t, "--allow-destructive", "--max-allow", "github", "--vm", "shared")
	a.call("create_vm", object{"name": "own"})
	a.call("create_vm", object{"name": "given"})
	a.call("create_vm", object{"name": "remade"})
	a.person(`mkdir $HOME/src && limabean up mine --allow github --locked --mount $HOME/src:w && limabean up shared --allow github --locked &&
		limabean set given --mount $HOME/src:w --yes && limabean rebuild own --keep-disk &&
		echo 'mounts: [{location: ~/src}]' >$HOME/t.yaml && limabean rebuild remade --template $HOME/t.yaml --yes`)
	for _, name := range []string{"mine", "given", "remade"} {
		for _, tool := range []string{"start_vm", "stop_vm", "delete_vm", "network_log", "list_requests"} {
			a.refused(tool, object{"name": name}, "--vm NAME")
		}
		a.refused("ask", object{"name": name, "targets": []string{"a.example"}}, "--vm NAME")
		a.refused("run_in_vm", object{"name": name, "command": "touch ran"}, "--vm NAME")
		if exists(a.inLima(name, "home", "ran")) || !exists(a.inLima(name, "running")) {
			t.Errorf("%s was used", name)
		}
	}
	if names := a.names(); !slices.Equal(names, []string{"own", "shared"}) {
		t.Errorf("listed %q", names)
	}
	a.call("run_in_vm", object{"name": "shared", "command": "true"})

	// The mark goes with the VM, and not with its name.
	a.person("limactl delete own && limabean up own --allow github --locked")
	a.refused("run_in_vm", object{"name": "own", "command": "true"}, "--vm NAME")
}

func TestMCPReadsWithinItsCeiling(t *testing.T) {
	a := newAgent(t, "--max-read", "github", "--max-push", "github.com/acme/app")
	a.refused("create_vm", object{"name": "box", "allow": []string{"github.com"}}, "beyond")
	a.refused("create_vm", object{"name": "box", "push": []string{"github.com/acme/app:main"}}, "beyond")
	a.call("create_vm", object{"name": "box", "read": []string{"api.github.com"}, "push": []string{"github.com/acme/app"}})

	const row = `{"name":"api.github.com","kind":"connection","protocol":"tcp","port":443,"lookups":1,"blocked":1,"reason":"not a read","method":"POST","needs":"allow api.github.com",`
	for _, rows := range []string{row + `"path":"/a"}`, row + `"path":"/gists"},` + row + `"path":"/a"}`} {
		r := a.call("run_in_vm", object{"name": "box", "command": "mkdir -p ../guest; cat >../guest/lookups", "stdin": "[" + rows + "]"})
		if len(r.Blocked) != 1 || r.Blocked[0].Method != http.MethodPost || !strings.HasPrefix(rows, row+`"path":"`+r.Blocked[0].Path+`"`) ||
			r.Blocked[0].Rule != "allow api.github.com" || r.AllowCommand != "limabean network allow box api.github.com" {
			t.Errorf("a refused request gave %+v", r)
		}
	}
	if r := a.call("ask", object{"name": "box", "targets": []string{"ghcr.io"}}); r.Requests[0].Rule != "read ghcr.io public" || len(r.Notes) > 0 {
		t.Errorf("asking to read gave %+v", r)
	}
	if r := a.call("ask", object{"name": "box", "targets": []string{"gist.github.com"}, "write": true}); r.Requests[0].Rule != "allow gist.github.com public" || len(r.Notes) != 1 {
		t.Errorf("asking to write gave %+v", r)
	}
}

func TestMCPCannotWidenOrReachTheHost(t *testing.T) {
	a := newAgent(t, "--allow-destructive", "--vm", "agent,plain")
	a.person(`limabean up agent --allow github --locked && limabean stop agent && cp $POLICIES/agent/network.conf $HOME/before
		echo 'cpus: 1' >$HOME/plain.yaml && limactl create --name=plain $HOME/plain.yaml && limactl start plain`)

	a.refused("create_vm", object{"name": "agent"}, "taken")
	a.refused("create_vm", object{"name": "AGENT"}, "case")
	a.refused("start_vm", object{"name": "agent", "allow": []string{"npm"}}, "allow")
	a.refused("start_vm", object{"name": "ghost"}, "no VM named")
	for _, field := range []string{"mount", "template", "policy"} {
		a.refused("create_vm", object{"name": "new", field: a.env["HOME"]}, field)
	}
	for _, name := range []string{"../agent", "--debug", "a;b", "template:default", ""} {
		a.refused("create_vm", object{"name": name}, "name")
		a.refused("run_in_vm", object{"name": name, "command": "true"}, "name")
	}
	for _, tool := range []string{"create_vm", "start_vm", "stop_vm", "delete_vm", "network_log"} {
		a.refused(tool, object{"name": "plain"}, "not one of limabean's")
	}
	a.refused("run_in_vm", object{"name": "plain", "command": "touch ran"}, "not one of limabean's")

	if names := a.names(); !slices.Equal(names, []string{"agent"}) {
		t.Errorf("listed %q", names)
	}
	a.person(`cmp $POLICIES/agent/network.conf $HOME/before && test -e $LIMA_HOME/plain/running && ! test -e $LIMA_HOME/plain/home/ran`)
}

func TestMCPMaxAllow(t *testing.T) {
	a := newAgent(t, "--allow-destructive", "--max-allow", "github,python", "--vm", "mine")
	if vm := a.call("create_vm", object{"name": "all", "allow": []string{"github", "python"}}); vm.Network != "github, python, locked" {
		t.Errorf("with the whole list: %s", vm.Network)
	}
	if vm := a.call("create_vm", object{"name": "none"}); vm.Network != "offline, locked" {
		t.Errorf("without a list: %s", vm.Network)
	}
	if vm := a.call("create_vm", object{"name": "sub", "allow": []string{"api.github.com"}}); !slices.Equal(vm.Rules, []string{"allow api.github.com public"}) {
		t.Errorf("a subdomain may reach private addresses: %q", vm.Rules)
	}
	a.call("run_in_vm", object{"name": "sub", "command": "true"})
	for _, beyond := range []string{"npm", "github.com,example.org", "https://github.com@example.org/", "0.0.0.0/0", "host.lima.internal"} {
		a.refused("create_vm", object{"name": "wide", "allow": []string{beyond}}, "--max-allow")
	}

	// The confinement follows what the person does to a policy later.
	a.person("limabean up mine --allow github && limabean network allow all example.org && limabean network learn none")
	for _, name := range []string{"mine", "all", "none"} {
		for _, tool := range []string{"start_vm", "stop_vm", "delete_vm", "network_log"} {
			a.refused(tool, object{"name": name}, "--max-allow")
		}
		a.refused("run_in_vm", object{"name": name, "command": "touch ran"}, "--max-allow")
		if exists(a.inLima(name, "home", "ran")) || !exists(a.inLima(name, "running")) {
			t.Errorf("%s was used", name)
		}
	}
	if names := a.names(); !slices.Equal(names, []string{"sub"}) || exists(a.inLima("wide")) {
		t.Errorf("listed %q", names)
	}

	a.person("echo sudo still works >$LIMA_HOME/_fake/lock")
	a.refused("run_in_vm", object{"name": "sub", "command": "true"}, "sudo still works")
}

func TestMCPRunIsBounded(t *testing.T) {
	a := newAgent(t)
	a.call("create_vm", object{"name": "box"})
	run := func(command string) result { return a.call("run_in_vm", object{"name": "box", "command": command}) }

	if r := run(`printf 'a\033[2J\377\n'; cat; echo "it's" >&2; exit 3`); r.ExitCode != 3 || r.Stdout != "a[2J\uFFFD\n" || r.Stderr != "it's\n" || r.Truncated {
		t.Errorf("got %+v", r)
	}
	if r := run("seq 200000"); !r.Truncated || len(r.Stdout) > 33<<10 || !strings.HasPrefix(r.Stdout, "1\n2\n") || !strings.HasSuffix(r.Stdout, "\n200000\n") {
		t.Errorf("kept %d bytes, truncated: %t", len(r.Stdout), r.Truncated)
	}
	if r := a.call("run_in_vm", object{"name": "box", "command": "sleep 60", "timeout_seconds": 1}); !r.TimedOut || r.ExitCode != -1 {
		t.Errorf("got %+v", r)
	}
	a.refused("run_in_vm", object{"name": "box", "command": "true", "timeout_seconds": 3601}, "timeout_seconds")
	a.refused("run_in_vm", object{"name": "box", "command": strings.Repeat("x", 33<<10)}, "longer than")
	a.refused("run_in_vm", object{"name": "box", "command": " "}, "empty")
}

func TestMCPRunTakesAFolderAndInput(t *testing.T) {
	a := newAgent(t)
	a.call("create_vm", object{"name": "box"})
	const folder, text = "-it's $(a) dir", "one\n'two' $HOME\n"
	a.call("run_in_vm", object{"name": "box", "command": `read -r d; mkdir -- "$d"; cat >"./$d/f"`, "stdin": folder + "\n" + text})
	for _, spelling := range []string{folder, "~/" + folder} {
		if r := a.call("run_in_vm", object{"name": "box", "command": "cat f", "folder": spelling}); r.Stdout != text {
			t.Errorf("in %q: got %+v", spelling, r)
		}
	}
	if r := a.call("run_in_vm", object{"name": "box", "command": "true\necho ran", "folder": "/missing"}); r.ExitCode == 0 || r.Stdout != "" {
		t.Errorf("in a missing folder: got %+v", r)
	}
	a.refused("run_in_vm", object{"name": "box", "command": "cat", "stdin": strings.Repeat("x", 1<<20+1)}, "longer than")
}

func TestMCPRunNamesWhatWasBlocked(t *testing.T) {
	a := newAgent(t)
	a.call("create_vm", object{"name": "box", "allow": []string{"github"}})
	// The stand-in's guest serves this file as its log, so a command can add to it.
	log := func(rows string) string { return "mkdir -p ../guest; echo '[" + rows + "]' >../guest/lookups" }
	rows := `{"name":"github.com","kind":"lookup","lookups":1,"allowed":true},{"name":"old.example.net","kind":"lookup","lookups":1,"blocked":1}`
	if r := a.call("run_in_vm", object{"name": "box", "command": log(rows)}); len(r.Blocked) != 1 || r.Blocked[0].Name != "old.example.net" {
		t.Errorf("a command that succeeded despite a block got %+v", r)
	}
	if r := a.call("run_in_vm", object{"name": "box", "command": "true"}); r.Blocked != nil || r.AllowCommand != "" {
		t.Errorf("a command that met no block got %+v", r)
	}

	rows += `,{"name":"files.pythonhosted.org","kind":"lookup","lookups":2,"blocked":2}`
	r := a.call("run_in_vm", object{"name": "box", "command": log(rows) + "; exit 1"})
	if len(r.Blocked) != 1 || r.Blocked[0].Name != "files.pythonhosted.org" || r.AllowCommand != "limabean network allow box files.pythonhosted.org" {
		t.Errorf("a command that failed got %+v", r)
	}
	r = a.call("network_log", object{"name": "box", "blocked": true})
	if len(r.Entries) != 2 || r.AllowCommand != "limabean network allow box files.pythonhosted.org old.example.net" ||
		r.WiderCommand != "limabean network allow box example.net pythonhosted.org" {
		t.Errorf("the log is %+v", r)
	}
}

func TestMCPServerThatEndsStopsAHalfMadeVM(t *testing.T) {
	for name, end := range map[string]func(*mcpClient) error{
		"signal":     func(a *mcpClient) error { return a.server.Process.Signal(os.Interrupt) },
		"disconnect": func(a *mcpClient) error { return a.input.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			a := newAgent(t)
			a.person(`echo '{}' >$LIMA_HOME/_fake/boot.json`)
			done := make(chan string)
			go func() {
				_, failure := a.try("create_vm", object{"name": "box", "allow": []string{"github"}})
				done <- failure
			}()
			a.eventually("the boot", func() bool { return exists(a.inLima("box", "running")) })
			if err := end(a); err != nil {
				t.Error(err)
			}
			if <-done == "" {
				t.Error("create_vm succeeded")
			}
			a.eventually("the VM to stop", func() bool { return !exists(a.inLima("box", "running")) })
		})
	}
}

func TestMCPTimeoutLeavesNothingRunning(t *testing.T) {
	a := newAgent(t)
	a.call("create_vm", object{"name": "box"})
	for _, job := range []string{"sleep 77", "sleep 77 >/dev/null", "(trap '' TERM; exec sleep 77)"} {
		r := a.call("run_in_vm", object{"name": "box", "command": job + " & echo $!", "timeout_seconds": 3})
		if !r.TimedOut || r.Stdout == "" {
			t.Fatalf("%s: got %+v", job, r)
		}
		// Its state is Z until something reaps it.
		if state, _ := exec.Command("ps", "-o", "state=", "-p", strings.TrimSpace(r.Stdout)).Output(); strings.ContainsAny(string(state), "RS") {
			t.Errorf("%s is still running", job)
		}
	}
	r := a.call("run_in_vm", object{"name": "box", "command": "(sleep 1; touch served) >/dev/null 2>&1 &"})
	if r.TimedOut || r.ExitCode != 0 {
		t.Errorf("a job with an output of its own got %+v", r)
	}
	a.eventually("that job to go on", func() bool { return exists(a.inLima("box", "home", "served")) })
}

func TestMCPMarksRulesThatHaveEnded(t *testing.T) {
	a := newAgent(t)
	a.call("create_vm", object{"name": "box"})
	a.person(`printf 'allow a.example until 2020-01-01T00:00:00Z\nallow b.example until 2999-01-01T00:00:00Z\n' >$POLICIES/box/network.conf`)
	want := []string{"allow a.example until 2020-01-01T00:00:00Z (ended)", "allow b.example until 2999-01-01T00:00:00Z"}
	if got := a.call("list_vms", object{}).VMs[0].Rules; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
