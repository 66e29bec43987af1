package mcp

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy"
)

func TestCeilingHolds(t *testing.T) {
	list, err := policy.ParseArgs("example.com db.example.net:5432 203.0.113.0/24 [2001:db8::/32]:443 lima.internal turn.example.net:5000-6000 web*.example.org")
	if err != nil {
		t.Fatal(err)
	}
	noPrivate := ""
	for _, r := range denyPrivate() {
		noPrivate += ";" + r.String()
	}
	for lines, want := range map[string]bool{
		"locked;offline":                           true,
		"locked;allow example.com":                 true,
		"locked;allow example.com:443":             true,
		"locked;allow db.example.net:5432":         true,
		"locked;allow 203.0.113.0/25:22":           true,
		"locked;allow [2001:db8::1]:443":           true,
		"locked;allow api.example.com" + noPrivate: true,

		"locked;allow example.org until 2020-01-01T00:00:00Z": true,
		"locked;allow example.org until 2999-01-01T00:00:00Z": false,

		"allow example.com":              false,
		"locked":                         false,
		"locked;learn;allow example.com": false,
		"locked;allow example.com;allow example.org":  false,
		"locked;allow badexample.com":                 false,
		"locked;allow api.example.com":                false,
		"locked;allow example.com:54":                 false,
		"locked;allow example.com:53-54":              false,
		"locked;allow example.com:443-444":            false,
		"locked;allow turn.example.net:5000-6001":     false,
		"locked;allow turn.example.net:5500-6000":     true,
		"locked;allow web*.example.org":               true,
		"locked;allow w*.example.org" + noPrivate:     false,
		"locked;allow web1.example.org":               false,
		"locked;allow web1.example.org" + noPrivate:   true,
		"locked;allow api*.example.com" + noPrivate:   true,
		"locked;allow example.com:53":                 false,
		"locked;allow db.example.net":                 false,
		"locked;allow db.example.net:443":             false,
		"locked;allow 203.0.112.0/23":                 false,
		"locked;allow 2001:db8::1":                    false,
		"locked;allow host.lima.internal" + noPrivate: false,

		"locked;allow api.example.com" + noPrivate + ":22":                         false,
		"locked;allow api.example.com" + noPrivate + " until 2999-01-01T00:00:00Z": false,
	} {
		f, err := policy.Parse([]byte(strings.ReplaceAll(lines, ";", "\n")))
		if err != nil {
			t.Fatalf("%s: %v", lines, err)
		}
		if err := NewCeiling(list.Targets).holds(f, false); (err == nil) != want {
			t.Errorf("%s: got %v, want it within: %t", lines, err, want)
		}
	}
}

func TestPrivateRangesAreThePolicys(t *testing.T) {
	var ranges []netip.Prefix
	addresses := []netip.Addr{netip.MustParseAddr("64:ff9b:1::1")}
	for _, r := range denyPrivate() {
		ranges = append(ranges, r.Prefix)
	}
	for i := range 1 << 16 {
		hi, lo := byte(i>>8), byte(i)
		addresses = append(addresses, netip.AddrFrom4([4]byte{hi, lo}), netip.AddrFrom16([16]byte{hi, lo}))
	}
	for _, a := range addresses {
		if denied := slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(a) }); denied != policy.IsPrivate(a) {
			t.Fatalf("%s: denied is %t, private is %t", a, denied, !denied)
		}
	}
}
