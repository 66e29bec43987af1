package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

func (s *server) addTools(srv *sdk.Server) {
	addTool(s, srv, &sdk.Tool{
		Name:        "create_vm",
		Description: "Create and start a Linux VM with git, build tools, Python, Node and Docker. It takes minutes. Its allowlist and lock can't be changed afterwards.",
		InputSchema: createSchema(),
		Annotations: &sdk.ToolAnnotations{Title: "Create a VM", DestructiveHint: new(false), OpenWorldHint: new(true)},
	}, (*call).createVM)
	addTool(s, srv, &sdk.Tool{
		Name:        "list_vms",
		Description: "List the VMs, with their state and what they may reach.",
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

type createInput struct {
	Name    string   `json:"name" jsonschema:"a name that no VM has yet: letters, digits and hyphens"`
	Allow   []string `json:"allow,omitempty" jsonschema:"domains (with their subdomains), addresses or presets. An empty list means offline. Left out, the VM gets all that the server permits"`
	Locked  bool     `json:"locked,omitempty" jsonschema:"take away sudo and Docker, so that nothing in the VM can lift the allowlist"`
	Gateway bool     `json:"gateway,omitempty" jsonschema:"in place of locked: enforce the allowlist outside the VM, which keeps sudo and Docker"`
	CPUs    uint8    `json:"cpus,omitempty" jsonschema:"number of processors"`
	Memory  float64  `json:"memory,omitempty" jsonschema:"memory in GiB"`
}

// createSchema is createInput's, but refuses a null allow: that could mean
// either open or offline.
func createSchema() *jsonschema.Schema {
	schema, err := jsonschema.For[createInput](nil)
	if err != nil {
		panic(err) // createInput has a field that JSON can't carry
	}
	allow := schema.Properties["allow"]
	allow.Type, allow.Types = "array", nil
	allow.Description += ". The presets are " + strings.Join(policy.Presets(), ", ")
	return schema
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

// permit returns an error unless the client may use the named VM.
func (c *call) permit(ctx context.Context, name string) error {
	v, err := c.Find(ctx, name)
	if err != nil {
		if c.ceiling != nil && errors.Is(err, ui.ErrNotFound) {
			return errors.New(err.Error()) // its hint names every VM
		}
		return err
	}
	return c.withinCeiling(v)
}

func (c *call) withinCeiling(v *vm.VM) error {
	if c.ceiling == nil {
		return nil
	}
	f, err := c.Policy(v.Name)
	if err == nil {
		err = c.ceiling.holds(f, v.Gateway)
	}
	if err != nil {
		return fmt.Errorf("--max-allow keeps this server from using %s: %w", v.Name, err)
	}
	return nil
}

func (c *call) createVM(ctx context.Context, in createInput) (vmResult, error) {
	if in.Memory < 0 {
		return vmResult{}, errors.New("memory must be a number of GiB above 0")
	}
	patch, err := spec.Flags{PolicyFlags: spec.PolicyFlags{Locked: in.Locked}, Gateway: in.Gateway, CPUs: int(in.CPUs), Memory: in.Memory}.Patch(c.Reporter)
	if err != nil {
		return vmResult{}, err
	}
	f, err := c.policyFor(in)
	if err != nil {
		return vmResult{}, err
	}
	patch.Policy = func(*policy.File) (*policy.File, error) { return f, nil }
	return c.started(c.Create(ctx, in.Name, patch))
}

func (c *call) policyFor(in createInput) (*policy.File, error) {
	f := policy.New()
	f.SetLocked(in.Locked || c.ceiling != nil && !in.Gateway)
	switch {
	case in.Allow == nil && c.ceiling == nil:
		return f, nil
	case in.Allow == nil:
		return f, f.Add(c.ceiling.rules...)
	case len(in.Allow) == 0:
		f.SetOffline()
		return f, nil
	}
	// ParseNew would tell the client which files the host has.
	list, err := spec.ParseList(spec.Allow, in.Allow)
	if err != nil {
		return nil, err
	}
	c.Notes(list.Notes...)
	if err := list.Add(f, 0); err != nil || c.ceiling == nil {
		return f, err
	}
	subdomains, err := c.ceiling.covers(f.Rules())
	if err != nil || !subdomains {
		return f, err
	}
	c.note("private addresses are denied, because a subdomain of a name in --max-allow has no right to them")
	return f, f.Add(denyPrivate()...)
}

func (c *call) startVM(ctx context.Context, in nameInput) (vmResult, error) {
	if err := c.permit(ctx, in.Name); err != nil {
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
		if c.withinCeiling(&v) == nil {
			result.VMs = append(result.VMs, c.describe(&v))
		}
	}
	return result, err
}

func (c *call) stopVM(ctx context.Context, in nameInput) (statusResult, error) {
	if err := c.permit(ctx, in.Name); err != nil {
		return statusResult{}, err
	}
	return statusResult{in.Name, "stopped"}, c.Stop(ctx, in.Name)
}

func (c *call) deleteVM(ctx context.Context, in nameInput) (statusResult, error) {
	if err := c.permit(ctx, in.Name); err != nil {
		return statusResult{}, err
	}
	return statusResult{in.Name, "deleted"}, c.Remove(ctx, in.Name, nil)
}
