package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func behindGateway(t failer, text string) *Policy {
	t.Helper()
	return parse(t, text).BehindGateway().At(today, gateway)
}

func TestLinesWithReadPushAndPublic(t *testing.T) {
	for line, want := range map[string]string{
		"READ Example.com:8443":                          "read example.com:8443",
		"read node PUBLIC":                               "read nodejs.org public",
		"allow a.com public until 2027-01-05T10:00:00Z":  "allow a.com until 2027-01-05T10:00:00Z public",
		"allow a.com until 2027-01-05T10:00:00Z\tpublic": "allow a.com until 2027-01-05T10:00:00Z public",
		"push github.com/Acme/App.git # mine":            "push github.com/acme/app",
		"push gitlab.com/acme/lib:fix/* public":          "push gitlab.com/acme/lib:fix/* public",

		"deny a.com public":                  `"deny" opens nothing`,
		"allow 10.0.0.0/8 public":            "is an address already",
		"allow host.lima.internal:80 public": "is an address already",
		"allow a.com pubilc":                 `did you mean "public"`,
		"allow a.com public public":          `did you mean "public", once`,
		"read 203.0.113.9":                   `write "allow 203.0.113.9"`,
		"read host.lima.internal:80":         "needs a domain",
		"read":                               "needs a domain, an address or a preset",
		"push":                               "needs a repository",
		"raed a.com":                         `did you mean "read"`,
		"open\nread a.com":                   `"read" contradicts "open"`,
		"push a.com/b\noffline":              `"offline" contradicts "push"`,
	} {
		f, err := Parse([]byte(line))
		if err != nil && !strings.Contains(err.Error(), want) || err == nil && (joined(f.Rules(), "\n") != want || f.Mode() != Allowlist) {
			t.Errorf("%q: got %v, %v, want %s", line, f, err, want)
		}
	}
}

func TestPushAsPeopleTypeIt(t *testing.T) {
	for want, forms := range map[string]string{
		"push github.com/acme/app": "github.com/acme/app https://github.com/acme/app.git https://me:pw@github.com/acme/app/ " +
			"git@github.com:Acme/App.git ssh://git@github.com:22/acme/app.git github.com:acme/app git://github.com/acme/app " +
			"git+ssh://git@github.com/acme/app GitHub.com/acme/app:agent/* github.com/acme/app:agent/ github.com/acme/app:refs/heads/agent/*",
		"push github.com/acme/app:Fix/*":      "git@github.com:acme/app.git:Fix/* https://github.com/acme/app:Fix/",
		"push github.com/37/app":              "git@github.com:37/app.git",
		"push git.corp.example:8443/a/b/c:me": "https://git.corp.example:8443/a/b/c.git:me git.corp.example:8443/a/b/c:me",
		"push git.sr.ht/~me/app:*":            "git@git.sr.ht:~me/app:*",
	} {
		for form := range strings.FieldsSeq(forms) {
			if r, err := ParsePush(form); err != nil || r.String() != want || r.check() != nil {
				t.Errorf("%s: got %v, %v, want %s", form, r, err, want)
			}
		}
	}
	for form := range strings.FieldsSeq("origin acme/app github.com github.com/acme https://github.com/acme/app/tree/main /srv/app.git " +
		"a.com/b/../c a.com/b//c a.com/* a.com/b.git.git a.com/b: a.com/b:refs/tags/* a.com/b:a..b a.com/b:x#y 203.0.113.9/a/b w*.a.com/b " +
		"host.lima.internal/a https://me:hunter2@a.com https://me:hunter2@a.com/b?c me:hunter2@a.com") {
		if r, err := ParsePush(form); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, %v", form, r, err)
		}
	}
}

func FuzzParsePush(f *testing.F) {
	f.Add("https://me@git.corp.example:8443/a/b.git:fix/*")
	f.Add("git@github.com:37/app.git")
	f.Fuzz(func(t *testing.T, s string) {
		if r, err := ParsePush(s); err == nil {
			if again, err := ParseRule(r.String()); err != nil || again != r {
				t.Fatalf("%q is %v, which reads back as %v, %v", s, r, again, err)
			}
		}
	})
}

func TestArgumentsOfEachVerb(t *testing.T) {
	for _, c := range []struct{ verb, arg, want string }{
		{"read", "node,https://a.com/docs", "read nodejs.org, read a.com"},
		{"read", "203.0.113.9", "needs a domain"},
		{"push", "a.com/b,git@a.com:b.git a.com/c:main", "push a.com/b, push a.com/c:main"},
		{"deny", "https://a.com/ https://me@b.com:8443 10.0.0.0/8", "deny a.com, deny b.com:8443, deny 10.0.0.0/8"},
		{"deny", "https://github.com/acme/other", "would deny all of github.com"},
		{"deny", "github.com/acme", "a rule has no path"},
		{"deny", "git@github.com:acme/other.git", "a rule has no path"},
	} {
		args, err := ParseArgsFor(c.verb, c.arg)
		if err != nil && !strings.Contains(err.Error(), c.want) || err == nil && joined(args.Rules, ", ") != c.want {
			t.Errorf("%s %s: got %v, %v, want %s", c.verb, c.arg, args.Rules, err, c.want)
		}
	}
}

func TestPublicRulesOpenNoPrivateAddress(t *testing.T) {
	p := behindGateway(t, "allow a.com public\nallow a.com:22\nread b.com public\npush c.com/x public\nallow d.com public\nread d.com")
	public, private := netip.MustParseAddr("203.0.113.9"), netip.MustParseAddr("10.77.0.5")
	for name, want := range map[Name]string{"a.com": "{false [22] []}", "b.com": "{false [] []}", "c.com": "{false [] []}", "d.com": "{true [] []}"} {
		ports := p.AnswerPorts(name, private)
		if got := fmt.Sprint(listPorts(ports)); got != want || p.Answer(name, private).Allowed == ports.Empty() || !p.AnswerPorts(name, public).All {
			t.Errorf("%s opens %s at a private address, want %s", name, got, want)
		}
	}
	if v := p.Judge(Request{Name: "d.com", Addr: private, Port: 443, Method: "PUT", URI: "/"}); v.Allowed {
		t.Errorf("a public allow rule widened the read of a private address: %+v", v)
	}
}

func TestReadAndPushGrantNothingWithoutAGateway(t *testing.T) {
	f := parse(t, "read a.com\npush b.com/c")
	if p := f.At(today); p.Mode() != Allowlist || p.Reads() || p.Lookup("a.com").Allowed || p.Lookup("b.com").Allowed {
		t.Error("a rule granted something")
	}
	if w := f.Warnings(); len(w) != 1 || !strings.Contains(w[0], `"read a.com" grants nothing`) {
		t.Errorf("warnings: %q", w)
	}
	behind := f.BehindGateway()
	behind.SetLearning(true)
	if p := behind.At(today); p.Reads() || !p.AsAllowlist().Connect("a.com", 443).ReadOnly() || len(behind.Warnings()) > 0 {
		t.Error("the rules must wait while learning, and an edit must keep the gateway")
	}
}

func TestFlowsToReadHosts(t *testing.T) {
	p := behindGateway(t, "read forge.com\nallow ssh.forge.com:22\nread odd.com:8443\nallow free.com\nread ubuntu\n"+
		"push git.com/a/b\ndeny no.forge.com\nallow 198.51.100.1")
	for _, c := range []struct {
		lookups string
		flow    Flow
		want    string
	}{
		{"forge.com", Flow{Port: 443, Name: "forge.com"}, "read"},
		{"forge.com", Flow{Port: 443, Name: "no.forge.com"}, "denied"},
		{"forge.com", Flow{Port: 22}, "web only"},
		{"forge.com", Flow{Port: 22, Nameless: true}, string(OnlyHTTP)},
		{"forge.com", Flow{Port: 443, Protocol: UDP}, string(OnlyHTTP)},
		{"forge.com", Flow{Protocol: ICMP}, string(OnlyHTTP)},
		{"odd.com", Flow{Port: 8443, Nameless: true, Admission: AdmittedOnThisPort}, string(OnlyHTTP)},
		{"odd.com", Flow{Port: 8443, Protocol: UDP, Admission: AdmittedOnThisPort}, string(OnlyHTTP)},
		{"odd.com free.com", Flow{Port: 22, Nameless: true}, string(OnlyHTTP)},
		{"forge.com ssh.forge.com", Flow{Port: 22, Nameless: true, Admission: AdmittedOnThisPort}, "listed"},
		{"ssh.forge.com", Flow{Port: 443, Name: "ssh.forge.com"}, "read"},
		{"forge.com", Flow{Port: 22, Nameless: true, Addr: netip.MustParseAddr("198.51.100.1")}, "listed"},
		// A server may ignore the name, so an allowed one must not hide a connection to it.
		{"forge.com", Flow{Port: 443, Name: "free.com"}, string(ReadHostAddr)},
		{"forge.com free.com", Flow{Port: 443, Name: "free.com"}, "listed"},
		{"free.com", Flow{Port: 443, Name: "forge.com"}, "read"},
		{"free.com", Flow{Port: 22, Nameless: true}, "listed"},
		{"git.com", Flow{Port: 443, Name: "git.com"}, "read"},
		{"git.com", Flow{Port: 443, Name: "api.git.com"}, "not listed"},
		{"ntp.ubuntu.com", Flow{Port: 123, Protocol: UDP, Admission: AdmittedOnThisPort}, "listed"},
	} {
		f := c.flow
		f.Gateway, f.CheckNames, f.Admission = true, true, max(f.Admission, AdmittedAnyPort)
		if !f.Addr.IsValid() {
			f.Addr = netip.MustParseAddr("203.0.113.9")
		}
		for name := range strings.FieldsSeq(c.lookups) {
			f.Lookups = append(f.Lookups, Name(name))
		}
		d := p.Decide(f)
		got := string(d.Reason)
		if d.ReadOnly() {
			got = "read"
		} else if d.WebOnly {
			got = "web only"
		}
		if got != c.want {
			t.Errorf("%+v: got %s, want %s", f, got, c.want)
		}
	}
}

func TestIdleRules(t *testing.T) {
	f := parse(t, "allow a.com\nread x.a.com\npush a.com/b\nread b.com\nallow b.com:22\nallow x.b.com\nread c.com\nallow c.com until 2001-01-01T00:00:00Z")
	var got []string
	for _, idle := range f.BehindGateway().Idle() {
		got = append(got, idle.Rule.String()+" by "+idle.Allow.String())
	}
	if want := "read x.a.com by allow a.com, push a.com/b by allow a.com"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %s", got, want)
	}
}

func TestAnAddressRuleThatMayLiftAReadRuleIsNamed(t *testing.T) {
	for rules, want := range map[string]int{
		"read a.com\nread b.com\nallow 203.0.113.0/24":                   1,
		"push a.com/b\nallow 203.0.113.9:443\nallow [2001:db8::1]:80":    2,
		"read a.com:8443\nallow 203.0.113.9:8000-9000":                   1,
		"read a.com:8443\nallow 203.0.113.9:443":                         0,
		"read a.com\nallow 203.0.113.9:5432\ndeny 198.51.100.0/24":       0,
		"read a.com\nallow host.lima.internal\nallow 127.0.0.1":          0,
		"read a.com\nallow 203.0.113.9 until 2001-01-01T00:00:00Z":       0,
		"read a.com until 2001-01-01T00:00:00Z\nallow 203.0.113.0/24:80": 0,
	} {
		idle := parse(t, rules).BehindGateway().Idle()
		if len(idle) != want || want > 0 && !strings.Contains(idle[0].String(), "any read or push host that has an address there") {
			t.Errorf("%q: got %v, want %d warnings", rules, idle, want)
		}
	}
}

func TestEditsOfReadPushAndPublic(t *testing.T) {
	const until = " until 2099-01-01T00:00:00Z"
	for _, c := range []struct{ before, add, want string }{
		{"open", "read a.com", "read a.com"},
		{"offline", "push a.com/b", "push a.com/b"},
		{"allow a.com public # cdn", "allow a.com", "# cdn\nallow a.com"},
		{"allow a.com", "allow a.com public", "allow a.com"},
		{"allow a.com public", "allow a.com" + until, "allow a.com public\nallow a.com" + until},
		{"allow a.com\nallow a.com:22", "read a.com", "allow a.com:22\nread a.com"},
		{"allow a.com", "push a.com/b", "allow a.com\npush a.com/b"},
	} {
		f := parse(t, c.before)
		r, err := ParseRule(c.add)
		if err == nil {
			err = f.Narrow(r)
		}
		if err != nil || string(f.Bytes()) != c.want+"\n" {
			t.Errorf("%q and %q: got %q, %v", c.before, c.add, f.Bytes(), err)
		}
	}
	f := parse(t, "read a.com")
	if f.Remove(func(Rule) bool { return true }); !f.Offline() {
		t.Errorf("without its last read rule: %q", f.Bytes())
	}
}

// Covers decides what counts as a narrowing, so a covered rule must add nothing.
func TestACoveredRuleGrantsNothingMore(t *testing.T) {
	names := []Name{"a.com", "x.a.com"}
	anyGrant := rapid.Custom(func(t *rapid.T) Rule {
		r := Rule{Public: rapid.Bool().Draw(t, "public"), Target: Target{Name: rapid.SampledFrom(names).Draw(t, "name"), Port: rapid.SampledFrom([]uint16{0, 443}).Draw(t, "port")}}
		if r.Read = rapid.IntRange(0, 2).Draw(t, "read") > 0; r.Read && rapid.Bool().Draw(t, "push") {
			r.Push = Push{"b", rapid.SampledFrom([]string{"*", "agent/*", "agent/x"}).Draw(t, "branches")}
		}
		return r
	})
	rapid.Check(t, func(t *rapid.T) {
		wide := anyGrant.Draw(t, "wide")
		narrow := anyGrant.Filter(wide.Covers).Draw(t, "narrow")
		grants := func(p *Policy) (granted []bool) {
			for _, name := range names {
				for _, a := range []netip.Addr{netip.MustParseAddr("203.0.113.9"), netip.MustParseAddr("10.0.0.1")} {
					for _, port := range []uint16{80, 443} {
						for _, r := range []Request{{Method: "GET", URI: "/"}, {Method: "PUT", URI: "/"}, pushOf("b", "refs/heads/main"), pushOf("b", "refs/heads/agent/x"), pushOf("b", "refs/heads/agent/y")} {
							r.Name, r.Addr, r.Port = name, a, port
							granted = append(granted, p.AnswerPorts(name, a).Admission(port) != AdmittedElsewhere && p.Judge(r).Allowed)
						}
					}
				}
			}
			return granted
		}
		if alone, both := grants(behindGateway(t, wide.String())), grants(behindGateway(t, wide.String()+"\n"+narrow.String())); fmt.Sprint(alone) != fmt.Sprint(both) {
			t.Fatalf("%v adds to %v", narrow, wide)
		}
	})
}
