//go:build linux

package lab_test

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m)) }

var site4, site6 = netip.MustParseAddr("198.51.100.10"), netip.MustParseAddr("2001:db8::10")

// With no service, everything is reachable and the wire sees it. The tests
// that show a block depend on that.
func TestEverythingIsReachableAndSeen(t *testing.T) {
	for _, kind := range lab.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, kind)
			wire := l.Watch()
			l.Internet.Site("site.test", site4, site6)
			l.Guest.SetNameservers(l.Upstream.Addr.Addr())
			for _, h := range []*lab.Host{l.Guest, l.Docker().Container()} {
				for family, addr := range map[string]netip.Addr{"-4": site4, "-6": site6} {
					before := wire.Packets(addr)
					if got := h.MustRun("curl", "-sS", family, "https://site.test/"); got != "hello from site.test\n" {
						t.Errorf("curl %s got %q", family, got)
					}
					if wire.Packets(addr) == before {
						t.Errorf("the wire saw nothing for %v", addr)
					}
				}
			}
			l.Guest.MustRun("busybox", "ping", "-c1", "203.0.113.1")
			if n := wire.Packets(netip.MustParseAddr("203.0.113.1")); n != 1 {
				t.Errorf("the wire saw %d packets of one ping", n)
			}
			if l.Upstream.Asked("site.test") == 0 {
				t.Error("the upstream recorded no query")
			}
		})
	}
}

func TestInternetAloneServesGit(t *testing.T) {
	t.Parallel()
	in := lab.NewInternet(t)
	in.SetNameservers(in.Upstream(lab.Recursive, netip.MustParseAddrPort("198.51.100.53:53")).Addr.Addr())
	bare := in.Site("git.test", site4).Repo("app", map[string]string{"README": "hello\n"})
	in.MustRun("sh", "-ec", `git clone -q https://git.test/app.git; cd app
		head -c 2000000 /dev/urandom >large; git add large; git commit -qm Large; git push -q`)
	if log := in.MustRun("git", "-C", bare, "log", "--format=%s"); log != "Large\nStart\n" {
		t.Errorf("the server's history is %q", log)
	}
}

func TestHostsKeepTheirFilesToThemselves(t *testing.T) {
	t.Parallel()
	a, b := lab.NewHost(t), lab.NewHost(t)
	a.SetNameservers(site4)
	if got := a.MustRun("cat", "/etc/resolv.conf"); got != "nameserver 198.51.100.10\n" {
		t.Errorf("the host's resolv.conf is %q", got)
	}
	outer, _ := os.ReadFile("/etc/resolv.conf")
	if both := string(outer) + b.MustRun("cat", "/etc/resolv.conf"); strings.Contains(both, site4.String()) {
		t.Errorf("the change shows outside the host:\n%s", both)
	}
}

func TestUpstreamHabits(t *testing.T) {
	for kind, want := range map[lab.Kind]struct {
		records, offline int
		ttl              uint32
	}{
		lab.Recursive: {2, dns.RcodeServerFailure, 60},
		lab.QEMU:      {1, dns.RcodeSuccess, 5},
		lab.VZ:        {1, dns.RcodeNameError, 0},
	} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, kind)
			l.Guest.SetNameservers(l.Upstream.Addr.Addr())
			l.Zone.Add("www.site.test 60 CNAME n7.edge.test")
			l.Zone.Numbered("edge.test")
			reply := l.Guest.Query("www.site.test", dns.TypeA)
			if len(reply.Answer) != want.records || reply.Answer[0].Header().Ttl != want.ttl ||
				!slices.Equal(lab.Addresses(reply), []netip.Addr{lab.Nth(7)}) {
				t.Errorf("got\n%v", reply)
			}
			l.Upstream.SetFault(lab.Offline)
			if reply := l.Guest.Query("www.site.test", dns.TypeA); reply.Rcode != want.offline || len(reply.Answer) > 0 {
				t.Errorf("offline, got\n%v", reply)
			}
			l.Upstream.Stop()
			if _, err := l.Guest.Exchange("udp", l.Upstream.Addr, lab.Question("site.test", dns.TypeA)); !lab.Refused(err) {
				t.Errorf("stopped, got %v", err)
			}
		})
	}
}
