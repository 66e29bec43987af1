package service

import (
	"fmt"
	"net/netip"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/limabean/limabean/firewall"
)

// heapTarget makes the collector work harder, and not the heap double, when
// a flood has filled every table. It keeps the process under 96 MiB.
const heapTarget = 68 << 20

type options struct {
	version, policy, runDir, stateDir string
	upstreams                         []netip.AddrPort
	noVM                              bool
}

// Command returns the serve command.
func Command(version string, clock Clock) *cobra.Command {
	opts := options{version: version}
	var upstreams []string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Answer DNS and enforce the policy",
		Long: `Answer DNS and enforce the policy in this network namespace, until stopped.
The rules stay when it stops. It needs CAP_NET_ADMIN and CAP_NET_BIND_SERVICE.`,
		Example: "  limabean-network serve --policy network.conf --upstream 192.0.2.53",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, text := range upstreams {
				server, err := parseServer(text)
				if err != nil {
					return err
				}
				opts.upstreams = append(opts.upstreams, server)
			}
			debug.SetMemoryLimit(heapTarget)
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			encoding := zap.NewProductionEncoderConfig()
			encoding.EncodeTime = zapcore.RFC3339TimeEncoder
			log := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.Lock(zapcore.AddSync(cmd.ErrOrStderr())), zap.InfoLevel))
			return serve(ctx, opts, clock, log)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.policy, "policy", "/mnt/host/limabean/network.conf", "the policy `FILE`")
	flags.StringVar(&opts.runDir, "run-dir", "/run/limabean-network", "the `DIR` for the status socket and the log")
	flags.StringVar(&opts.stateDir, "state-dir", "/var/lib/limabean-network", "the `DIR` for what outlasts a restart")
	flags.StringSliceVar(&upstreams, "upstream", nil, "a DNS server's `ADDR`, with an optional port; repeatable (default: the machine's own)")
	flags.BoolVar(&opts.noVM, "no-vm", false, "word refusals for limabean run, not for a VM")
	return cmd
}

func parseServer(text string) (netip.AddrPort, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(addr.Unmap(), firewall.DNSPort), nil
	}
	server, err := netip.ParseAddrPort(text)
	if err != nil || server.Port() == 0 {
		return server, fmt.Errorf("--upstream %q is no address; write 192.0.2.53, 192.0.2.53:5353 or [2001:db8::53]:5353", text)
	}
	return netip.AddrPortFrom(server.Addr().Unmap(), server.Port()), nil
}
