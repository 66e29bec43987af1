//go:build vm && linux

package vm

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/limabean/limabean/learn/api"
)

// TestMCP has the official SDK's client create and use a locked VM.
func TestMCP(t *testing.T) {
	c := newComputer(t)
	c.shareBase(t)
	a := c.connectAgent(t, "--allow-destructive")
	var vm struct {
		Status string
		Locked bool
		Rules  []string
	}
	a.call("create_vm", object{"name": "box", "allow": []string{"python"}, "cpus": 2, "memory": 2}, &vm)
	if vm.Status != "running" || !vm.Locked || !slices.Contains(vm.Rules, "allow pypi.org public") || a.progress.Load() == 0 {
		t.Errorf("created %+v, with %d progress reports", vm, a.progress.Load())
	}
	g := c.guest(t, "box")
	g.hasPolicy(t, api.LockHeld, pythonDomains...)

	if r := a.runInBox("curl -fsS https://pypi.org", 120); r.ExitCode != 0 || r.Stdout != "hello from pypi.org\n" {
		t.Errorf("an allowed site: %+v", r)
	}
	if r := a.runInBox("sudo -n true", 120); r.ExitCode != 1 || !strings.Contains(r.Stderr, "is not allowed to execute") {
		t.Errorf("sudo: %+v", r)
	}
	unheard := c.unheard(t, "example.org")
	if r := a.runInBox("curl -fsS https://example.org", 120); r.ExitCode != 6 || r.AllowCommand != "limabean network allow box example.org" {
		t.Errorf("an unlisted site: %+v", r)
	}
	unheard()
	if r := a.runInBox("touch ~/started; sleep 600", 10); !r.TimedOut {
		t.Errorf("a command over its time limit: %+v", r)
	}
	g.user(t, "ls ~; for i in $(seq 30); do pgrep -fx 'sleep 600' >/dev/null || exit 0; sleep 1; done; exit 1").prints("started")

	var log struct{ Entries []struct{ Name string } }
	a.call("network_log", object{"name": "box", "blocked": true}, &log)
	if len(log.Entries) != 1 || log.Entries[0].Name != "example.org" {
		t.Errorf("the blocked names are %+v, want example.org", log.Entries)
	}

	a.call("stop_vm", object{"name": "box"}, &vm)
	var list struct {
		VMs []struct{ Name, Status string }
	}
	a.call("list_vms", object{}, &list)
	if len(list.VMs) != 1 || list.VMs[0].Name != "box" || list.VMs[0].Status != "stopped" {
		t.Errorf("the VMs are %+v, want box, stopped", list.VMs)
	}
	a.call("delete_vm", object{"name": "box"}, &vm)
	c.run(t, "limactl list -q").prints("")
}

type object = map[string]any

// An agent is an MCP client of the tester's limabean.
type agent struct {
	t        *testing.T
	session  *mcp.ClientSession
	progress atomic.Int32 // notifications received
}

func (c *computer) connectAgent(t *testing.T, flags ...string) *agent {
	server := shell(context.Background(), `exec limabean mcp "$@"`, flags...)
	server.Stderr = t.Output()
	in, err := server.StdinPipe()
	must(t, err)
	out, err := server.StdoutPipe()
	must(t, err)
	must(t, c.Start(server))

	a := &agent{t: t}
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) { a.progress.Add(1) },
	})
	a.session, err = client.Connect(t.Context(), &mcp.IOTransport{Reader: out, Writer: in}, nil)
	must(t, err)
	t.Cleanup(func() {
		a.session.Close()
		if err := server.Wait(); err != nil {
			t.Errorf("limabean mcp: %v", err)
		}
	})
	return a
}

// call uses a tool that has to succeed, and decodes its structured result.
func (a *agent) call(tool string, args object, result any) {
	a.t.Helper()
	ctx, cancel := context.WithTimeout(a.t.Context(), commandLimit)
	defer cancel()
	params := &mcp.CallToolParams{Name: tool, Arguments: args}
	params.SetProgressToken(tool)
	r, err := a.session.CallTool(ctx, params)
	must(a.t, err)
	if r.IsError {
		text, _ := json.Marshal(r.Content)
		a.t.Fatalf("%s %v: %s", tool, args, text)
	}
	data, err := json.Marshal(r.StructuredContent)
	must(a.t, err)
	must(a.t, json.Unmarshal(data, result))
}

type commandResult struct {
	Stdout, Stderr string
	ExitCode       int    `json:"exit_code"`
	TimedOut       bool   `json:"timed_out"`
	AllowCommand   string `json:"allow_command"`
}

func (a *agent) runInBox(command string, seconds int) (r commandResult) {
	a.t.Helper()
	a.call("run_in_vm", object{"name": "box", "command": command, "timeout_seconds": seconds}, &r)
	return r
}
