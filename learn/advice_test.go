package learn

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

func advisor(t interface{ Fatal(...any) }, rules string, gateway bool) *Advisor {
	f, err := policy.Parse([]byte(rules))
	if err != nil {
		t.Fatal(err)
	}
	if gateway {
		f = f.BehindGateway()
	}
	return NewAdvisor(f.At(today, netip.PrefixFrom(setup.HostAddr, 32)), gateway)
}

func because(reason policy.Reason, rec Record) Record {
	if rec.Reason = reason; reason == policy.PrivateAddress {
		rec.Private = somePrivate
	}
	if reason == policy.NotTCP {
		rec.Protocol = policy.UDP
	}
	return rec
}

func TestAdvice(t *testing.T) {
	const rules = "locked\nallow h1.forge.example:443\nallow corp.com\nallow db.corp.com:5432\ndeny no.corp.com\nallow 198.51.100.7\n"
	for _, c := range []struct {
		rec  Record
		want string // now, allow, domain, remove
	}{
		{refused("tenant.example.net"), "blocked,tenant.example.net,example.net,"},
		{refused("example.net"), "blocked,example.net,,"},
		{refused("bucket.s3.amazonaws.com"), "blocked,bucket.s3.amazonaws.com,,"},
		{refused(`a\032b.example.net`), "blocked,,example.net,"},
		{refused("x.corp.com"), "allowed,,,"},
		{refused("x.no.corp.com"), "blocked,,,no.corp.com"},
		{because(policy.Denied, refused("was.corp.com")), "allowed,,,"},
		{answered("removed.org"), "blocked,,,"},
		{because(policy.SearchSuffix, refused("a.org.corp.example")), "blocked,,,"},
		{because(policy.PrivateAddress, refused("nas.corp.com")), "blocked,nas.corp.com,,"},
		{because(policy.PrivateAddress, refused("db.corp.com")), "allowed,,,"},
		{because(policy.ReservedAddress, refused("x.corp.com")), ",,,"},
		{refused(policy.Host), ",,,"},
		{refused(ProbeName), ",,,"},
		{refused("_http._tcp.deb.example.net"), "blocked,deb.example.net,example.net,"},

		{dialled("cdn.example.net", "203.0.113.9:443"), "blocked,cdn.example.net,example.net,"},
		{because(policy.PortNotAllowed, dialled("h1.forge.example", "203.0.113.9:8443")), "blocked,h1.forge.example:8443,,"},
		{because(policy.PortNotAllowed, dialled("db.corp.com", "10.0.0.1:22")), "blocked,db.corp.com:22,,"},
		{because(policy.NotTCP, dialled("corp.com", "203.0.113.9:3478")), "blocked,corp.com:3478,,"},
		{because(policy.NotTCP, dialled("corp.com", "203.0.113.9:443")), "blocked,,,"},
		{because(policy.NotWeb, dialled("ssh.corp.com", "203.0.113.9:443")), "blocked,ssh.corp.com:443,,"},
		{because("too many connections", dialled("corp.com", "203.0.113.9:443")), ",,,"},

		{because(policy.HostAddress, dialled("", "192.168.5.2:5432")), "blocked,host.lima.internal:5432,,"},
		{because(policy.HostAddress, dialled(policy.Host, "192.168.5.2:5432")), "blocked,host.lima.internal:5432,,"},
		{because(policy.HostAddress, dialled("", "192.168.5.2:0")), "blocked,,,"},
		{because(policy.NoLookup, dialled("", "[2001:db8::1]:22")), "blocked,[2001:db8::1]:22,,"},
		{because(policy.NoLookup, dialled("", "198.51.100.7:22")), "allowed,,,"},
		{because(policy.ReservedAddress, dialled("", "169.254.169.254:80")), "blocked,,,"},
		{because("no server name", dialled("", "203.0.113.9:443")), "blocked,203.0.113.9:443,,"},
		// An earlier release's history doesn't say which name had admitted the address.
		{because(policy.PortNotAllowed, dialled("", "203.0.113.9:8443")), ",,,"},
	} {
		for _, gateway := range []bool{false, true} {
			a := advisor(t, rules, gateway).Advise(c.rec.Entry())
			if got := fmt.Sprintf("%s,%s,%s,%s", a.Now, a.Allow, a.Domain, a.Remove); got != c.want {
				t.Errorf("%+v, gateway %t: got %q, want %q", c.rec, gateway, got, c.want)
			}
		}
	}
}

func TestGatewayOffersReadAndAllowOnlyForTheRest(t *testing.T) {
	const rules = "read api.a.com\npush git.a.com/acme/app\nallow up.a.com\n"
	request := func(host policy.Name, why policy.Reason, needs string) Record {
		rec := because(why, dialled(host, "203.0.113.9:443"))
		rec.Method, rec.Path, rec.Needs = "POST", "/x", needs
		return rec
	}
	for _, c := range []struct {
		rec        Record
		flags, ask string
	}{
		{refused("www.b.com"), "--read www.b.com", "www.b.com"},
		{dialled("www.b.com", "203.0.113.9:443"), "--read www.b.com", "www.b.com"},
		{because(policy.OnlyHTTP, dialled("api.a.com", "203.0.113.9:22")), "--allow api.a.com:22", "api.a.com:22"},
		{because(policy.OnlyHTTP, dialled("api.a.com", "203.0.113.9:443")), "--allow api.a.com:443", "--write api.a.com:443"},
		{because(policy.NoLookup, dialled("", "203.0.113.9:80")), "--allow 203.0.113.9:80", "203.0.113.9:80"},
		{request("api.a.com", policy.NotARead, "allow api.a.com"), "--allow api.a.com", "--write api.a.com"},
		{request("git.a.com", policy.PushNotAllowed, "push git.a.com/acme/app:main"), "--push git.a.com/acme/app:main", "--push git.a.com/acme/app:main"},
		{request("git.a.com", policy.PushNotAllowed, "push git.a.com/acme/app:agent/x"), "", ""}, // It has been granted since.
		{because(policy.CertificateRejected, dialled("api.a.com", "203.0.113.9:443")), "--allow api.a.com", "--write api.a.com"},
		{request("up.a.com", policy.NotARead, "allow up.a.com"), "", ""},
		{request("api.a.com", policy.NotARead, "allow other.com"), "", ""},
	} {
		plan := PlanFor(advisor(t, rules, true).Review([]api.Entry{c.rec.Entry()}))
		offers := append(plan.Names, plan.Addresses...)
		if ask := strings.TrimPrefix(strings.Join(AskCommands(true, offers...), ""), "limabean ask "); Flags(offers...) != c.flags || ask != c.ask {
			t.Errorf("%+v: got %q and %q, want %q and %q", c.rec, Flags(offers...), ask, c.flags, c.ask)
		}
		if len(offers) == 0 {
			continue
		}
		if after := advisor(t, rules+offers[0].Verb+" "+offers[0].Subject, true).Advise(c.rec.Entry()); after.Now == api.Blocked {
			t.Errorf("%+v: with %v, the advice is %+v", c.rec, offers[0], after)
		}
	}
}

func TestPresetIsOfferedBesideItsName(t *testing.T) {
	var entries []api.Entry
	for _, n := range []policy.Name{"pypi.org", "a.com", "packages.microsoft.com", "s3.amazonaws.com"} {
		entries = append(entries, new(refused(n)).Entry())
	}
	if got := Args(PlanFor(advisor(t, "offline", false).Review(entries)).Presets...); got != "a.com packages.microsoft.com python s3.amazonaws.com" {
		t.Errorf("got %s", got)
	}
}

func TestOffersStayTextInAShell(t *testing.T) {
	if got := Flags(Offer{"push", "a.com/b/c:x'$(id)"}, Offer{"allow", "[::1]:22"}); got != `--push 'a.com/b/c:x'\''$(id)' --allow '[::1]:22'` {
		t.Errorf("got %s", got)
	}
}

func TestRowsTellTheTruth(t *testing.T) {
	missing, inside, quic := answered("nosuch.a.com"), answered("a.com"), because(policy.NotTCP, dialled("a.com", "203.0.113.9:443"))
	missing.Reason, missing.Addrs, inside.container = policy.NoSuchName, nil, true
	post := because(policy.NotARead, dialled("r.com", "203.0.113.9:443"))
	post.Method, post.Path, post.Needs = "POST", "/gists", "allow r.com"
	var entries []api.Entry
	for _, rec := range []Record{missing, inside, refused("ended.com"), quic, post, answered("r.com")} {
		e := rec.Entry()
		e.Last = time.Date(2027, 1, 4, 9, 0, 0, 0, time.Local)
		entries = append(entries, e)
	}
	entries[5].Sent = 1234
	var table strings.Builder
	err := WriteTable(&table, advisor(t, "allow a.com\nread r.com\nallow ended.com until 2001-01-01T00:00:00Z", true).Review(entries))
	const want = `NAME              KIND          COUNT  BLOCKED  BYTES SENT  FROM       LAST             VERDICT
nosuch.a.com      lookup            1        0           0  VM         Jan  4 09:00:00  no such name
a.com             lookup            1        0           0  container  Jan  4 09:00:00  allowed
ended.com         lookup            1        1           0  VM         Jan  4 09:00:00  blocked: its rule has ended
a.com:443         udp               1        1           0  VM         Jan  4 09:00:00  blocked: only TCP can be checked by the gateway
POST r.com/gists  request           1        1           0  VM         Jan  4 09:00:00  blocked: not a read
r.com             lookup            1        0        1234  VM         Jan  4 09:00:00  allowed
`
	if table.String() != want || err != nil {
		t.Errorf("got %v and\n%s", err, &table)
	}
}

func TestHostStaysClosedBehindAnOpenGateway(t *testing.T) {
	rec := because(policy.HostAddress, dialled("", "192.168.5.2:5432"))
	if a := advisor(t, "open", true).Advise(rec.Entry()); a.Allow.String() != "host.lima.internal:5432" {
		t.Errorf("behind a gateway: %+v", a)
	}
	if a := advisor(t, "open", false).Advise(rec.Entry()); a.Now != api.Allowed {
		t.Errorf("with nftables: %+v", a)
	}
}

func TestEitherChoiceWorksAndTheFirstIsNarrow(t *testing.T) {
	name := rapid.StringMatching(`([ab]\.){1,3}(com|github\.io|internal)`)
	rule := rapid.Custom(func(t *rapid.T) string {
		return "allow " + name.Draw(t, "rule") + rapid.SampledFrom([]string{"", ":22", ":443"}).Draw(t, "port") + "\n"
	})
	rapid.Check(t, func(t *rapid.T) {
		rules := "allow other.org\n" + strings.Join(rapid.SliceOfN(rule, 0, 4).Draw(t, "rules"), "")
		n, gateway := policy.Name(name.Draw(t, "name")), rapid.Bool().Draw(t, "gateway")
		rec := rapid.SampledFrom([]Record{
			refused(n), because(policy.PrivateAddress, refused(n)), dialled(n, "203.0.113.9:443"), dialled(n, "10.0.0.1:22"),
			because(policy.NotTCP, dialled(n, "203.0.113.9:22")), because(policy.NotWeb, dialled(n, "203.0.113.9:443")),
		}).Draw(t, "record")
		a := advisor(t, rules, gateway).Advise(rec.Entry())
		if a.Now == api.Allowed {
			return
		}
		if a.Allow.Name != n {
			t.Fatalf("the first choice is %v", a.Allow)
		}
		for _, choice := range []api.Target{a.Allow, a.Domain} {
			if choice.IsZero() {
				continue
			}
			if after := advisor(t, rules+"allow "+choice.String(), gateway).Advise(rec.Entry()); after.Now != api.Allowed {
				t.Fatalf("with %v: %+v", choice, after)
			}
		}
	})
}

func TestPlanAndTableFollowTodaysRules(t *testing.T) {
	var entries []api.Entry
	for _, rec := range []Record{
		refused("b.example.net"), refused("a.example.net"), refused("since.org"), answered("removed.org"), refused(ProbeName),
		because(policy.HostAddress, dialled("", "192.168.5.2:5432")), dialled("", "[2001:db8::1]:22"),
	} {
		entries = append(entries, rec.Entry())
	}
	data, err := json.Marshal(advisor(t, "allow since.org", false).Review(entries))
	if entries = nil; err != nil || json.Unmarshal(data, &entries) != nil {
		t.Fatalf("%s: %v", data, err)
	}
	plan := PlanFor(entries)
	got := Args(plan.Names...) + " | " + Args(plan.Domains...) + " | " + Args(plan.Addresses...)
	if want := "a.example.net b.example.net host.lima.internal:5432 | example.net host.lima.internal:5432 | '[2001:db8::1]:22'"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	var table strings.Builder
	if err := WriteTable(&table, entries); err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(table.String(), "\n")
	if len(lines) != 8 || !strings.HasSuffix(lines[3], "  allowed now") || !strings.HasSuffix(lines[4], "  blocked now: not listed") ||
		!strings.HasPrefix(lines[5], "host.lima.internal:5432 ") {
		t.Errorf("got\n%s", &table)
	}
}

func TestAdviceFromAGuestHoldsOnlyTargets(t *testing.T) {
	var e api.Entry
	if err := json.Unmarshal([]byte(`{"advice":{"allow":"a.com; reboot","domain":"$(id).com","remove":"--open"}}`), &e); err != nil || e.Advice != (api.Advice{}) {
		t.Errorf("got %+v, %v", e.Advice, err)
	}
}

func TestProbeIsOnlyInTheTotals(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	r.Record(refused(ProbeName))
	if flush(r); r.Counters().Blocked != 1 || len(counts(r)) != 0 || len(readLog(t, c)) != 0 {
		t.Errorf("got %+v, %v and %v", r.Counters(), counts(r), readLog(t, c))
	}
}
