// Package serve is `limabean-network serve`: the service, with the guest's
// nftables firewall as its enforcer.
package serve

import (
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/cmd/limabean-network/internal/lock"
	"github.com/limabean/limabean/firewall"
	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/resolver"
)

// heapTarget makes the collector work harder, and not the heap double, when
// a flood has filled every table. It keeps the process under 96 MiB.
const heapTarget = 68 << 20

// Command returns the serve command.
func Command(version string, clock service.Clock) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Answer DNS and enforce the policy",
		Long: `Answer DNS and enforce the policy in this network namespace, until stopped.
The rules stay when it stops. It needs CAP_NET_ADMIN and CAP_NET_BIND_SERVICE.`,
		Example: "  limabean-network serve --policy network.conf --upstream 192.0.2.53",
		Args:    cobra.NoArgs,
	}
	cfg := service.Config{Version: version, Clock: clock, SocketMode: 0o666, DNS: resolver.Config{Control: firewall.MarkUpstream}}
	flags := cmd.Flags()
	flags.StringVar(&cfg.PolicyFile, "policy", setup.SharedDir+"/"+setup.PolicyName, "the policy `FILE`")
	flags.StringVar(&cfg.RunDir, "run-dir", setup.RunDir, "the `DIR` for the status socket and the log")
	flags.StringVar(&cfg.StateDir, "state-dir", setup.StateDir, "the `DIR` for what outlasts a restart")
	upstreams := flags.StringSlice("upstream", nil, "a DNS server's `ADDR`, with an optional port; repeatable (default: the machine's own)")
	noVM := flags.Bool("no-vm", false, "word refusals for limabean run, not for a VM")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		servers, err := service.ParseUpstreams(*upstreams)
		if err != nil {
			return err
		}
		debug.SetMemoryLimit(heapTarget)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
		var tuning sync.WaitGroup
		defer tuning.Wait()
		defer stop()
		tuning.Go(func() {
			// Thousands of checked connections need more, and the collector would spin without it.
			_ = service.Poll(ctx, func() { debug.SetMemoryLimit(max(heapTarget, int64(runtime.NumGoroutine())*(12<<10))) })
		})
		cfg.Log, cfg.Lock = service.NewLogger(cmd.ErrOrStderr()), lock.Reporter(cfg.RunDir)
		name := &vmName{setupFile: filepath.Join(filepath.Dir(cfg.PolicyFile), setup.SetupName)}
		if !*noVM {
			cfg.VM = name.String
		}
		cfg.Ready = func() {
			if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
				cfg.Log.Warn("can't tell systemd that the service is ready", zap.Error(err))
			}
			debug.FreeOSMemory() // An idle service would keep its start-up's garbage.
		}
		s, err := service.New(cfg)
		if err != nil {
			return err
		}
		e, err := openEnforcer(s, cfg, servers, name)
		if err != nil {
			return err
		}
		defer e.Close()
		return s.Run(ctx, e)
	}
	return cmd
}
