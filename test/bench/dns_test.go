//go:build linux && bench

package bench

import (
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

const (
	// workingSet is the number of names that are asked for repeatedly. It
	// fits dnsmasq's cache.
	workingSet = 500
	// newNames is the length of a round in which every name is new.
	newNames = 10_000
)

// A work is what a started server is given to do. It returns the figures.
type work func(*dnsServer) []float64

func (w work) on(name string, start starter, upstream lab.Kind) subject {
	return subject{name, func(t *testing.T) []float64 { return w(start(t, upstream)) }}
}

// besideDnsmasq returns the figures of limabean, of dnsmasq, and of dnsmasq with
// its log off.
func (w work) besideDnsmasq(t *testing.T, upstream lab.Kind) (ours, logging, quiet []float64) {
	m := compare(t,
		w.on("limabean", limabean(domains), upstream),
		w.on("dnsmasq", dnsmasq(true), upstream),
		w.on("dnsmasq, log off", dnsmasq(false), upstream))
	return m[0], m[1], m[2]
}

// reportRates adds the rows for work that returns the figures of [dnsServer.load].
func (w work) reportRates(t *testing.T, name string, upstream lab.Kind, overLogging target) {
	ours, logging, quiet := w.besideDnsmasq(t, upstream)
	report(
		row{name, ours[0], "dnsmasq", logging[0], "/s", overLogging},
		row{name, ours[0], "dnsmasq, log off", quiet[0], "/s", target{}},
		row{name + ", CPU time for each", ours[1], "dnsmasq", logging[1], " µs", target{}})
}

func askCached(s *dnsServer) []float64 {
	figures := s.repeat(allowedNames(0, workingSet), "NOERROR")
	if asked := s.Upstream.Count(); asked != workingSet {
		s.t.Errorf("upstream got %d queries for %d names", asked, workingSet)
	}
	return figures
}

func askBlocked(s *dnsServer) []float64 {
	figures := s.repeat(blockedNames(workingSet), "NXDOMAIN")
	if asked := s.Upstream.Count(); asked != 0 {
		s.t.Errorf("upstream got %d queries for blocked names", asked)
	}
	return figures
}

// askNew asks for new names once there are that many addresses already.
func askNew(already int) work {
	return func(s *dnsServer) []float64 {
		if already > 0 {
			s.load(allowedNames(0, already), "NOERROR", "-n", "1")
		}
		figures := s.load(allowedNames(already, newNames), "NOERROR", "-n", "1")
		s.wantAdmitted(already + newNames)
		return figures
	}
}

func TestCached(t *testing.T) {
	work(askCached).reportBesideEcho(t, "Cached names", allowedNames(0, workingSet))
}

func TestBlocked(t *testing.T) {
	work(askBlocked).reportBesideEcho(t, "Blocked names", blockedNames(workingSet))
}

func TestNew(t *testing.T) {
	askNew(0).reportRates(t, "New names and addresses", lab.Recursive, atLeast(8))
}

// With a TTL of 0, as on a Mac, every lookup goes upstream, but its address is
// already admitted.
func TestUncached(t *testing.T) {
	work(func(s *dnsServer) []float64 {
		return s.repeat(allowedNames(0, workingSet), "NOERROR")
	}).reportRates(t, "Known names with a TTL of 0", lab.VZ, target{})
}

func TestLatency(t *testing.T) {
	const names = 2000
	ours, logging, _ := work(func(s *dnsServer) []float64 {
		micros := s.oneByOne(allowedNames(0, names))
		s.wantAdmitted(names)
		return []float64{percentile(micros, 50), percentile(micros, 99)}
	}).besideDnsmasq(t, lab.Recursive)
	report(
		row{"One new name at a time, median", ours[0], "dnsmasq", logging[0], " µs", atMost(1)},
		row{"One new name at a time, 99th percentile", ours[1], "dnsmasq", logging[1], " µs", atMost(1)})
}

const manyRules = 100_000

func TestRules(t *testing.T) {
	for _, c := range []struct {
		name string
		work work
	}{{"Cached names", askCached}, {"Blocked names", askBlocked}} {
		m := compare(t, c.work.on("100,000 rules", limabean(manyRules), lab.Recursive), c.work.on("10 rules", limabean(domains), lab.Recursive))
		report(row{c.name + ", 100,000 rules", m[0][0], "10 rules", m[1][0], "/s", atLeast(0.9)})
	}
}

func TestChange(t *testing.T) {
	milliseconds := func(f func()) float64 {
		start := time.Now()
		f()
		return time.Since(start).Seconds() * 1e3
	}
	m := compare(t, work(func(s *dnsServer) []float64 {
		s.load(allowedNames(0, workingSet), "NOERROR", "-n", "1")
		// The change revokes one domain's addresses.
		text := strings.Replace(allowlist(manyRules), domain(0), "another.test", 1)
		data := []byte(text)
		parse := milliseconds(func() {
			_, err := policy.Parse(data)
			check(s.t, err)
		})
		s.service.WritePolicy(text)
		change := milliseconds(s.service.Reload)
		s.wantAdmitted(workingSet - workingSet/domains)
		return []float64{change, parse}
	}).on("limabean", limabean(manyRules), lab.Recursive))
	report(row{"A change to 100,000 rules in force", m[0][0], "parsing the file", m[0][1], " ms", atMost(5)})
}

func TestAddresses(t *testing.T) {
	m := compare(t, askNew(50_000).on("50,000", limabean(domains), lab.Recursive), askNew(0).on("none", limabean(domains), lab.Recursive))
	report(row{"New names, 50,000 addresses admitted", m[0][0], "none admitted", m[1][0], "/s", atLeast(0.8)})
}

func TestMemory(t *testing.T) {
	const settle = 1500 * time.Millisecond // past the first flush of the log
	idle := work(func(s *dnsServer) []float64 {
		s.load(allowedNames(0, domains), "NOERROR", "-n", "1")
		time.Sleep(settle)
		return []float64{residentMiB(s.t, s.pid)}
	})
	m := compare(t, idle.on("limabean", limabean(domains), lab.Recursive), idle.on("dnsmasq", dnsmasq(true), lab.Recursive))
	report(row{"Resident memory, idle", m[0][0], "dnsmasq", m[1][0], " MiB", target{"≤ 16 MiB", func(r row) bool { return r.ours <= 16 }}})
}
