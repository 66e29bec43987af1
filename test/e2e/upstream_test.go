//go:build linux

package e2e

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

// upstreamFaults are the ways to break an upstream server.
func upstreamFaults() map[string]func(*lab.Upstream) {
	faults := map[string]func(*lab.Upstream){
		"dead": (*lab.Upstream).Stop,
		"slow": func(u *lab.Upstream) { u.Edit(func(_, _ *dns.Msg) { time.Sleep(10 * time.Second) }) },
	}
	for _, f := range []lab.Fault{lab.Silent, lab.Failing, lab.Garbage, lab.WrongID, lab.WrongQuestion, lab.WrongSource} {
		faults[string(f)] = func(u *lab.Upstream) { u.SetFault(f) }
	}
	return faults
}

func TestBrokenUpstreamGivesServfail(t *testing.T) {
	t.Parallel()
	for name, fault := range upstreamFaults() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, lab.Recursive, allowOne).running(lab.Labserve)
			fault(w.Upstream)
			within(t, 4*time.Second, "SERVFAIL", func() {
				w.wantAnswer(w.Guest.Query("allowed.test", dns.TypeA), dns.RcodeServerFailure)
			})
			for to := range w.wire.Seen() {
				if to.Addr() != w.Upstream.Addr.Addr() {
					t.Errorf("the service fell back on %v", to)
				}
			}
			w.wantBlocked(lab.Forged)
		})
	}
}

func TestBrokenUpstreamGivesWayToTheNext(t *testing.T) {
	t.Parallel()
	for name, fault := range upstreamFaults() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, lab.Recursive, allowOne)
			next := w.Internet.Upstream(lab.Recursive, at(ip("2001:db8::53"), 53))
			w.service.Upstreams = append(w.service.Upstreams, next.Addr)
			w.running(lab.Labserve)
			fault(w.Upstream)
			w.wantEnforcing()
			w.wantBlocked(lab.Forged)
		})
	}
}

func TestStalledUpstreamDelaysNothingElse(t *testing.T) {
	w := startLabserve(t, allowOne)
	w.Guest.Resolve("allowed.test")
	w.Upstream.SetFault(lab.Silent)
	stalled, n := &dns.Conn{Conn: w.open(w.Guest, "udp", w.Resolver)}, 0
	within(t, time.Second, "answering behind 100 stalled lookups", func() {
		for range 100 {
			n++
			must(t, stalled.WriteMsg(lab.Question(poolName(n), dns.TypeA)))
		}
		for _, network := range transports {
			w.wantAnswer(w.exchange(w.Guest, network, w.Resolver, lab.Question("blocked.test", dns.TypeA)), dns.RcodeNameError)
			w.wantAnswer(w.exchange(w.Guest, network, w.Resolver, lab.Question("allowed.test", dns.TypeA)), dns.RcodeSuccess, allowedAddrs[0])
		}
	})
}

func TestNamesWorkAsSoonAsTheHostIsBackOnline(t *testing.T) {
	eachKind(t, allowOne, func(t *testing.T, w *world) {
		w.Upstream.SetFault(lab.Offline)
		if reply := w.Guest.Query("allowed.test", dns.TypeA); len(reply.Answer) > 0 {
			t.Errorf("offline, got\n%v", reply)
		}
		w.Upstream.SetFault(lab.Healthy)
		w.wantEnforcing()
	})
}

func TestUpstreamIsFollowedAsItChanges(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.VZ, allowOne)
	w.service.Upstreams = nil
	w.running(lab.Labserve)
	w.wantAnswer(w.Guest.Query("allowed.test", dns.TypeA), dns.RcodeServerFailure) // it has only itself

	use := func(server netip.AddrPort) {
		lab.Eventually(t, "the service to use "+server.String(), func() bool {
			return slices.Equal(w.service.Status().Upstreams, []string{server.String()})
		})
	}
	w.Guest.SetFile("/run/systemd/resolve/resolv.conf", "nameserver 127.0.0.2\nnameserver 192.168.5.2\n")
	use(w.Upstream.Addr)
	w.wantEnforcing()

	vpn := w.Internet.Upstream(lab.Recursive, at(ip("10.99.0.53"), 53))
	w.Upstream.Stop()
	w.Guest.SetNameservers(vpn.Addr.Addr())
	use(vpn.Addr)
	w.wantReachable(w.Guest.Resolve(poolName(1))...)
	w.wantEnforcing()
	if vpn.Asked(poolName(1)) == 0 || vpn.Asked("blocked.test") > 0 {
		t.Errorf("the new server was asked %v", vpn.Queries())
	}
}
