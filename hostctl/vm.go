package hostctl

import (
	"context"
	"io"

	"github.com/limabean/limabean/hostctl/internal/vm"
)

// The types of the operations on VMs.
type (
	VM             = vm.VM
	Mount          = vm.Mount
	UpOptions      = vm.UpOptions
	RebuildOptions = vm.RebuildOptions
	Streams        = vm.Streams
)

// Names returns the names of the stored VMs, without asking Lima.
func (h *Host) Names() []string { return h.m.Store.Names() }

// List returns limabean's VMs by name, with those of the dnsmasq-based limabean.
func (h *Host) List(ctx context.Context) ([]VM, error) {
	return hinted(h.m.List(ctx))
}

// Find returns one of limabean's VMs. Any other Lima VM is ErrConflict.
func (h *Host) Find(ctx context.Context, name string) (*VM, error) {
	return hinted(h.m.Find(ctx, name))
}

// Up creates the VM if need be, starts it, and returns once its policy and lock are
// in force. Options that differ from an existing VM's settings are ErrConflict.
func (h *Host) Up(ctx context.Context, name string, o UpOptions) (*VM, error) {
	return hinted(h.m.Up(ctx, name, o))
}

// Rebuild makes the VM again from its stored definition, keeping its policy, and starts it.
func (h *Host) Rebuild(ctx context.Context, name string, o RebuildOptions) (*VM, error) {
	return hinted(h.m.Rebuild(ctx, name, o))
}

// Stop shuts the VM down.
func (h *Host) Stop(ctx context.Context, name string) error {
	return withHint(h.m.Stop(ctx, name))
}

// Remove deletes the VM with its disk and policy, unless confirm, which may be nil, fails.
func (h *Host) Remove(ctx context.Context, name string, confirm func() error) error {
	return withHint(h.m.Remove(ctx, name, confirm))
}

// Shell runs a command in the VM's login shell as ssh would, or the shell itself if there is none.
func (h *Host) Shell(ctx context.Context, name string, command []string, s Streams) (exit int, err error) {
	return hinted(h.m.Shell(ctx, name, command, s))
}

// Exec runs a command line with bash in the guest's home, without input. ctx's
// deadline also ends it in the guest.
func (h *Host) Exec(ctx context.Context, name, command string, stdout, stderr io.Writer) (exit int, err error) {
	return hinted(h.m.Exec(ctx, name, "", command, Streams{Out: stdout, Err: stderr}))
}
