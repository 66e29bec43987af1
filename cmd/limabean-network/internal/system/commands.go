//go:build linux

package system

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// systemPath is where root's programs are looked for, whoever started us.
const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin"

// Commands returns apply, and the hidden commands that systemd runs as root.
func Commands(version string) []*cobra.Command {
	throughSudo := os.Getenv("SUDO_UID") != ""
	return []*cobra.Command{{
		Use:   "apply",
		Short: "Bring the lock and the DNS settings in line with the policy",
		Long: `Apply locks or unlocks the VM as the host's policy says, repairs the lock and the
system's DNS settings, audits the lock, and has the service reload the policy.
It starts the service if that was stopped.

It runs by itself at boot and whenever the policy changes. It is also the one
command that a locked user may run with sudo. While limabean set is waiting for
packages, it starts their installation first.`,
		Example: "  sudo limabean-network apply",
		Args:    cobra.NoArgs,
		RunE: asRoot(func(ctx context.Context, g *guest, _ []string) error {
			if scheduled, err := g.schedulePackages(ctx); scheduled || err != nil {
				return err // That step ends with an apply.
			}
			if g.behindGateway() {
				return errGateway
			}
			if throughSudo {
				return g.applyThroughSystemd(ctx)
			}
			return errors.Join(g.Systemctl(ctx, "start", serviceUnit), g.apply(ctx), g.reload(ctx))
		}),
	}, {
		Use:    "audit",
		Short:  "Audit the lock without repairing it, or apply a changed policy",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: asRoot(func(ctx context.Context, g *guest, _ []string) error {
			if g.behindGateway() {
				return errGateway
			}
			return g.audit(ctx)
		}),
	}, {
		Use:    "boot [USER]",
		Short:  "Install this binary and bring the policy into force",
		Hidden: true,
		Args:   cobra.MaximumNArgs(1),
		RunE: asRoot(func(ctx context.Context, g *guest, args []string) error {
			g.log.Printf("starting limabean-network %s", version)
			return g.boot(ctx, strings.Join(args, ""))
		}),
	}, {
		Use:    "packages",
		Short:  "Install the packages that the host is waiting for, then apply the policy",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   asRoot(func(ctx context.Context, g *guest, _ []string) error { return g.addPackages(ctx) }),
	}, {
		Use:    "trust-container FILE",
		Short:  "Add the VM's trusted roots to the configuration that runc is about to read",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE:   asRoot(func(_ context.Context, g *guest, args []string) error { return g.trustContainer(args[0]) }),
	}, {
		Use:    "provision",
		Short:  "Make this builder's disk a base",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   asRoot(func(ctx context.Context, g *guest, _ []string) error { return g.provision(ctx) }),
	}}
}

func asRoot(run func(context.Context, *guest, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if os.Geteuid() != 0 {
			return errors.New("only root can do this: try sudo limabean-network " + cmd.Name())
		}
		// Nothing that a caller of sudo chose may reach root's programs.
		syscall.Umask(0o022)
		os.Clearenv()
		if err := os.Setenv("PATH", systemPath); err != nil {
			return err
		}
		return run(cmd.Context(), localGuest(cmd.ErrOrStderr()), args)
	}
}
