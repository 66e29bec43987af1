//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

var firstSeed = flag.Uint64("seed", 1, "the model test's first seed")

// The model's internet is small, so that names, rules and addresses often meet.
var (
	modelZone = map[string][]netip.Addr{
		"a.test":     {ip("198.51.100.11"), ip("2001:db8:a::1")},
		"www.a.test": {ip("198.51.100.11"), ip("198.51.100.12")},
		"b.test":     {ip("198.51.100.12"), ip("2001:db8:b::1")},
		"db.b.test":  {ip("10.99.0.5"), ip("2001:db8:a::1")},
	}
	modelNames    = slices.Sorted(maps.Keys(modelZone))
	modelPrefixes = []string{"198.51.100.11/32", "198.51.100.0/25", "203.0.113.0/24", "2001:db8:a::/48", "10.99.0.0/16"}
	modelPorts    = []uint16{echoPort, 8007}
	modelAddrs    = []netip.Addr{
		ip("198.51.100.11"), ip("198.51.100.12"), ip("203.0.113.30"), ip("10.99.0.5"), ip("2001:db8:a::1"), ip("2001:db8:b::1"),
	}
)

// TestModel takes random steps, and after each compares what the enforcer lets
// through with what the reference model says.
func TestModel(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+uint64(scale(3, 24)); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			r := newModelRun(t, seed)
			for range scale(100, 400) {
				r.step()
				r.settle()
				r.compare()
			}
			if r.byName == 0 {
				t.Error("no step left an address open by name")
			}
		})
	}
}

type modelRun struct {
	*world
	reference
	random  *rand.Rand
	history []string
	byName  int // comparisons of a port that only an answer had opened
}

func newModelRun(t *testing.T, seed uint64) *modelRun {
	r := &modelRun{random: rand.New(rand.NewPCG(seed, 0)), reference: reference{
		mode: "allowlist", rules: []modelRule{{name: "a.test"}}, now: time.Now(),
		answered: map[modelAnswer]time.Time{}, unbroken: map[modelAnswer]bool{},
	}}
	r.world = newWorld(t, lab.Kinds[seed%3], r.file()).withContainer().running(lab.Labserve)
	for name, addrs := range modelZone {
		r.Zone.Set(name, addrs...)
	}
	r.Internet.TCP(at(netip.IPv6Unspecified(), modelPorts[1]), lab.Echo)
	for _, a := range modelAddrs {
		for _, port := range modelPorts {
			r.Internet.UDP(at(a, port))
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the last steps:\n%s\nthe policy:\n%s", strings.Join(r.history[max(0, len(r.history)-40):], "\n"), r.file())
		}
	})
	return r
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (r *modelRun) note(args ...any) { r.history = append(r.history, fmt.Sprint(args...)) }

func (r *modelRun) step() {
	switch n := r.random.IntN(100); {
	case n < 40:
		r.lookUp(oneOf(r.random, modelNames...))
	case n < 72:
		r.changeRule()
		r.service.SetPolicy(r.file())
	case n < 80:
		r.mode = oneOf(r.random, "allowlist", "allowlist", "allowlist", "allowlist", "allowlist", "open", "learn", "offline")
		r.note("mode ", r.mode)
		r.service.SetPolicy(r.file())
	case n < 90:
		// No sum of these is a lifetime, or the length of a temporary rule.
		d := oneOf(r.random, 5*time.Hour, 5*time.Hour, 13*time.Hour)
		r.now = r.now.Add(d)
		r.note(d, " pass, until ", r.now.UTC().Format(time.RFC3339))
		r.pass(d)
	case n < 93:
		r.note("the wall clock is set back a while")
		r.service.StepClock(0, -100*time.Hour)
		r.compare()
		r.service.StepClock(0, 100*time.Hour)
	default:
		r.restart()
	}
}

func (r *modelRun) restart() {
	if r.random.IntN(2) == 0 {
		r.note("stop")
		r.service.Stop()
	} else {
		r.note("kill")
		r.service.Kill()
	}
	if r.Computer == nil { // Without its gateway, a guest has no network.
		r.compare()
	}
	if r.random.IntN(2) == 0 {
		r.changeRule()
		r.service.WritePolicy(r.file())
	}
	r.note("start")
	r.service.Start()
}

func (r *modelRun) changeRule() {
	if i := r.random.IntN(7); i < len(r.rules) {
		r.note("remove ", r.rules[i])
		r.rules = slices.Delete(r.rules, i, i+1)
		return
	}
	rule := modelRule{deny: r.random.IntN(4) == 0, port: oneOf(r.random, 0, 0, modelPorts[0], modelPorts[1])}
	if r.random.IntN(4) == 0 {
		rule.prefix = netip.MustParsePrefix(oneOf(r.random, modelPrefixes...))
	} else {
		rule.name = oneOf(r.random, modelNames...)
	}
	if r.random.IntN(4) == 0 {
		rule.until = r.now.Add(oneOf(r.random, 2*time.Hour, 8*time.Hour))
	}
	r.note("add ", rule)
	r.rules = append(r.rules, rule)
}

func (r *modelRun) lookUp(name string) {
	h := oneOf(r.random, r.hosts...)
	asked := r.Upstream.Count()
	got := append(lab.Addresses(h.Query(name, dns.TypeA)), lab.Addresses(h.Query(name, dns.TypeAAAA))...)
	r.note("look up ", name, ": ", got)
	if !r.resolves(name) && (len(got) > 0 || r.Upstream.Count() > asked) {
		r.t.Fatalf("%s should neither resolve nor go upstream", name)
	}
	for _, addr := range usable(r.Lab, modelZone[name]) {
		a := modelAnswer{name, addr}
		if slices.Contains(got, addr) {
			r.answered[a], r.unbroken[a] = r.now, true
		} else if r.useful(a) {
			r.t.Fatalf("the answer for %s lacks %v", name, addr)
		}
	}
}

func (r *modelRun) compare() {
	for _, addr := range usable(r.Lab, modelAddrs) {
		for _, port := range modelPorts {
			must, may := r.reachable(addr, port)
			if must && !r.reference.open() && !r.has(false, port, around(addr)) {
				r.byName++
			}
			// A container's refused datagram gets an error only as often as ICMP's rate allows.
			for _, try := range []struct {
				from    *lab.Host
				network string
			}{{r.Guest, "tcp"}, {r.Guest, "udp"}, {r.hosts[1], "tcp"}} {
				must, may := must, may
				if try.network == "udp" && r.Computer != nil {
					must, may = r.reachableChecked(addr, port)
				}
				err := probe(try.from, try.network, at(addr, port))
				if err == nil && !may || err != nil && (must || !lab.Refused(err)) {
					r.t.Fatalf("%s from %v to %v gave %v; the model says must=%v, may=%v", try.network, try.from.Addr4, at(addr, port), err, must, may)
				}
			}
		}
	}
}
