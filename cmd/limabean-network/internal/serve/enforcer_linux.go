package serve

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/cmd/limabean-network/internal/netwatch"
	"github.com/limabean/limabean/firewall"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/resolver"
)

// An enforcer is the firewall, kept in step with the guest's interfaces and DNS settings.
type enforcer struct {
	*firewall.Firewall
	checker *firewall.NameCheck
	service *service.Service
	name    *vmName
	log     *zap.Logger
	dns     *resolver.Resolver
	// fixed are the servers of --upstream.
	fixed   []netip.AddrPort
	links   atomic.Pointer[netwatch.Links]
	serving sync.WaitGroup

	// mu guards the fields below it.
	mu sync.Mutex
	// listenAt follows links only once the rules have, so that a listener in status can be reached.
	listenAt  []netip.Addr
	listeners map[endpoint]context.CancelFunc
	upstreams []netip.AddrPort
	search    []policy.Name
}

func openEnforcer(s *service.Service, cfg service.Config, upstreams []netip.AddrPort, name *vmName) (*enforcer, error) {
	links, err := netwatch.ReadLinks()
	if err != nil {
		return nil, fmt.Errorf("listing the interfaces: %w", err)
	}
	listenAt := networkOf(&links).Listeners
	for _, server := range upstreams {
		if server.Port() == firewall.DNSPort && slices.Contains(listenAt, server.Addr()) {
			return nil, fmt.Errorf("--upstream %s is this service itself", server)
		}
	}
	e := &enforcer{service: s, name: name, log: cfg.Log, fixed: upstreams, listenAt: listenAt, listeners: map[endpoint]context.CancelFunc{}}
	e.links.Store(&links)
	e.Firewall, err = firewall.Open(firewall.Config{
		StateDir: cfg.StateDir, Uptime: cfg.Clock.Uptime, Log: cfg.Log,
		Refused: s.RecordRefusal, Learned: s.RecordConnection, Lost: s.RecordLoss,
	})
	if err != nil {
		return nil, err
	}
	e.checker = e.NameCheck(s.Advice)
	return e, nil
}

func networkOf(l *netwatch.Links) firewall.Network {
	return firewall.Network{
		Bridges: l.Bridges, Subnets: l.Subnets, Gateways: l.Gateways,
		Listeners: append([]netip.Addr{firewall.Loopback4}, l.Inside...),
	}
}

func (e *enforcer) Host() []netip.Prefix { return e.links.Load().Host }

// isContainer reports whether client is on a container bridge, and is not the bridge itself.
func (e *enforcer) isContainer(client netip.Addr) bool {
	links, client := e.links.Load(), client.Unmap()
	return slices.ContainsFunc(links.Subnets, func(p netip.Prefix) bool { return p.Contains(client) }) && !slices.Contains(links.Own, client)
}

func (e *enforcer) Enforce(p *policy.Policy) error {
	err := e.Firewall.Enforce(p, networkOf(e.links.Load()))
	e.checker.Review()
	return err
}

func (e *enforcer) State() service.State {
	table := e.Status()
	state := service.State{Policy: table.Policy, Addresses: table.Addresses, Repairs: table.Repairs, Fault: table.Fault, Unsaved: table.Unsaved}
	e.mu.Lock()
	defer e.mu.Unlock()
	for l := range e.listeners {
		if l.network == "udp" {
			state.Listeners = append(state.Listeners, l.addr.String())
		}
	}
	slices.Sort(state.Listeners)
	for _, server := range e.upstreams {
		state.Upstreams = append(state.Upstreams, server.String())
	}
	return state
}

func (e *enforcer) Run(ctx context.Context, dns *resolver.Resolver, ready func()) error {
	defer e.serving.Wait()
	g, ctx := errgroup.WithContext(ctx)
	e.dns = dns
	e.service.SetContainers(e.isContainer)
	// Polling retries the listeners that failed, and follows resolv.conf.
	poll := func() {
		e.chooseUpstreams()
		e.listen(ctx)
	}
	poll()
	e.name.load()
	g.Go(func() error { return service.Poll(ctx, e.name.load) })
	g.Go(func() error { return e.Firewall.Run(ctx) })
	g.Go(func() error {
		netwatch.FollowLinks(ctx, func() error { return e.readLinks(ctx) })
		return nil
	})
	g.Go(func() error { return service.Poll(ctx, poll) })
	ready()
	return g.Wait()
}

// readLinks brings the rules and the listeners in line with the interfaces.
func (e *enforcer) readLinks(ctx context.Context) error {
	links, err := netwatch.ReadLinks()
	if e.service.SetFault("interfaces", err); err != nil {
		return err
	}
	last := e.links.Load()
	if len(links.Gateways) == 0 {
		// The host's address stays closed while the route to it is away.
		links.Gateways, links.Host = last.Gateways, last.Host
	}
	e.links.Store(&links)
	if !reflect.DeepEqual(networkOf(&links), networkOf(last)) || !slices.Equal(links.Host, last.Host) {
		_ = e.service.Refresh() // The firewall keeps trying, and status has the error.
		e.mu.Lock()
		e.listenAt = networkOf(&links).Listeners
		e.mu.Unlock()
		e.listen(ctx)
	}
	return nil
}

// chooseUpstreams gives the resolver the servers of --upstream, or else the machine's.
func (e *enforcer) chooseUpstreams() {
	servers, search, err := netwatch.ReadServers(netwatch.ResolvConfs, e.links.Load().Own)
	if len(e.fixed) > 0 {
		servers = e.fixed
	} else if err != nil {
		return // The servers of the last poll stay.
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil && !slices.Equal(search, e.search) {
		e.search = search
		e.service.SetSearch(search)
	}
	if !slices.Equal(servers, e.upstreams) {
		e.upstreams = servers
		e.log.Info("upstream servers", zap.Stringers("servers", servers))
		e.dns.SetUpstreams(servers)
	}
}
