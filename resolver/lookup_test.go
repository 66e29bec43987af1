package resolver

import (
	"errors"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

const (
	allowA   = "allow a.test\n"
	address  = "@ 60 A 198.51.100.1"
	resolved = "NOERROR 198.51.100.1"
)

func TestUnlistedNamesNeverLeave(t *testing.T) {
	up := newServer(t, says(address))
	r := newRig(t, "allow www.a.test\ndeny secret.www.a.test\n", up)
	names := []string{
		"b.test", "a.test", "test", ".", "xwww.a.test", `www\.a.test`, `x\.www.a.test`, "www.a.test.corp.example",
		"secret.www.a.test", "x.SECRET.www.a.test", "10.100.51.198.in-addr.arpa",
	}
	types := []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT, dns.TypeNS, dns.TypeHTTPS, dns.TypeANY, dns.TypeAXFR, 1000}
	for _, network := range []string{"udp", "tcp"} {
		for _, name := range names {
			for _, qtype := range types {
				reply := r.exchange(network, query(name, qtype))
				if summary(reply) != "NXDOMAIN" || r.last().Allowed {
					t.Errorf("%s %d over %s: %v, recorded as %+v", name, qtype, network, reply, r.last())
				}
				if soa := reply.Ns[0].(*dns.SOA); soa.Hdr.Ttl != 0 || soa.Minttl != 0 {
					t.Errorf("the refusal of %s can be cached: %v", name, soa)
				}
			}
		}
	}
	up.wantAsked(t, 0)
	if got, want := len(r.recorded()), 2*len(names)*len(types); got != want {
		t.Errorf("%d lookups recorded, want %d", got, want)
	}
	r.want("www.a.test", dns.TypeA, resolved)
}

func TestBlockedAnswerSaysHowToAsk(t *testing.T) {
	r := newRig(t, allowA+"deny no.a.test\n", newServer(t, func(w dns.ResponseWriter, m *dns.Msg) {
		if m.Question[0].Name == "missing.a.test." {
			fails(dns.RcodeNameError)(w, m)
		} else {
			says("@ A 10.0.0.1")(w, m)
		}
	}))
	longest := strings.Repeat(strings.Repeat("x", 61)+".", 4) + "abcde"
	for name, why := range map[string]string{
		"b.test": "not listed", longest: "not listed", "no.a.test": "denied", "sub.a.test": "private address", "a.test": "", "missing.a.test": "",
	} {
		var want []dns.EDNS0
		if why != "" {
			want = append(want, &dns.EDNS0_EDE{
				InfoCode:  dns.ExtendedErrorCodeBlocked,
				ExtraText: "blocked by limabean (" + why + "); to request it, run: limabean ask DOMAIN",
			})
		}
		reply := r.exchange("udp", query(name, dns.TypeA).SetEdns0(512, false))
		if !reflect.DeepEqual(reply.IsEdns0().Option, want) || reply.Len() > 512 || r.exchange("udp", query(name, dns.TypeA)).IsEdns0() != nil {
			t.Errorf("%s: got %v, want %v, and only with EDNS", name, reply, want)
		}
	}
}

func TestOnlyNameAndTypeGoUpstream(t *testing.T) {
	up := newServer(t, says(address))
	r := newRig(t, allowA, up)
	m := query(`WwW\.\200.A.TeSt`, dns.TypeA).SetEdns0(4321, true)
	m.CheckingDisabled, m.AuthenticatedData, m.Zero, m.RecursionDesired = true, true, true, false
	m.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001, Data: []byte("secret")}}
	m.Ns = []dns.RR{must(dns.NewRR("secret.b.test TXT secret"))}
	reply := r.exchange("udp", m)
	if summary(reply) != resolved || reply.Question[0] != m.Question[0] || reply.Answer[0].Header().Name != m.Question[0].Name {
		t.Errorf("reply: %v", reply)
	}
	got, want := up.asked()[0], query(`www\.\200.a.test`, dns.TypeA).SetEdns0(maxUDPSize, false)
	if want.Id = got.Id; got.String() != want.String() {
		t.Errorf("upstream got %v\nwant %v", got, want)
	}
	wantLookup := Lookup{
		Name: `www\046\200.a.test`, Type: dns.TypeA, Client: netip.MustParseAddr("127.0.0.1"),
		Allowed: true, Reason: policy.Listed, Addrs: []netip.Addr{netip.MustParseAddr("198.51.100.1")}, HasRecords: true,
	}
	if !reflect.DeepEqual(r.recorded(), []Lookup{wantLookup}) {
		t.Errorf("recorded %+v, want %+v", r.recorded(), wantLookup)
	}
}

func TestOpenAndLearningBlockOnlyDeniedNames(t *testing.T) {
	for _, mode := range []string{"open\n", "learn\nallow a.test\n"} {
		r := newRig(t, mode+"deny bad.test\n", newServer(t, says("@ 60 A 10.0.0.1", "@ 60 NS ns.test.", "@ 60 PTR b.test.")))
		r.want("b.test", dns.TypeA, "NOERROR 10.0.0.1")
		r.want(".", dns.TypeNS, "NOERROR ns.test.")
		r.want("1.100.51.198.in-addr.arpa", dns.TypePTR, "NOERROR b.test.")
		r.want("x.bad.test", dns.TypeA, "NXDOMAIN")
		if got := r.open(); got != "b.test 10.0.0.1" {
			t.Errorf("%q: admitted %q", mode, got)
		}
	}
}

func TestAnsweredLocally(t *testing.T) {
	up := newServer(t, says(address))
	for _, text := range []string{"open\n", allowA} {
		r := newRig(t, text, up)
		r.want("localhost", dns.TypeA, "NOERROR 127.0.0.1")
		r.want("app.LOCALHOST", dns.TypeAAAA, "NOERROR ::1")
		r.want("localhost", dns.TypeMX, "NOERROR")
		r.want("x.invalid", dns.TypeA, "NXDOMAIN")
		for addr, want := range map[string]string{
			"127.0.0.1": "NOERROR localhost.", "::1": "NOERROR localhost.", "10.1.2.3": "NXDOMAIN",
			"172.17.0.2": "NXDOMAIN", "169.254.1.1": "NXDOMAIN", "fd00::17": "NXDOMAIN", "fe80::1": "NXDOMAIN",
		} {
			r.want(must(dns.ReverseAddr(addr)), dns.TypePTR, want)
		}
		r.want("a.test", dns.TypeHTTPS, "NOERROR")
		r.want("a.test", dns.TypeSVCB, "NOERROR")
		r.want("a.test", dns.TypeANY, "NOERROR")
		r.want("a.test", dns.TypeAXFR, "NOTIMP")
		if got := r.open(); got != "" {
			t.Errorf("admitted %q", got)
		}
	}
	up.wantAsked(t, 0)
}

func TestOnlyTheNamesOwnChainCounts(t *testing.T) {
	const soa = "test. 60 SOA ns.test. x.test. 1 1 1 1 60"
	for _, tc := range []struct {
		name     string
		qtype    uint16
		records  []string
		want     string
		admitted string
	}{
		{"in order", dns.TypeA, []string{"@ CNAME cdn.test.", "cdn.test. A 198.51.100.1"}, resolved, "a.test 198.51.100.1"},
		{"out of order", dns.TypeA, []string{"C.test. A 198.51.100.1", "b.test. CNAME c.TEST.", "@ CNAME b.test."}, resolved, "a.test 198.51.100.1"},
		{"a stranger's address", dns.TypeA, []string{"b.test. A 203.0.113.1", address}, resolved, "a.test 198.51.100.1"},
		{"a stranger's chain", dns.TypeA, []string{"b.test. CNAME c.test.", "c.test. A 203.0.113.1"}, "NOERROR", ""},
		{"another class", dns.TypeA, []string{"@ CH A 203.0.113.1"}, "NOERROR", ""},
		{"repeats", dns.TypeA, []string{address, address}, resolved, "a.test 198.51.100.1"},
		{"loop", dns.TypeA, []string{"@ CNAME b.test.", "b.test. CNAME a.test."}, "SERVFAIL", ""},
		{"loop across responses", dns.TypeA, []string{"@ CNAME x.test.", "x.test. TXT x"}, "SERVFAIL", ""},
		{"IPv4 only", dns.TypeAAAA, []string{address}, "NOERROR", ""},
		{"alias to IPv4 only", dns.TypeAAAA, []string{"@ CNAME b.test.", soa}, "NOERROR", ""},
		{"IPv6", dns.TypeAAAA, []string{"@ AAAA 2001:db8::1"}, "NOERROR 2001:db8::1", "a.test 2001:db8::1"},
		{"other types", dns.TypeMX, []string{"@ CNAME b.test.", "b.test. MX 1 mx.b.test.", address}, "NOERROR 1 mx.b.test.", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := newRig(t, allowA, newServer(t, says(tc.records...)))
			for range 2 { // from upstream, and perhaps from the cache
				reply := r.exchange("udp", query("a.test", tc.qtype))
				if got := summary(reply); got != tc.want || r.open() != tc.admitted {
					t.Errorf("got %q and admitted %q, want %q and %q", got, r.open(), tc.want, tc.admitted)
				}
				for _, rr := range reply.Answer {
					if h := rr.Header(); h.Name != "a.test." || h.Rrtype != tc.qtype || h.Ttl > maxClientTTL {
						t.Errorf("record %v", rr)
					}
				}
			}
		})
	}
}

func TestUnfinishedChainIsFollowed(t *testing.T) {
	r := newRig(t, allowA, newServer(t, func(w dns.ResponseWriter, m *dns.Msg) {
		says(map[string]string{"a.test.": "@ 2 CNAME cdn.test.", "cdn.test.": address}[m.Question[0].Name])(w, m)
	}))
	if reply := r.exchange("udp", query("a.test", dns.TypeA)); summary(reply) != resolved || reply.Answer[0].Header().Ttl != 2 {
		t.Errorf("got %v, want the address with the alias's TTL", reply)
	}
	r.want("cdn.test", dns.TypeA, "NXDOMAIN")
	if reply := r.exchange("udp", query("a.test", dns.TypeCNAME)); summary(reply) != "NOERROR cdn.test." || reply.Answer[0].Header().Ttl != 0 {
		t.Errorf("got %v, want an alias that can't be cached", reply)
	}
}

func TestRefusedAddressesAreTakenOut(t *testing.T) {
	r := newRig(t, allowA+"deny 203.0.113.0/24\n",
		newServer(t, says("@ A 10.0.0.1", "@ A 169.254.1.1", "@ A 192.168.5.2", "@ A 203.0.113.1", address, "@ AAAA fd00::1", "@ AAAA ::ffff:10.0.0.1")))
	for range 2 {
		r.want("sub.a.test", dns.TypeA, resolved)
		r.want("sub.a.test", dns.TypeAAAA, "NOERROR")
		if l := r.last(); l.Allowed || l.Reason != policy.PrivateAddress || l.Addrs != nil {
			t.Errorf("recorded %+v, want a block for a private address", l)
		}
	}
	r.want("a.test", dns.TypeA, "NOERROR 10.0.0.1 198.51.100.1")
	if got, want := r.open(), "a.test 10.0.0.1, a.test 198.51.100.1, sub.a.test 198.51.100.1"; got != want {
		t.Errorf("admitted %q, want %q", got, want)
	}

	// The cache holds what upstream said, so a new rule counts at once.
	r.use(newServer(t, says("@ A 10.0.0.1")))
	r.want("sub.a.test", dns.TypeA, "NOERROR")
	r.SetPolicy(compile("allow sub.a.test\n"))
	r.want("sub.a.test", dns.TypeA, "NOERROR 10.0.0.1")
	r.want("a.test", dns.TypeA, "NXDOMAIN")
}

func TestReplyWaitsForAdmission(t *testing.T) {
	r := newRig(t, allowA, newServer(t, says(address)))
	entered, proceed := make(chan bool), make(chan bool)
	r.with(func() { r.onAdmit = func() (bool, error) { entered <- true; return <-proceed, nil } })
	conn := r.dial("udp")
	for _, source := range []string{"upstream", "the cache"} {
		r.with(func() { clear(r.admitted) })
		r.check(conn.WriteMsg(query("a.test", dns.TypeA)))
		<-entered
		r.check(conn.WriteMsg(query("b.test", dns.TypeA)))
		if got := summary(r.read(conn)); got != "NXDOMAIN" {
			t.Errorf("an answer from %s came before its address was admitted: %s", source, got)
		}
		proceed <- true
		if got := summary(r.read(conn)); got != resolved {
			t.Errorf("from %s: %s", source, got)
		}
	}
}

func TestAdmittedAddressesSkipTheKernel(t *testing.T) {
	up := newServer(t, says("@ 0 A 198.51.100.1"))
	r := newRig(t, allowA, up)
	for range 3 {
		r.want("a.test", dns.TypeA, resolved)
	}
	up.wantAsked(t, 3)
	r.with(func() {
		if r.admits != 1 {
			t.Errorf("Admit was called %d times, want 1", r.admits)
		}
	})
}

func TestFailedAdmission(t *testing.T) {
	r := newRig(t, allowA, newServer(t, says(address, "@ A 203.0.113.1")))
	r.with(func() { r.onAdmit = func() (bool, error) { return false, errors.New("netlink") } })
	r.want("a.test", dns.TypeA, "SERVFAIL")
	if l := r.last(); !l.Failed || l.Reason != policy.FirewallError || l.Addrs != nil {
		t.Errorf("recorded %+v", l)
	}

	r.with(func() { r.onAdmit = func() (bool, error) { return false, nil } })
	r.want("a.test", dns.TypeA, "SERVFAIL")

	r.with(func() {
		r.onAdmit = func() (bool, error) {
			r.with(func() { r.onAdmit = nil })
			r.SetPolicy(compile(allowA + "deny 203.0.113.1\n"))
			return false, nil
		}
	})
	r.want("a.test", dns.TypeA, resolved)
	if got := len(r.recorded()); got != 3 {
		t.Errorf("%d lookups recorded, want 3", got)
	}
}

func TestRuleRemovedInFlight(t *testing.T) {
	handle, release := held(says(address))
	defer release()
	up := newServer(t, handle)
	r := newRig(t, allowA, up)
	conn := r.dial("udp")
	r.check(conn.WriteMsg(query("a.test", dns.TypeA)))
	eventually(t, "the upstream query", func() bool { return len(up.asked()) > 0 })
	r.SetPolicy(compile("allow b.test\n"))
	release()
	if got := summary(r.read(conn)); got != "NXDOMAIN" || r.open() != "" {
		t.Errorf("got %q and admitted %q", got, r.open())
	}
}
