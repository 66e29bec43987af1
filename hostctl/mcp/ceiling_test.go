package mcp

import (
	"strings"
	"testing"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/policy"
)

func testCeiling(t *testing.T) *Ceiling {
	list, err := spec.PolicyFlags{
		Allow: []string{"example.com db.example.net:5432 203.0.113.0/24 [2001:db8::/32]:443 lima.internal turn.example.net:5000-6000 web*.example.org 10.1.0.0/16"},
		Read:  []string{"npm,docs.example"},
		Push:  []string{"forge.example/acme/app"},
	}.List()
	if err != nil {
		t.Fatal(err)
	}
	return NewCeiling(list.Rules)
}

func TestCeilingHolds(t *testing.T) {
	c := testCeiling(t)
	for lines, want := range map[string]bool{
		"locked;offline":                      true,
		"locked;allow example.com":            true,
		"locked;allow example.com:443":        true,
		"locked;allow db.example.net:5432":    true,
		"locked;allow 203.0.113.0/25:22":      true,
		"locked;allow [2001:db8::1]:443":      true,
		"locked;allow api.example.com public": true,

		"locked;allow example.org until 2020-01-01T00:00:00Z": true,
		"locked;allow example.org until 2999-01-01T00:00:00Z": false,

		"allow example.com":              false,
		"locked":                         false,
		"locked;learn;allow example.com": false,
		"locked;allow example.com;allow example.org": false,
		"locked;allow badexample.com":                false,
		"locked;allow api.example.com":               false,
		"locked;allow example.com:54":                false,
		"locked;allow example.com:53-54":             false,
		"locked;allow example.com:443-444":           false,
		"locked;allow turn.example.net:5000-6001":    false,
		"locked;allow turn.example.net:5500-6000":    true,
		"locked;allow web*.example.org":              true,
		"locked;allow w*.example.org public":         false,
		"locked;allow web1.example.org":              false,
		"locked;allow web1.example.org public":       true,
		"locked;allow api*.example.com public":       true,
		"locked;allow example.com:53":                false,
		"locked;allow db.example.net":                false,
		"locked;allow db.example.net:443":            false,
		"locked;allow 203.0.112.0/23":                false,
		"locked;allow 2001:db8::1":                   false,
		"locked;allow host.lima.internal":            false,

		"locked;read example.com":                     true,
		"locked;read registry.npmjs.org public":       true,
		"locked;allow npmjs.org":                      false,
		"locked;push example.com/a/b":                 true,
		"locked;push docs.example/a/b":                false,
		"locked;push forge.example/acme/app:agent/x*": true,
		"locked;push forge.example/acme/app:main":     false,
		"locked;push forge.example/acme/lib":          false,
	} {
		f, err := policy.Parse([]byte(strings.ReplaceAll(lines, ";", "\n")))
		if err != nil {
			t.Fatalf("%s: %v", lines, err)
		}
		if err := c.holds(spec.Spec{Policy: f}); (err == nil) != want {
			t.Errorf("%s: got %v, want it within: %t", lines, err, want)
		}
	}
}

func TestOnlyACeilingOpensWhatIsPrivate(t *testing.T) {
	const refused = ""
	c := testCeiling(t)
	for line, want := range map[string]struct{ without, with string }{
		"allow example.com":             {"allow example.com public", "allow example.com"},
		"allow api.example.com":         {"allow api.example.com public", "allow api.example.com public"},
		"read npmjs.org":                {"read npmjs.org public", "read npmjs.org public"},
		"allow 203.0.113.9":             {"allow 203.0.113.9", "allow 203.0.113.9"},
		"allow [2001:db8::1]:443":       {"allow [2001:db8::1]:443", "allow [2001:db8::1]:443"},
		"allow 10.1.2.3":                {refused, "allow 10.1.2.3"},
		"allow host.lima.internal:8080": {},
		"allow 192.168.5.2":             {},
		"allow 0.0.0.0/0":               {},
		"allow 8.0.0.0/6":               {},
		"allow 169.254.169.254":         {},
		"allow ::/0":                    {},
		"allow fe80::1":                 {},
		"allow 64:ff9b::/96":            {},
	} {
		r, err := policy.ParseRule(line)
		if err != nil {
			t.Fatal(err)
		}
		for ceiling, want := range map[*Ceiling]string{nil: want.without, c: want.with} {
			if got, err := ceiling.grant(r); (err != nil) != (want == refused) || err == nil && got.String() != want {
				t.Errorf("%s, with a ceiling: %t: got %q, %v; want %q", line, ceiling != nil, got, err, want)
			}
		}
	}
}
