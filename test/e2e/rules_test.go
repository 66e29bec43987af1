//go:build linux

package e2e

import (
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

// wantNoName checks that a name is refused to every client, and never asked upstream.
func (s *scene) wantNoName(name string) {
	s.t.Helper()
	before := s.Upstream.Asked(name)
	for _, from := range s.clients {
		if reply := from.Query(name, dns.TypeA); reply.Rcode != dns.RcodeNameError {
			s.t.Errorf("want NXDOMAIN for %s:\n%s", name, reply)
		}
	}
	if s.Upstream.Asked(name) != before {
		s.t.Errorf("%s was asked upstream", name)
	}
}

func TestDenyRuleForAName(t *testing.T) {
	eachLock(t, func(s *scene, lock string) {
		gist := s.name("gist.good.test", "203.0.113.1", "2001:db8::1")
		s.echo(gist, 5000)
		s.echo(s.cdn, 22, 5000)
		service := s.Serve(lock + "allow good.test\n")
		s.Guest.Resolve("good.test")
		s.Guest.Resolve("gist.good.test")
		wire := s.Watch()
		kept, cut := s.openAll(s.cdn, 5000), append(s.openAll(gist, 5000), s.openAll(s.cdn, 22)...)

		service.SetPolicy(lock + "allow good.test\nallow raw.gist.good.test\ndeny gist.good.test\ndeny good.test:22\n")
		s.wantCut(cut...)
		s.wantAlive(kept...)
		s.wantNoName("gist.good.test")
		s.wantNoName("raw.gist.good.test")
		s.Guest.Resolve("good.test")
		s.wantClosed(wire, "tcp", gist, 5000)
		s.wantClosed(wire, "tcp", s.cdn, 22)
		s.wantClosed(wire, "udp", s.cdn, 22)
	})
}

func TestDenyRulesWithoutAnAllowlist(t *testing.T) {
	for _, mode := range []string{"open", "learn"} {
		t.Run(mode, func(t *testing.T) {
			s := newScene(t)
			denied := s.name("denied.test", "203.0.113.1", "2001:db8:1::1")
			s.echo(s.cdn, 5000)
			s.Serve(mode + "\ndeny evil.test\ndeny 203.0.113.0/24\ndeny 2001:db8:1::/48\n")
			s.wantNoName("evil.test")
			s.wantOpen("tcp", s.cdn, 5000) // a denied name gets NXDOMAIN and nothing more
			s.wantClosed(s.Watch(), "tcp", denied, 5000)
		})
	}
}

func TestPortRule(t *testing.T) {
	eachLock(t, func(s *scene, lock string) {
		s.echo(s.cdn, 5432, 5433)
		service := s.Serve(lock + "allow good.test:5432\n")
		wire := s.Watch()
		s.wantClosed(wire, "tcp", s.cdn, 5432) // not looked up yet
		s.Guest.Resolve("good.test")
		for _, network := range []string{"tcp", "udp"} {
			s.wantOpen(network, s.cdn, 5432)
			s.wantClosed(wire, network, s.cdn, 5433)
		}
		s.wantLogged(service, "good.test", 5433, policy.PortNotAllowed)

		kept := s.openAll(s.cdn, 5432)
		service.SetPolicy(lock + "allow good.test\n")
		cut := s.openAll(s.cdn, 5433)
		service.SetPolicy(lock + "allow good.test:5432\n")
		s.wantCut(cut...)
		s.wantAlive(kept...)
	})
}

func TestAddressAndRangeRules(t *testing.T) {
	eachLock(t, func(s *scene, lock string) {
		single := s.name("single.test", "10.99.0.1", "fd99::1")
		inside := s.name("inside.test", "203.0.113.127", "2001:db8:1:ffff::1")
		outside := s.name("outside.test", "10.99.0.2", "203.0.113.128", "2001:db8:2::1")
		s.echo(single, 443, 5000)
		s.echo(inside, 443, 5000)
		service := s.Serve(lock + "allow 10.99.0.1\nallow fd99::1\nallow 203.0.113.0/25:443\nallow [2001:db8:1::/48]:443\n")
		wire := s.Watch()
		for _, network := range []string{"tcp", "udp"} {
			s.wantOpen(network, single, 443)
			s.wantOpen(network, single, 5000)
			s.wantOpen(network, inside, 443)
			s.wantClosed(wire, network, inside, 5000)
			s.wantClosed(wire, network, outside, 443)
		}
		s.wantNoName("single.test")

		kept, cut := s.openAll(single, 5000), s.openAll(inside, 443)
		service.SetPolicy(lock + "allow 10.99.0.1\nallow fd99::1\n")
		s.wantCut(cut...)
		s.wantAlive(kept...)
	})
}

func TestOrderOfRules(t *testing.T) {
	eachLock(t, func(s *scene, lock string) {
		s.echo(s.cdn, 5000, 5001)
		const addresses = "allow 198.51.100.10\nallow 2001:db8::10\n"
		service := s.Serve(lock + "deny good.test\n" + addresses)
		wire := s.Watch()
		s.wantOpen("tcp", s.cdn, 5000) // an allowed address beats a denied name

		service.SetPolicy(lock + "allow good.test\n" + addresses + "deny 198.51.100.0/24:5001\ndeny [2001:db8::/32]:5001\n")
		s.Guest.Resolve("good.test")
		s.wantOpen("tcp", s.cdn, 5000)
		s.wantClosed(wire, "tcp", s.cdn, 5001) // a denied address beats both

		service.SetPolicy(lock + "allow good.test\ndeny 198.51.100.0/24\ndeny 2001:db8::/32\n")
		if got := lab.Addresses(s.Guest.Query("good.test", dns.TypeA)); len(got) > 0 {
			s.t.Errorf("the answer has the denied %v", got)
		}
		s.wantClosed(wire, "tcp", s.cdn, 5000)
	})
}

func TestOfflineRule(t *testing.T) {
	eachLock(t, func(s *scene, lock string) {
		s.name("ntp.ubuntu.com", "203.0.113.123")
		s.echo(s.cdn, 5000)
		service := s.Serve(lock + "allow good.test\n")
		s.Guest.Resolve("good.test")
		open := s.openAll(s.cdn, 5000)

		service.SetPolicy(lock + "offline\n")
		s.wantCut(open...)
		s.wantNoName("good.test")
		s.wantNoName("ntp.ubuntu.com")
		s.wantClosed(s.Watch(), "tcp", s.cdn, 5000)
		if status := service.Status(); status.Mode != policy.Allowlist || !status.Offline {
			s.t.Errorf("status is %+v", status)
		}
	})
}

func TestUntilRuleStaysEnded(t *testing.T) {
	eachLock(t, func(s *scene, lock string) {
		raw := s.name("raw.test", "203.0.113.1")
		s.echo(s.cdn, 5000)
		s.echo(raw, 5000)
		until := " until " + time.Now().Add(time.Hour).UTC().Format(time.RFC3339) + "\n"
		service := s.NewService(lock + "allow good.test" + until + "allow 203.0.113.1" + until)
		service.Program = lab.Labserve
		service.Start()
		s.Guest.Resolve("good.test")
		wire := s.Watch()
		open := append(s.openAll(s.cdn, 5000), s.openAll(raw, 5000)...)
		wantClosed := func() {
			s.t.Helper()
			s.wantNoName("good.test")
			s.wantNoName("evil.test") // with no rule left, the network is closed, not open
			s.wantClosed(wire, "tcp", append(raw, s.cdn...), 5000)
		}

		service.StepClock(2*time.Hour, 2*time.Hour)
		s.wantCut(open...)
		wantClosed()

		service.StepClock(0, -24*time.Hour)
		wantClosed()
		service.Kill()
		service.Start()
		wantClosed()
	})
}

func TestSettingTheClockBackDoesNotExtendARule(t *testing.T) {
	s := newScene(t)
	service := s.NewService("locked\nallow good.test until " + time.Now().Add(time.Hour).UTC().Format(time.RFC3339) + "\n")
	service.Program = lab.Labserve
	service.Start()
	service.StepClock(time.Minute, -24*time.Hour)
	s.Guest.Resolve("good.test")
	service.StepClock(2*time.Hour, 2*time.Hour)
	s.wantNoName("good.test")
}

func TestUntilRuleEndsUnasked(t *testing.T) {
	s := newScene(t)
	s.echo(s.cdn, 5000)
	service := s.Serve(lockedToGood)
	s.Guest.Resolve("good.test")
	open := s.openAll(s.cdn, 5000)
	end := time.Now().Add(3 * time.Second).Truncate(time.Second)
	service.SetPolicy("locked\nallow good.test until " + end.UTC().Format(time.RFC3339) + "\n")
	for _, c := range open {
		if _, err := c.Read(make([]byte, 1)); !lab.Refused(err) || time.Now().Before(end) {
			t.Errorf("%s before the rule's end: %v", time.Until(end), err)
		}
	}
}

func TestHostRule(t *testing.T) {
	eachLock(t, func(s *scene, lock string) {
		host := []netip.Addr{lab.Gateway}
		s.Zone.Set("rebind.good.test", lab.Gateway, lab.Gateway6)
		s.echo(host, 5000, 5001)
		s.echo([]netip.Addr{lab.Gateway6}, 5000)
		service := s.Serve(lock + "allow good.test\nallow rebind.good.test\n")
		wire := s.Watch()
		s.Guest.Query("rebind.good.test", dns.TypeA)
		s.Guest.Query("rebind.good.test", dns.TypeAAAA)
		s.wantClosed(wire, "tcp", []netip.Addr{lab.Gateway, lab.Gateway6}, 5000)

		service.SetPolicy(lock + "allow host.lima.internal:5000\n")
		kept := s.openAll(host, 5000)
		s.wantClosed(wire, "tcp", host, 5001)

		service.SetPolicy(lock + "allow host.lima.internal\n")
		s.wantOpen("tcp", host, 5001)
		s.wantOpen("udp", host, 5001)
		s.wantAlive(kept...)

		service.SetPolicy(lock + "allow good.test\n")
		s.wantCut(kept...)
	})
}
