package mcp

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

// Commands returns mcp.
func Commands(a *cli.App) []*cobra.Command { return []*cobra.Command{mcpCommand(a)} }

func mcpCommand(a *cli.App) *cobra.Command {
	o := Options{Version: a.Version}
	var most spec.PolicyFlags
	cmd := &cobra.Command{
		Use:   "mcp [--max-allow X...]",
		Short: "Let an agent make and use sandboxes, over MCP",
		Long: `Serve the Model Context Protocol on standard input and output.

The tools create, list, start and stop VMs, run commands in them and read their
network logs. None changes the policy of a VM that exists, takes a host path or
runs anything on the host. They see only the VMs that a client made, and those
that you name with --vm.

A client's VM is locked or behind the gateway. The client chooses its rules: any
public site, or with --max-allow, --max-read or --max-push only what those name.`,
		Example: `  claude mcp add limabean -- limabean mcp --max-read github,python
  codex mcp add limabean -- limabean mcp --max-allow github npm --allow-destructive
  limabean mcp --vm app`,
		ValidArgsFunction: cli.CompletePresets,
		Args: func(cmd *cobra.Command, args []string) error {
			// Further arguments belong to --max-allow only if no other flag could claim them.
			if len(most.Allow) > 0 && len(most.Read)+len(most.Push)+len(o.VMs) == 0 {
				return nil
			}
			return cli.Takes(0)(cmd, args)
		},
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) (err error) {
			if most.Allow = append(most.Allow, args...); most.Given() {
				list, err := spec.ParseNew(m.Reporter, most)
				if err != nil {
					return err
				}
				o.Ceiling = NewCeiling(list.Rules)
			}
			for i, name := range o.VMs {
				if o.VMs[i], err = cli.ResolveName(m, name); err != nil {
					return err
				}
			}
			if ui.IsTerminal(a.In) {
				a.Note("this server is meant to be started by an MCP client; see: limabean mcp --help")
			}
			return Serve(ctx, m, o, a.In, a.Out)
		}),
	}
	f := cmd.Flags()
	f.StringArrayVar(&most.Allow, "max-allow", nil, "let VMs allow `X`, and nothing beyond the --max flags (repeatable)")
	f.StringArrayVar(&most.Read, "max-read", nil, "let VMs read `X`, and nothing beyond the --max flags (repeatable)")
	f.StringArrayVar(&most.Push, "max-push", nil, "let VMs push to `REPO[:BRANCHES]`, and nothing beyond the --max flags (repeatable)")
	f.StringSliceVar(&o.VMs, "vm", nil, "let the tools use your VM `NAME` too, with its mounts and secrets (repeatable)")
	f.BoolVar(&o.AllowDestructive, "allow-destructive", false, "offer the delete_vm tool")
	cli.CompleteFlags(cmd, cli.CompletePresets, "max-allow", "max-read")
	cli.CompleteFlags(cmd, a.CompleteVM, "vm")
	return cmd
}
