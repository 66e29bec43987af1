package command

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/miekg/dns"
	"github.com/spf13/cobra"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/resolver"
)

// heapTarget makes the collector work harder, and not the heap double, when a
// flood has filled every table. It keeps the keeper and worker under 128 MiB.
const heapTarget = 88 << 20

func workerCommand(version string, clock service.Clock) *cobra.Command {
	cmd := &cobra.Command{
		Use:    "worker",
		Short:  "Serve the links that come on descriptor 3, for the keeper or limabean run",
		Hidden: true,
		Args:   cobra.NoArgs,
	}
	opts := addOptions(cmd)
	noVM := cmd.Flags().Bool("no-vm", false, "word refusals for limabean run, not for a VM")
	lima := cmd.Flags().Bool("lima", false, "descriptor 4 is Lima's endpoint, and the parent is the keeper")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		e := &enforcer{log: service.NewLogger(cmd.ErrOrStderr()), runDir: opts.runDir}
		if e.control, err = control.OpenControl(os.NewFile(control.ControlFD, "control")); err != nil {
			return fmt.Errorf("only serve and limabean run can start a worker: %w", err)
		}
		if *lima {
			defer func() {
				if err != nil {
					e.control.Fail(err)
					err = errReported
				}
			}()
			if e.endpoint, err = inheritEndpoint(); err != nil {
				return err
			}
		}
		if e.upstreams, err = service.ParseUpstreams(opts.upstreams); err != nil {
			return err
		}
		debug.SetMemoryLimit(heapTarget)
		// The VM or the command shares these cores, and waking idle threads for each ACK costs it more than they gain.
		runtime.GOMAXPROCS(max(1, runtime.GOMAXPROCS(0)/2))
		// A terminal's signals are for the parent, whose end is this process's too.
		signal.Ignore(syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM)
		defer stop()

		cfg := service.Config{
			Version: version, PolicyFile: opts.policy, RunDir: opts.runDir, StateDir: opts.stateDir,
			Gateway: true, SocketMode: 0o600, Clock: clock, Log: e.log,
			DNS:   resolver.Config{IPv4Only: true, Hosts: map[policy.Name]netip.Addr{policy.Host: setup.HostAddr}},
			Ready: func() { _ = e.control.Send(control.Ready, nil) }, // Run notices if the parent has gone.
		}
		if !*noVM {
			cfg.VM = func() string { return opts.name }
		} else if conf, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
			cfg.Search = service.SearchDomains(conf) // The command keeps the computer's.
		}
		if err := e.open(cfg); err != nil {
			return err
		}
		defer e.gateway.Close()
		if e.secrets != nil {
			defer e.secrets.Close()
			// Status has the errors. A run needs them before its command starts, but
			// a VM's network must not wait for a password manager.
			if check := func() { _ = e.secrets.Check(ctx) }; *noVM {
				check()
			} else {
				go check()
			}
		}
		if err := e.service.Run(ctx, e); !errors.Is(err, errDismissed) {
			return err
		}
		return nil
	}
	return cmd
}

func inheritEndpoint() (net.Listener, error) {
	f := os.NewFile(control.ControlFD+1, "endpoint")
	defer f.Close()
	return net.FileListener(f)
}
