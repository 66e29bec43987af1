package cli

import (
	"context"

	"github.com/limabean/limabean/hostctl/internal/mcp"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/spf13/cobra"
)

func (a *app) mcpCommand() *cobra.Command {
	o := mcp.Options{Version: a.version}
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
		ValidArgsFunction: completePresets,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("max-allow") {
				return nil
			}
			return takes(0)(cmd, args)
		},
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if len(maxAllow) > 0 {
				list, err := rules.ParseNew(m.Reporter, append(maxAllow, args...), false)
				if err != nil {
					return err
				}
				o.Ceiling = mcp.NewCeiling(list.Targets)
			}
			if isTerminal(a.in) {
				a.note("this server is meant to be started by an MCP client; see: limabean mcp --help")
			}
			return mcp.Serve(ctx, m, o, a.in, a.out)
		}),
	}
	cmd.Flags().StringArrayVar(&maxAllow, "max-allow", nil, "make and use only locked VMs that allow no more than `X` (repeatable)")
	cmd.Flags().BoolVar(&o.AllowDestructive, "allow-destructive", false, "offer the delete_vm tool")
	completeFlags(cmd, completePresets, "max-allow")
	return cmd
}
