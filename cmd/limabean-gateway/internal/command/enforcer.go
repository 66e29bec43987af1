package command

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/cmd/limabean-gateway/internal/lima"
	"github.com/limabean/limabean/firewall/gateway"
	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/resolver"
)

const sweepEvery = time.Minute

// An enforcer is the gateway as the service's Enforcer, with the sockets that its parent gave it.
type enforcer struct {
	gateway   *gateway.Gateway
	secrets   *gateway.Secrets // nil if there are none
	service   *service.Service
	log       *zap.Logger
	runDir    string
	upstreams []netip.AddrPort

	control  *control.Control
	endpoint net.Listener // nil without Lima
}

// open reads the policy and makes the gateway.
func (e *enforcer) open(cfg service.Config) error {
	boot, err := bootID()
	if err != nil {
		return fmt.Errorf("identifying this boot: %w", err)
	}
	proxies, err := control.ProxiesFromEnvironment()
	if err != nil {
		return err
	}
	proxy, err := e.openProxy(&cfg)
	if err != nil {
		return err
	}
	if e.service, err = service.New(cfg); err != nil {
		return err
	}
	proxy.Roots = sync.OnceValue(func() *x509.CertPool { return control.ExtraRoots(context.Background()).Pool() })
	proxy.Sent = e.service.RecordSent
	e.gateway, err = gateway.New(gateway.Config{
		Guest: netip.PrefixFrom(setup.GuestAddr, setup.Subnet.Bits()), Router: setup.HostAddr, Forwarder: setup.ForwarderPort, Proxies: proxies,
		RunDir: cfg.RunDir, StateDir: cfg.StateDir, Boot: boot, Uptime: cfg.Clock.Uptime, Proxy: proxy,
		Failed: e.service.RecordFailure, Refused: e.service.RecordRefusal, Advice: e.service.Advice, Learned: e.service.RecordConnection,
	})
	return err
}

func (e *enforcer) Host() []netip.Prefix { return []netip.Prefix{netip.PrefixFrom(setup.HostAddr, 32)} }
func (e *enforcer) Sweep()               { e.gateway.Sweep() }

func (e *enforcer) Policy() *policy.Policy { return e.gateway.Policy() }

func (e *enforcer) Renew(name policy.Name, addrs []netip.Addr) bool {
	return e.gateway.Renew(name, addrs)
}

func (e *enforcer) Admit(name policy.Name, addrs []netip.Addr) (bool, error) {
	return e.gateway.Admit(name, addrs)
}

func (e *enforcer) Enforce(p *policy.Policy) error {
	e.gateway.Enforce(p)
	return nil
}

func (e *enforcer) State() service.State {
	status := e.gateway.Status()
	state := service.State{
		Policy: status.Policy, Addresses: status.Addresses, Unsaved: status.Unsaved,
		Listeners: []string{netip.AddrPortFrom(setup.HostAddr, 53).String()},
	}
	for _, server := range e.upstreams {
		state.Upstreams = append(state.Upstreams, server.String())
	}
	if len(e.upstreams) == 0 {
		state.Upstreams = []string{"system"}
	}
	return state
}

func (e *enforcer) Run(ctx context.Context, dns *resolver.Resolver, ready func()) error {
	if len(e.upstreams) > 0 {
		dns.SetUpstreams(e.upstreams)
	} else {
		dns.UseSystem()
	}
	g, ctx := errgroup.WithContext(ctx)
	datagrams, streams := e.gateway.DNS()
	g.Go(func() error { return dns.ServePacket(ctx, datagrams) })
	g.Go(func() error { return dns.ServeTCP(ctx, streams) })
	if e.endpoint != nil {
		guestAPI := e.gateway.Listen(api.GuestAPI)
		g.Go(func() error { return e.service.ServeGuest(ctx, guestAPI) })
		g.Go(func() error {
			return lima.ServeEndpoint(ctx, e.endpoint, e.gateway, e.runDir, func(portsErr error) {
				if portsErr != nil {
					e.log.Error("can't forward every port again", zap.Error(portsErr))
				}
				ready()
			})
		})
	} else {
		ready()
	}
	g.Go(func() error { return e.obey(ctx) })
	g.Go(func() error {
		for sweep := time.Tick(sweepEvery); ; {
			select {
			case <-ctx.Done():
				return nil
			case <-sweep:
				e.Sweep()
			}
		}
	})
	return g.Wait()
}
