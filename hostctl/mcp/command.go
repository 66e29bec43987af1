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
	var maxAllow []string
	cmd := &cobra.Command{
		Use:   "mcp [--max-allow X...]",
		Short: "Let an agent make and use sandboxes, over MCP",
		Long: `Serve the Model Context Protocol on standard input and output.

The tools create, list, start and stop VMs, run commands in them and read their
network logs. None changes the policy of a VM that exists, takes a host path or
runs anything on the host. Without --max-allow, the client can make an open VM,
and can use every limabean VM.`,
		Example: `  claude mcp add limabean -- limabean mcp --max-allow github,python
  codex mcp add limabean -- limabean mcp --max-allow github npm --allow-destructive`,
		ValidArgsFunction: cli.CompletePresets,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("max-allow") {
				return nil
			}
			return cli.Takes(0)(cmd, args)
		},
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if len(maxAllow) > 0 {
				list, err := spec.ParseNew(m.Reporter, spec.PolicyFlags{Allow: append(maxAllow, args...)})
				if err != nil {
					return err
				}
				o.Ceiling = NewCeiling(spec.Targets(list.Rules))
			}
			if ui.IsTerminal(a.In) {
				a.Note("this server is meant to be started by an MCP client; see: limabean mcp --help")
			}
			return Serve(ctx, m, o, a.In, a.Out)
		}),
	}
	cmd.Flags().StringArrayVar(&maxAllow, "max-allow", nil, "make and use only locked VMs that allow no more than `X` (repeatable)")
	cmd.Flags().BoolVar(&o.AllowDestructive, "allow-destructive", false, "offer the delete_vm tool")
	cli.CompleteFlags(cmd, cli.CompletePresets, "max-allow")
	return cmd
}
