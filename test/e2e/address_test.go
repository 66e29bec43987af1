//go:build linux

package e2e

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

var privateAddrs = []netip.Addr{ip("10.99.0.5"), ip("fd99::5")}

func TestAllowedAddressIsClosedUntilLookedUp(t *testing.T) {
	w := start(t, allowOne)
	w.wantBlocked(allowedAddrs...)
	w.wantEnforcing()
}

func TestPrivateAddressesNeedTheNamesOwnRule(t *testing.T) {
	w := start(t, allowOne)
	w.Zone.Set("db.allowed.test", append(privateAddrs, otherAddrs[0])...)
	w.wantAnswer(w.Guest.Query("db.allowed.test", dns.TypeA), dns.RcodeSuccess, otherAddrs[0])
	if addrs := lab.Addresses(w.Guest.Query("db.allowed.test", dns.TypeAAAA)); len(addrs) > 0 {
		t.Errorf("the answer has %v", addrs)
	}
	w.wantBlocked(privateAddrs...)
	w.Zone.Set("cache.allowed.test", privateAddrs...)
	w.Guest.Query("cache.allowed.test", dns.TypeA)
	if e := w.entry("cache.allowed.test"); e.Reason != "private address" {
		t.Errorf("the log has %+v", e)
	}
	if r := w.service.Run("log", "--blocked"); !strings.Contains(r.Stdout+r.Stderr, "network allow") {
		t.Errorf("the log doesn't say how to allow it: %v", r)
	}

	w.service.SetPolicy(allowOne + "allow db.allowed.test\n")
	w.Guest.Resolve("db.allowed.test")
	w.wantReachable(privateAddrs...)
	w.service.SetPolicy(allowOne)
	w.wantBlocked(privateAddrs...)
}

func TestAnswersNeverAdmitSpecialAddresses(t *testing.T) {
	w := start(t, allowOne)
	w.Zone.Set("allowed.test", lab.Gateway, lab.Gateway6, ip("::ffff:192.168.5.2"), ip("64:ff9b::192.168.5.2"),
		ip("169.254.7.7"), ip("fe80::2"), ip("224.0.0.251"), ip("ff02::fb"), ip("255.255.255.255"))
	for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
		if addrs := lab.Addresses(w.Guest.Query("allowed.test", qtype)); len(addrs) > 0 {
			t.Errorf("the answer has %v", addrs)
		}
	}
	w.wantBlocked(lab.Gateway, lab.Gateway6)
	if n := w.service.Status().Counters.Addresses; n > 0 {
		t.Errorf("%d addresses were admitted", n)
	}
}

func TestHostTakesARuleOfItsOwn(t *testing.T) {
	eachKind(t, allowOne, func(_ *testing.T, w *world) {
		for _, rule := range []string{"allow host.lima.internal\n", "allow 192.168.5.2\n"} {
			w.service.SetPolicy(allowOne + rule)
			w.wantReachable(lab.Gateway)
			w.wantEnforcing()
			w.service.SetPolicy(allowOne)
			w.wantBlocked(lab.Gateway)
		}
		w.wantNoTrace()
	})
}

func TestRotatingAnswersAllStayReachable(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.VZ, allowOne).running(lab.Network)
	for n := range 10 {
		w.Zone.Set("allowed.test", lab.Nth(n), lab.Nth(n+1), lab.Nth(n))
		w.Guest.Resolve("allowed.test")
	}
	for n := range 11 {
		w.wantReachable(lab.Nth(n))
	}
}

// pass lets time go by with no connection open or remembered.
func (w *world) pass(d time.Duration) {
	w.t.Helper()
	w.Guest.ForgetConnections()
	if w.Computer != nil {
		w.service.KillWorker() // Its UDP flows last for minutes of real time.
	}
	w.service.StepClock(d, d)
}

func TestAddressOutlivesItsTTLByTwelveHours(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.VZ, allowOne).running(lab.Labserve) // a TTL of 0
	w.Guest.Resolve("allowed.test")
	w.Guest.Resolve(poolName(1))
	w.pass(time.Hour)
	w.wantReachable(append(allowedAddrs, lab.Nth(1))...)
	w.Guest.Resolve(poolName(1))
	w.pass(10*time.Hour + 50*time.Minute)
	w.wantReachable(allowedAddrs...)
	w.pass(20 * time.Minute)
	w.wantBlocked(allowedAddrs...)
	w.wantReachable(lab.Nth(1))
	w.pass(time.Hour)
	w.wantBlocked(lab.Nth(1))
}

func TestWallClockJumpsLoseNoAddress(t *testing.T) {
	w := startLabserve(t, allowOne)
	w.Guest.Resolve("allowed.test")
	for _, jump := range []time.Duration{72 * time.Hour, -1000 * time.Hour} {
		w.Guest.ForgetConnections()
		w.service.StepClock(0, jump)
		w.wantReachable(allowedAddrs...)
	}
}

func TestAddressStaysWhileAConnectionUsesIt(t *testing.T) {
	w := startLabserve(t, allowOne)
	addrs := w.Guest.Resolve("allowed.test")
	w.Guest.Resolve(poolName(1))
	own, contained := w.open(w.Guest, "tcp", at(addrs[0], echoPort)), w.open(w.hosts[1], "tcp", at(addrs[len(addrs)-1], echoPort))
	w.service.StepClock(30*time.Hour, 30*time.Hour)
	must(t, echo(own))
	must(t, echo(contained))
	w.wantBlocked(lab.Nth(1))
}

func TestCachedAnswerIsAdmittedAgain(t *testing.T) {
	w := start(t, allowBoth)
	w.Guest.Resolve("other.test")
	w.service.SetPolicy(allowOne)
	w.wantBlocked(otherAddrs...)
	w.service.SetPolicy(allowBoth)
	w.Upstream.Stop() // so that only the cache can answer
	w.Guest.Resolve("other.test")
	w.wantReachable(otherAddrs...)
}
