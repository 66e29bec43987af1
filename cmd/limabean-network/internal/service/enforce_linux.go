package service

import (
	"context"
	"net/netip"
	"reflect"
	"slices"

	"go.uber.org/zap"

	"github.com/limabean/limabean/cmd/limabean-network/internal/netwatch"
	"github.com/limabean/limabean/firewall"
	"github.com/limabean/limabean/policy"
)

// enforce compiles the policy for this moment and these interfaces, and hands
// it to every part. The firewall is first, since it has the last word on a
// lookup in flight. The caller holds s.mu.
func (s *service) enforce() error {
	now := s.time.advance(s.clock)
	for _, rule := range s.file.Rules() {
		if rule.Expired(now) && rule.Until.After(s.time.Passed) {
			s.time.Passed, s.unsaved = rule.Until, true
		}
	}
	// Saved first, so that no crash brings back an older and wider policy.
	saving := make(chan struct{})
	go func() {
		defer close(saving)
		s.save()
	}()
	s.policy = s.file.At(now, s.links.Host...)
	<-saving

	err := s.firewall.Enforce(s.policy, networkOf(s.links))
	s.checker.SetPolicy(s.policy)
	s.recorder.SetLearning(s.policy.Mode() == policy.Learning)
	s.resolver.SetPolicy(s.policy)
	s.given.Store(&shown{s.policy, s.file.Offline()})
	s.show()
	return err
}

// save writes the policy to the state folder if it isn't there yet. The caller holds s.mu.
func (s *service) save() {
	if s.unsaved {
		err := savePolicy(s.opts.stateDir, s.file, s.time)
		s.unsaved = err != nil
		s.faults.set(faultSave, err)
	}
}

// expire ends the rules whose time has come.
func (s *service) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.time.advance(s.clock)
	if next, ok := s.policy.NextExpiry(); ok && !now.Before(next) {
		s.log.Info("a temporary rule has ended", zap.Time("until", next))
		_ = s.enforce() // the firewall keeps trying, and status has the error
	}
}

func networkOf(l netwatch.Links) firewall.Network {
	return firewall.Network{
		Bridges: l.Bridges, Subnets: l.Subnets, Gateways: l.Gateways,
		Listeners: append([]netip.Addr{firewall.Loopback4}, l.Inside...),
	}
}

// relink brings the rules and the listeners in line with the interfaces.
func (s *service) relink(ctx context.Context) error {
	links, err := netwatch.ReadLinks()
	if s.faults.set(faultLinks, err); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(links.Gateways) == 0 {
		// The host is still the host while its route is away.
		links.Gateways, links.Host = s.links.Gateways, s.links.Host
	}
	changed := !reflect.DeepEqual(networkOf(links), networkOf(s.links)) || !slices.Equal(links.Host, s.links.Host)
	if s.links = links; changed {
		_ = s.enforce() // the firewall keeps trying, and status has the error
		s.listen(ctx)
	}
	return nil
}

// tend does what can't wait for an event: it ends temporary rules, follows the
// machine's DNS servers, and tries again what failed.
func (s *service) tend(ctx context.Context) {
	s.expire()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.save()
	s.listen(ctx)
	s.chooseUpstreams()
}

// chooseUpstreams gives the resolver the flags' servers, or else the machine's. The caller holds s.mu.
func (s *service) chooseUpstreams() {
	servers, search := netwatch.ReadServers(netwatch.ResolvConfs, s.links.Own)
	if len(s.opts.upstreams) > 0 {
		servers = s.opts.upstreams
	}
	if !slices.Equal(search, s.search) {
		s.search = search
		s.recorder.SetSearch(search)
	}
	if last := s.upstreams.Swap(&servers); last == nil || !slices.Equal(*last, servers) {
		s.log.Info("upstream servers", zap.Stringers("servers", servers))
		s.resolver.SetUpstreams(servers)
	}
}
