package mcp

import (
	"context"
	"errors"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/policy"
)

type createInput struct {
	Name    string   `json:"name" jsonschema:"a name that no VM has yet: letters, digits and hyphens"`
	Allow   []string `json:"allow,omitempty" jsonschema:"domains (with their subdomains), addresses or presets, for any traffic. Without allow, read or push, the VM is offline"`
	Read    []string `json:"read,omitempty" jsonschema:"domains or presets to download from, with no uploads. Prefer this to allow. It implies gateway"`
	Push    []string `json:"push,omitempty" jsonschema:"repositories to push to, as HOST/PATH[:BRANCHES]; the branches are agent/* if left out. It implies gateway"`
	Locked  *bool    `json:"locked,omitempty" jsonschema:"take away sudo and Docker, so that nothing in the VM can lift the rules. This is the default; false means gateway"`
	Gateway bool     `json:"gateway,omitempty" jsonschema:"in place of locked: enforce the rules outside the VM, which keeps sudo and Docker"`
	CPUs    uint8    `json:"cpus,omitempty" jsonschema:"number of processors"`
	Memory  float64  `json:"memory,omitempty" jsonschema:"memory in GiB"`
}

// createSchema is createInput's, with the presets' names.
func createSchema() *jsonschema.Schema {
	schema, err := jsonschema.For[createInput](nil)
	if err != nil {
		panic(err) // createInput has a field that JSON can't carry
	}
	schema.Properties["allow"].Description += ". The presets are " + strings.Join(policy.Presets(), ", ")
	return schema
}

func (c *call) createVM(ctx context.Context, in createInput) (vmResult, error) {
	gateway := in.Gateway || len(in.Read)+len(in.Push) > 0 || in.Locked != nil && !*in.Locked
	switch {
	case in.Memory < 0:
		return vmResult{}, errors.New("memory must be a number of GiB above 0")
	case gateway && in.Locked != nil && *in.Locked:
		return vmResult{}, errors.New("a VM behind the gateway, which read and push need, can't be locked: leave locked out")
	}
	patch, err := spec.Flags{Gateway: gateway, CPUs: int(in.CPUs), Memory: in.Memory}.Patch(c.Reporter)
	if err != nil {
		return vmResult{}, err
	}
	f, err := c.policyFor(in)
	if err != nil {
		return vmResult{}, err
	}
	f.SetLocked(!gateway)
	patch.Policy = func(*policy.File) (*policy.File, error) { return f, nil }
	e, err := c.BeginNew(ctx, in.Name)
	if err != nil {
		return vmResult{}, err
	}
	defer e.End()
	e.MarkMCP()
	if err := e.Patch(ctx, patch); err != nil {
		return vmResult{}, err
	}
	return c.started(e.Apply(ctx))
}

func (c *call) policyFor(in createInput) (*policy.File, error) {
	// ParseNew would tell the client which files the host has.
	list, err := spec.PolicyFlags{Allow: in.Allow, Read: in.Read, Push: in.Push}.List()
	if err != nil {
		return nil, err
	}
	for i, r := range list.Rules {
		if list.Rules[i], err = c.Ceiling.grant(r); err != nil {
			return nil, err
		}
	}
	f := policy.New()
	f.SetOffline()
	if err := f.Add(list.Rules...); err != nil {
		return nil, err
	}
	c.Notes(list.Notes...)
	c.Notes(spec.Spec{Gateway: true}.Under(f).IdleNotes()...)
	if f.Offline() {
		c.note("it is offline, since neither allow, read nor push names anything")
	}
	return f, nil
}
