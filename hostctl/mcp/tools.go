package mcp

import (
	"context"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

func (s *server) addTools(srv *sdk.Server) {
	addTool(s, srv, &sdk.Tool{
		Name:        "create_vm",
		Description: "Create and start a Linux VM with git, build tools, Python, Node and Docker. It may take minutes. Its rules and lock can't be changed afterwards.",
		InputSchema: createSchema(),
		Annotations: &sdk.ToolAnnotations{Title: "Create a VM", DestructiveHint: new(false), OpenWorldHint: new(true)},
	}, (*call).createVM)
	addTool(s, srv, &sdk.Tool{
		Name:        "list_vms",
		Description: "List the VMs that these tools may use, with their state and what they may reach.",
		Annotations: &sdk.ToolAnnotations{Title: "List VMs", ReadOnlyHint: true, OpenWorldHint: new(false)},
	}, (*call).listVMs)
	addTool(s, srv, &sdk.Tool{
		Name:        "start_vm",
		Description: "Start a stopped VM under the policy it has.",
		Annotations: &sdk.ToolAnnotations{Title: "Start a VM", DestructiveHint: new(false), IdempotentHint: true, OpenWorldHint: new(false)},
	}, (*call).startVM)
	addTool(s, srv, &sdk.Tool{
		Name:        "stop_vm",
		Description: "Stop a VM. Its disk and policy stay.",
		Annotations: &sdk.ToolAnnotations{Title: "Stop a VM", DestructiveHint: new(false), IdempotentHint: true, OpenWorldHint: new(false)},
	}, (*call).stopVM)
	addTool(s, srv, &sdk.Tool{
		Name:        "run_in_vm",
		Description: "Run a shell command in a running VM, from its home folder or another, with the input given. The result names what the network blocked meanwhile.",
		Annotations: &sdk.ToolAnnotations{Title: "Run a command in a VM", DestructiveHint: new(true), OpenWorldHint: new(true)},
	}, (*call).runInVM)
	addTool(s, srv, &sdk.Tool{
		Name:        "network_log",
		Description: "List the names that a running VM looked up since it started, and what was blocked, the latest first.",
		Annotations: &sdk.ToolAnnotations{Title: "Read a VM's network log", ReadOnlyHint: true, OpenWorldHint: new(false)},
	}, (*call).networkLog)
	addTool(s, srv, &sdk.Tool{
		Name:        "ask",
		Description: "Ask the person to let a running VM reach more, and optionally wait for the answer. Only they can give it.",
		Annotations: &sdk.ToolAnnotations{Title: "Ask for network access", DestructiveHint: new(false), IdempotentHint: true, OpenWorldHint: new(false)},
	}, (*call).ask)
	addTool(s, srv, &sdk.Tool{
		Name:        "list_requests",
		Description: "List what a running VM has asked for, and the person's answers, with the pending requests first.",
		Annotations: &sdk.ToolAnnotations{Title: "List a VM's requests", ReadOnlyHint: true, OpenWorldHint: new(false)},
	}, (*call).listRequests)
	if s.AllowDestructive {
		addTool(s, srv, &sdk.Tool{
			Name:        "delete_vm",
			Description: "Delete a VM, with its disk and policy. This can't be undone.",
			Annotations: &sdk.ToolAnnotations{Title: "Delete a VM", DestructiveHint: new(true), IdempotentHint: true, OpenWorldHint: new(false)},
		}, (*call).deleteVM)
	}
}

type nameInput struct {
	Name string `json:"name" jsonschema:"the VM's name"`
}

// vmInfo is a VM without the host's paths.
type vmInfo struct {
	Name    string   `json:"name"`
	Status  string   `json:"status"`
	Network string   `json:"network" jsonschema:"the policy in a few words"`
	Mode    string   `json:"mode" jsonschema:"open, learning or allowlist"`
	Locked  bool     `json:"locked"`
	Gateway bool     `json:"gateway"`
	Rules   []string `json:"rules" jsonschema:"the policy's rules; the first 200 if it has more. One whose time is up is marked (ended)"`
	CPUs    int      `json:"cpus"`
	Memory  float64  `json:"memory" jsonschema:"in GiB"`
}

type vmResult struct {
	vmInfo
	Notes []string `json:"notes,omitempty"`
}

type listResult struct {
	VMs []vmInfo `json:"vms"`
}

type statusResult struct {
	Name   string `json:"name"`
	Status string `json:"status"`
}

// maxRows bounds every list in a result.
const maxRows = 200

func (c *call) describe(v *vm.VM) vmInfo {
	info := vmInfo{
		Name: v.Name, Status: v.Status, Network: v.Network, Mode: string(v.Mode), Locked: v.Locked, Gateway: v.Gateway,
		Rules: []string{}, CPUs: v.CPUs, Memory: float64(v.Memory) / (1 << 30),
	}
	// Network says so if the policy can't be read.
	if f, err := c.Policy(v.Name); err == nil {
		all := f.Rules()
		for _, r := range all[:min(len(all), maxRows)] {
			text := r.String()
			if r.Expired(time.Now()) {
				text += " (ended)"
			}
			info.Rules = append(info.Rules, text)
		}
	}
	return info
}

func (c *call) startVM(ctx context.Context, in nameInput) (vmResult, error) {
	if _, err := c.permit(ctx, in.Name); err != nil {
		return vmResult{}, err
	}
	return c.started(c.Start(ctx, in.Name))
}

func (c *call) started(v *vm.VM, err error) (vmResult, error) {
	if err != nil {
		return vmResult{}, err
	}
	if v.Mode != policy.Allowlist {
		c.note("its network is open")
	}
	return vmResult{vmInfo: c.describe(v), Notes: c.takeNotes()}, nil
}

func (c *call) listVMs(ctx context.Context, _ struct{}) (listResult, error) {
	vms, err := c.List(ctx)
	result := listResult{VMs: []vmInfo{}}
	for _, v := range vms {
		if c.sees(&v) && c.withinCeiling(&v) == nil {
			result.VMs = append(result.VMs, c.describe(&v))
		}
	}
	return result, err
}

func (c *call) stopVM(ctx context.Context, in nameInput) (statusResult, error) {
	if _, err := c.permit(ctx, in.Name); err != nil {
		return statusResult{}, err
	}
	return statusResult{in.Name, "stopped"}, c.Stop(ctx, in.Name)
}

func (c *call) deleteVM(ctx context.Context, in nameInput) (statusResult, error) {
	if _, err := c.permit(ctx, in.Name); err != nil {
		return statusResult{}, err
	}
	return statusResult{in.Name, "deleted"}, c.Remove(ctx, in.Name, nil)
}
