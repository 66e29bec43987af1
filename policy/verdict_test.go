package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		file, destination string
		allowed           bool
		reason            Reason
		rule              string
	}{
		{"allow a.com\nallow x.a.com", "y.x.a.com", true, Listed, "allow x.a.com"},
		{"allow x.a.com", "a.com", false, NotListed, ""},
		{"allow x.a.com\ndeny a.com", "x.a.com", false, Denied, "deny a.com"},
		{"allow a.com\ndeny a.com:22", "a.com", true, Listed, "allow a.com"},
		{"allow a.com\ndeny a.com:22", "x.a.com:22", false, Denied, "deny a.com:22"},
		{"allow x.a.com:22\ndeny a.com:22", "x.a.com", false, Denied, "deny a.com:22"},
		{"allow a.com:443", "a.com:80", false, PortNotAllowed, ""},
		{"allow a.com", "1.ntp.ubuntu.com:4460", true, Clock, ""},
		{"allow ubuntu", "ntp.ubuntu.com:123", true, Listed, "allow ubuntu.com"},
		{"allow ntp.ubuntu.com:4460", "ntp.ubuntu.com:123", true, Clock, ""},
		{"allow ubuntu.com:443", "ntp.ubuntu.com:123", true, Clock, ""},
		{"allow ubuntu.com:443\ndeny ubuntu.com:443", "ntp.ubuntu.com", true, Clock, ""},
		{"allow a.com\ndeny ubuntu.com", "ntp.ubuntu.com", false, Denied, "deny ubuntu.com"},
		{"offline", "ntp.ubuntu.com", false, NotListed, ""},
		{"open", "a.com", true, WhileOpen, ""},
		{"learn\nallow b.com", "a.com", true, WhileLearning, ""},
		{"learn\ndeny a.com", "x.a.com", false, Denied, "deny a.com"},
		{"deny a.com:22", "a.com:22", true, WhileOpen, ""},
		{"deny 203.0.113.0/24:22", "203.0.113.9:22", false, Denied, "deny 203.0.113.0/24:22"},
		{"deny 203.0.113.0/24:22", "203.0.113.9:80", true, WhileOpen, ""},
		{"allow 203.0.113.9\ndeny 203.0.0.0/16", "203.0.113.9:1", false, Denied, "deny 203.0.0.0/16"},
		{"allow ::/0", "203.0.113.9", false, NotListed, ""},
		{"allow host.lima.internal:80", "192.168.5.2:80", true, Listed, "allow host.lima.internal:80"},
		{"allow host.lima.internal:80", "192.168.5.2:22", false, PortNotAllowed, ""},
		{"deny host.lima.internal", "192.168.5.2:22", false, Denied, "deny host.lima.internal"},
		{"allow h*.lima.internal", "host.lima.internal", false, NotListed, ""},
		{"allow results*.a.com:443", "results12.a.com:443", true, Listed, "allow results*.a.com:443"},
		{"allow results*.a.com", "results.a.com", true, Listed, "allow results*.a.com"},
		{"allow results*.a.com", "x.results1.a.com", true, Listed, "allow results*.a.com"},
		{"allow results*.a.com", "results1.evil.a.com", false, NotListed, ""},
		{"allow results*.a.com", "myresults.a.com", false, NotListed, ""},
		{"allow a.com\ndeny *-ads.a.com", "x-ads.a.com", false, Denied, "deny *-ads.a.com"},
		{"allow a.com:49152-65535", "a.com:65535", true, Listed, "allow a.com:49152-65535"},
		{"allow a.com:49152-65535", "a.com:49151", false, PortNotAllowed, ""},
		{"allow lima.internal", "host.lima.internal", false, NotListed, ""},
	} {
		v := ask(t, compile(t, c.file), c.destination)
		rule := ""
		if v.Rule != nil {
			rule = v.Rule.String()
		}
		if v.Allowed != c.allowed || v.Reason != c.reason || rule != c.rule {
			t.Errorf("%q, %s: got %t, %q, %q", c.file, c.destination, v.Allowed, v.Reason, rule)
		}
	}
}

func TestAddressesInAnswers(t *testing.T) {
	p := compile(t, `allow a.com
		allow db.a.com:5432
		allow x*.a.com
		deny 198.51.100.7
		deny 198.51.100.8:22
		allow 10.9.0.0/16:443
		allow host.lima.internal:80`)
	const all, none = "{true [] []}", "{false [] []}"
	for _, c := range []struct {
		name      Name
		addresses string
		stays     bool
		reason    Reason
		grants    string
	}{
		{"x.a.com", "203.0.113.9 198.18.0.1 2001:db8::1 64:ff9b::203.0.113.9 100.128.0.0 172.32.0.1", true, Listed, all},
		{"x.a.com", "10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1", false, PrivateAddress, none},
		{"a.com", "10.0.0.1 fd00::1", true, Listed, all},
		{"db.a.com", "10.0.0.1", true, Listed, "{false [5432] []}"},
		{"db.a.com", "203.0.113.9", true, Listed, "{true [5432] []}"},
		{"a.com", "169.254.169.254 fe80::1 fe80::1%eth0 224.0.0.1 ff02::1 255.255.255.255 0.1.2.3 ::10.0.0.1", false, ReservedAddress, none},
		{"a.com", "::ffff:169.254.169.254 64:ff9b::169.254.169.254 64:ff9b::127.0.0.1", false, ReservedAddress, none},
		{"a.com", "127.0.0.1 ::1 0.0.0.0 ::", true, Loopback, none},
		{"a.com", "198.51.100.7 ::ffff:198.51.100.7 64:ff9b::198.51.100.7", false, Denied, none},
		{"a.com", "64:ff9b::198.51.100.8", true, Listed, "{true [] [22]}"},
		{"x.a.com", "10.9.0.1 192.168.5.2", true, Listed, none}, // the address rule's port only
		{"a.com", "64:ff9b::192.168.5.2", false, HostAddress, none},
		{Host, "192.168.5.2", true, Listed, none},
		{"ntp.ubuntu.com", "203.0.113.9", true, Listed, "{true [123] []}"},
	} {
		for address := range strings.FieldsSeq(c.addresses) {
			a := netip.MustParseAddr(address)
			if v, grants := p.Answer(c.name, a), fmt.Sprint(listPorts(p.AnswerPorts(c.name, a))); v.Allowed != c.stays || v.Reason != c.reason || grants != c.grants {
				t.Errorf("%s at %s: got %+v, granting %s", c.name, a, v, grants)
			}
		}
	}
	if v := compile(t, "allow a.com").Answer("a.com", gateway.Addr()); v.Allowed || v.Reason != HostAddress {
		t.Errorf("the gateway without a rule: %+v", v)
	}
	if v := compile(t, "learn").Answer("a.com", gateway.Addr()); !v.Allowed {
		t.Errorf("while learning: %+v", v)
	}
}

func TestAddressRules(t *testing.T) {
	const rules = "allow a.com\nallow host.lima.internal:80\ndeny 10.0.0.0/8\nallow ::1 until 2001-01-01T00:00:00Z\n"
	for file, want := range map[string]string{rules: "allow 192.168.5.2:80, deny 10.0.0.0/8", rules + "learn": "deny 10.0.0.0/8"} {
		if got := joined(compile(t, file).AddressRules(), ", "); got != want {
			t.Errorf("%q: got %s", file, got)
		}
	}
}

func TestExpiry(t *testing.T) {
	f := parse(t, "allow b.com until 2027-01-06T00:00:00Z\nallow a.com until 2027-01-05T00:00:00Z")
	now := today
	for _, name := range []Name{"a.com", "b.com"} {
		next, ok := f.At(now).NextExpiry()
		if !ok || !f.At(next.Add(-1)).Lookup(name).Allowed || f.At(next).Lookup(name).Allowed {
			t.Fatalf("%s doesn't end at %v", name, next)
		}
		now = next
	}
	p := f.At(now)
	if _, more := p.NextExpiry(); more || p.Len() != 0 || p.Mode() != Allowlist || p.Lookup("c.com").Allowed || p.Digest() != f.Digest() {
		t.Errorf("after the last rule: mode %s, %d rules", p.Mode(), p.Len())
	}
}

func TestARuleThatIsKnownToHaveEnded(t *testing.T) {
	f := parse(t, "learn\nallow a.com until 2030-01-01T00:00:00Z\nallow b.com until 2001-01-01T00:00:00Z\nallow c.com")
	p := f.Without(func(r Rule) bool { return r.Name != "b.com" }).AsAllowlist()
	if p.Lookup("a.com").Allowed || !p.Lookup("b.com").Allowed || !p.Lookup("c.com").Allowed || p.Len() != 2 {
		t.Errorf("%d rules are in force, and not the right ones", p.Len())
	}
}

func TestATemporaryDenyEnds(t *testing.T) {
	f := parse(t, "allow a.com\ndeny a.com until 2027-01-05T00:00:00Z")
	if end, _ := f.At(today).NextExpiry(); f.At(today).Lookup("a.com").Allowed || !f.At(end).Lookup("a.com").Allowed {
		t.Errorf("the deny doesn't hold until %v, and no longer", end)
	}
}

func TestCovers(t *testing.T) {
	for pair, want := range map[string]bool{
		"a.com x.a.com:1-9": true, "a.com w*.a.com": true, "w*.a.com x.web.a.com": true, "w*.a.com we*.a.com": true,
		"a.com:1-9 a.com:9": true, "10.0.0.0/8 10.1.0.0/16:22": true,
		"we*.a.com w*.a.com": false, "w.a.com w*.a.com": false, "a.com:1-9 a.com:9-10": false, "a.com:1-65535 a.com": false,
		"a.com xa.com": false, "10.0.0.0/16 10.0.0.0/8": false, "0.0.0.0/0 a.com": false, "a.com 10.0.0.1": false,
		"lima.internal host.lima.internal": false,
	} {
		if args, err := ParseArgs(pair); err != nil || args.Targets[0].Covers(args.Targets[1]) != want {
			t.Errorf("%s: want %t; error %v", pair, want, err)
		}
	}
}

func TestUnionHasThePortsOfEither(t *testing.T) {
	anySet := rapid.Custom(func(t *rapid.T) PortSet {
		return compile(t, "allow other.org\n"+joined(rapid.SliceOfN(anyRule, 0, 16).Draw(t, "rules"), "\n")).NamePorts("y.x.a.com")
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := anySet.Draw(t, "a"), anySet.Draw(t, "b")
		u := a.Union(b)
		for _, port := range somePorts {
			if u.Admission(port) != max(a.Admission(port), b.Admission(port)) || contains(u.Named, port) && contains(u.Except, port) {
				t.Fatalf("the union %v is wrong at port %d", u, port)
			}
		}
	})
}

func TestAsAllowlist(t *testing.T) {
	waiting := compile(t, "locked\nlearn\nallow a.com")
	p := waiting.AsAllowlist()
	if !p.Lookup("a.com").Allowed || p.Lookup("b.com").Allowed || !p.Checked() || waiting.Checked() || !waiting.Lookup("b.com").Allowed {
		t.Error("the waiting rules are not an allowlist of their own")
	}
	if !compile(t, "offline").AsAllowlist().Lookup("ntp.ubuntu.com").Allowed {
		t.Error("the clock is missing")
	}
}

var (
	// somePorts has a port from each stretch that the ends of anyRule's ranges make.
	somePorts = []uint16{1, 22, 23, 123, 124, 443, 444, 500, 501, 65535}
	anyPort   = rapid.SampledFrom([]uint16{0, 0, 22, 123, 443})
	anyName   = rapid.SampledFrom([]Name{"a.com", "x.a.com", "y.x.a.com", "xa.com", "ubuntu.com", "ntp.ubuntu.com"})
	anyPrefix = rapid.Map(rapid.SampledFrom([]string{"0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "10.1.0.0/32", "2001:db8::/32", "2001:db8::1/128"}), netip.MustParsePrefix)
	anyRule   = rapid.Custom(func(t *rapid.T) Rule {
		r := Rule{Deny: rapid.Bool().Draw(t, "deny"), Target: Target{Port: anyPort.Draw(t, "port")}}
		if r.Port != 0 {
			r.LastPort = rapid.SampledFrom([]uint16{0, 0, 444, 500, 65535}).Draw(t, "last port")
		}
		if rapid.Bool().Draw(t, "named") {
			r.Name = rapid.OneOf(anyName, anyName, rapid.Just[Name]("x*.a.com")).Draw(t, "name")
		} else {
			r.Prefix = anyPrefix.Draw(t, "prefix")
		}
		r.Until = rapid.SampledFrom([]time.Time{{}, {}, today, today.Add(time.Hour)}).Draw(t, "until")
		return r
	})
)

// reference reads every rule, in the plainest way.
func reference(rules []Rule, covers func(Rule) bool, port uint16) bool {
	if port == 0 {
		return slices.ContainsFunc(somePorts, func(port uint16) bool { return reference(rules, covers, port) })
	}
	allowed := false
	for _, r := range rules {
		if covers(r) && (r.Port == 0 || r.Port == port || r.Port < port && port <= r.LastPort) && (r.Until.IsZero() || today.Before(r.Until)) {
			if r.Deny {
				return false
			}
			allowed = true
		}
	}
	return allowed
}

func TestVerdictsMatchTheReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := rapid.SliceOfN(anyRule, 0, 16).Draw(t, "rules")
		p := compile(t, "allow other.org\n"+joined(rules, "\n"))
		if other := parse(t, joined(rapid.Permutation(rules).Draw(t, "order"), "\n")+"\nallow other.org"); other.Digest() != p.Digest() {
			t.Fatalf("the order of lines changed the digest")
		}
		rules = append(rules, Rule{Target: Target{Name: "ntp.ubuntu.com"}})
		for range 10 {
			n, a := anyName.Draw(t, "name"), anyPrefix.Draw(t, "address").Addr()
			ports := listPorts(p.NamePorts(n))
			for _, port := range append(somePorts, 0) {
				want := reference(rules, func(r Rule) bool { return n.Under(Name(strings.ReplaceAll(string(r.Name), "*", ""))) }, port)
				inPorts := port == 0 && (ports.All || len(ports.Named) > 0) || slices.Contains(ports.Named, port) || ports.All && !slices.Contains(ports.Except, port)
				if v := p.Connect(n, port); v.Allowed != want || inPorts != want {
					t.Fatalf("%s:%d: got %+v and ports %+v, want %t", n, port, v, ports, want)
				}
				want = reference(rules, func(r Rule) bool { return r.Prefix.Contains(a) }, port)
				if v := p.Address(a, port); v.Allowed != want {
					t.Fatalf("%s port %d: got %+v, want %t", a, port, v, want)
				}
			}
		}
	})
}

func TestVerdictsDoNotAllocate(t *testing.T) {
	p := compile(t, "allow a.com\nallow x.a.com\ndeny no.a.com\nallow db.org:1\nallow y*.x.a.com\nallow 10.0.0.0/8")
	public, private := netip.MustParseAddr("203.0.113.9"), netip.MustParseAddr("192.168.1.1")
	allocs := testing.AllocsPerRun(100, func() {
		for _, n := range []Name{"y.x.a.com", "no.a.com", "a.b.c.d.unlisted.net", "db.org"} {
			p.Lookup(n)
			p.Connect(n, 443)
		}
		p.NamePorts("x.a.com")
		for _, a := range []netip.Addr{public, private} {
			p.Address(a, 443)
			p.Answer("x.a.com", a)
			p.AnswerPorts("x.a.com", a)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func BenchmarkLookup(b *testing.B) {
	for _, n := range []int{10, MaxRules} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			p := compile(b, string(manyRules(n)))
			for b.Loop() {
				p.Lookup("www.host-7.example.com")
			}
		})
	}
}
