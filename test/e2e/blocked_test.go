//go:build linux

package e2e

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

func TestBlockedConnectionsAreExplained(t *testing.T) {
	eachLock(t, func(s *scene, lock string) {
		raw, denied := s.name("raw.test", "203.0.113.9", "2001:db8::9"), s.name("denied.test", "203.0.113.66")
		s.echo(s.cdn, 5000)
		service := s.Serve(lock + "allow good.test\ndeny 203.0.113.66\n")
		s.Guest.Resolve("good.test")
		wire := s.Watch()
		s.wantOpen("tcp", s.cdn, 5000)
		s.wantNoName("evil.test")
		for range 3 {
			s.wantClosed(wire, "tcp", raw, 443)
		}
		s.wantClosed(wire, "udp", raw, 9999)
		s.wantClosed(wire, "tcp", denied, 80)

		lab.Eventually(s.t, "every refusal counted", func() bool { return service.Status().Counters.BlockedConnections >= uint64(8*len(raw)+2) })
		s.wantLogged(service, "203.0.113.66:80", 80, policy.Denied)
		for port, count := range map[uint16]uint64{443: 6, 9999: 2} {
			for _, a := range raw {
				if row := s.wantLogged(service, netip.AddrPortFrom(a, port).String(), port, "lookup"); row.Blocked != count || row.Allowed {
					s.t.Errorf("want %d blocked: %+v", count, row)
				}
			}
		}
		table := service.Run("log", "--blocked").Stdout
		for text, want := range map[string]bool{"evil.test": true, "203.0.113.9:443": true, "[2001:db8::9]:443": len(raw) > 1, "198.51.100.10": false} {
			if strings.Contains(table, text) != want {
				s.t.Errorf("%s should be listed: %v\n%s", text, want, table)
			}
		}
	})
}

func TestLearningListsRawAddresses(t *testing.T) {
	s := newScene(t)
	raw := s.name("raw.test", "203.0.113.9", "2001:db8::9")
	s.echo(s.cdn, 5000)
	s.echo(raw, 5000)
	service := s.Serve("learn\n")
	s.Guest.Resolve("good.test")
	s.wantOpen("tcp", s.cdn, 5000)
	s.wantOpen("tcp", raw, 5000)

	want := []string{"203.0.113.9:5000", "[2001:db8::9]:5000"}[:len(raw)]
	for _, name := range want {
		if row := s.wantLogged(service, name, 5000, policy.WhileLearning); !row.Allowed || row.Blocked != 0 {
			t.Errorf("want it allowed: %+v", row)
		}
	}
	learned, err := service.Client().Learned(t.Context())
	s.must(err)
	var got []string
	for _, l := range learned {
		if l.Kind == api.Connection && l.Name != "good.test" {
			got = append(got, l.Name)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("learned the connections %q, want %q", got, want)
	}
}
