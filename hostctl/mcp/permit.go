package mcp

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

// permit returns the named VM, if the client may use it.
func (c *call) permit(ctx context.Context, name string) (*vm.VM, error) {
	v, err := c.Find(ctx, name)
	// The usual hint names every VM.
	if errors.Is(err, ui.ErrNotFound) || err == nil && !c.sees(v) {
		return nil, ui.NotFound("there is no VM named %q among those that this server may use", name).
			Hint("to share a VM of your own, with its mounts and secrets, start the server with --vm NAME")
	}
	if err != nil {
		return nil, err
	}
	return v, c.withinCeiling(v)
}

// sees reports whether the person named v, or a client made it. A client's VM
// that has since been given something of the person's has become theirs.
func (c *call) sees(v *vm.VM) bool {
	if slices.Contains(c.VMs, v.Name) {
		return true
	}
	def, err := v.Definition()
	return err == nil && def.MCP && len(def.Mounts)+len(def.Secrets)+len(def.Env)+len(def.Installers) == 0 && def.Clone == "" && def.Template == "" &&
		!slices.ContainsFunc(v.Mounts, func(m vm.Mount) bool { return m.Writable })
}

func (c *call) withinCeiling(v *vm.VM) error {
	if c.Ceiling == nil {
		return nil
	}
	f, err := c.Policy(v.Name)
	if err == nil {
		err = c.Ceiling.holds(v.Under(f))
	}
	if err != nil {
		return fmt.Errorf("--max-allow keeps this server from using %s: %w", v.Name, err)
	}
	return nil
}
