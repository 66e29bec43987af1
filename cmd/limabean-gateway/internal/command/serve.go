package command

import (
	"fmt"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/cmd/limabean-gateway/internal/keeper"
	"github.com/limabean/limabean/firewall/gateway/control"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Be the network of one Lima VM",
		Long: `Be the network of one Lima VM, until that VM stops or this is sent SIGTERM.
limabean up --gateway runs this. Once it has ended, the VM can't start without it.`,
		Example: "  limabean-gateway serve --network ~/.lima/_networks/agent --policy network.conf --run-dir run --state-dir state",
		Args:    cobra.NoArgs,
	}
	opts := addOptions(cmd)
	portTexts := cmd.Flags().StringSlice("port", nil, "a TCP port of the guest to have on localhost, as `[HOST:]GUEST`; repeatable")
	network := cmd.Flags().String("network", "", "Lima's `DIR` for the VM's network")
	_ = cmd.MarkFlagRequired("network") // The flag exists.

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var ports []control.Forward
		for _, text := range *portTexts {
			port, err := control.ParseForward(text)
			if err != nil {
				return fmt.Errorf("--port: %w", err)
			}
			ports = append(ports, port)
		}
		runtime.GOMAXPROCS(1) // The keeper only copies, and idle threads would spin after each frame.
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
		defer stop()
		return keeper.Run(ctx, keeper.Config{
			NetworkDir: *network, RunDir: opts.runDir, Ports: ports,
			WorkerArgs: append([]string{"worker", "--lima"}, opts.args()...), Log: service.NewLogger(cmd.ErrOrStderr()),
		})
	}
	return cmd
}
