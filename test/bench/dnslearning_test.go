//go:build linux && bench

package bench

import (
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

// TestLearning compares learning with the allowlist that it would lead to.
func TestLearning(t *testing.T) {
	learning := "learn\n" + allowlist(domains)
	askOnce := work(func(s *dnsServer) []float64 { return s.load(allowedNames(0, newNames), "NOERROR", "-n", "1") })
	for _, c := range []struct {
		name string
		work work
	}{{"Cached names while learning", askCached}, {"New names while learning", askOnce}} {
		m := compare(t, c.work.on("learning", limabeanWith(learning), lab.Recursive), c.work.on("allowlist", limabean(domains), lab.Recursive))
		report(row{c.name, m[0][0], "under an allowlist", m[1][0], "/s", atLeast(0.9)})
	}

	connect := func(name, policy string) subject {
		return subject{name, func(t *testing.T) []float64 {
			l := lab.New(t, lab.Recursive)
			throughLimabean(policy)(t, l)
			return []float64{newConnections(t, l, recordFlights(t, siteName))}
		}}
	}
	m := compare(t, connect("learning", learning), connect("allowlist", allowlist(domains)))
	report(row{"New connections while learning", m[0][0], "under an allowlist", m[1][0], "/s", atLeast(0.9)})
}
