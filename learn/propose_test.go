package learn

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

func describe(p Proposal) string {
	var words []string
	for _, a := range p.Added {
		words = append(words, fmt.Sprint(a.Rule.Target, "=", a.Count))
	}
	return strings.Join(words, " ")
}

// suggest returns the widest choice of rules that the log offers for entries.
func suggest(t *testing.T, entries []api.Entry, rules string) (targets []string) {
	plan := PlanFor(advisor(t, rules, false).Review(entries))
	if len(plan.Domains) == 0 {
		plan.Domains = plan.Names
	}
	for _, o := range plan.Domains {
		targets = append(targets, o.Subject)
	}
	return targets
}

// --done and log --blocked choose by the same rule.
func TestRuleForAName(t *testing.T) {
	const rules = "allow listed.com\nallow own.listed.com\nallow port.org:22\ndeny no.a.com\nallow ended.com until 2001-01-01T00:00:00Z\n"
	for _, c := range []struct {
		name    string
		private bool
		want    string
	}{
		{name: "files.pythonhosted.org", want: "pythonhosted.org"},
		{name: "www.bbc.co.uk", want: "bbc.co.uk"},
		{name: "x.ended.com", want: "ended.com"},
		{name: `a\032b.a.com`, want: "a.com"},
		{name: "d111.cloudfront.net", want: "d111.cloudfront.net"},
		{name: "www.me.github.io", want: "me.github.io"},
		{name: "bucket.s3.amazonaws.com", want: "bucket.s3.amazonaws.com"},
		{name: "s3.eu-west-1.amazonaws.com", want: "s3.eu-west-1.amazonaws.com"},
		{name: "raw.githubusercontent.com", want: "githubusercontent.com"},
		{name: "a.b.githubusercontent.com", want: "githubusercontent.com"},
		{name: "sts.eu-west-1.amazonaws.com", want: "sts.eu-west-1.amazonaws.com"},
		{name: "me.vault.windows.net", want: "me.vault.windows.net"},
		{name: "b.acct.r2.cloudflarestorage.com", want: "b.acct.r2.cloudflarestorage.com"},
		{name: "x.y.fastly.net", want: "x.y.fastly.net"},
		{name: "mine.oss-cn-hangzhou.aliyuncs.com", want: "mine.oss-cn-hangzhou.aliyuncs.com"},
		{name: "sts.cn-north-1.amazonaws.com.cn", want: "sts.cn-north-1.amazonaws.com.cn"},
		{name: "mine.azurecr.io", want: "mine.azurecr.io"},
		{name: "mine.s3.us-west-004.backblazeb2.com", want: "mine.s3.us-west-004.backblazeb2.com"},
		{name: "mine.cos.ap-beijing.myqcloud.com", want: "mine.cos.ap-beijing.myqcloud.com"},
		{name: "mine.compat.objectstorage.uk-london-1.oraclecloud.com", want: "mine.compat.objectstorage.uk-london-1.oraclecloud.com"},
		{name: "mine.s3.wasabisys.com", want: "mine.s3.wasabisys.com"},
		{name: "dl.google.com", want: "dl.google.com"},
		{name: "o123.ingest.sentry.io", want: "o123.ingest.sentry.io"},
		{name: "mine.openai.azure.com", want: "mine.openai.azure.com"},
		{name: "packages.microsoft.com", want: "packages.microsoft.com"},
		{name: "git.corp.internal", want: "git.corp.internal"},
		{name: "db.a.com", private: true, want: "db.a.com"},
		{name: "db.listed.com", private: true, want: "db.listed.com"},

		{name: "own.listed.com", private: true}, {name: "x.listed.com"}, {name: "port.org"},
		{name: "ntp.ubuntu.com"}, {name: "x.no.a.com"}, {name: "no.a.com", private: true},
		{name: "9.113.0.203.in-addr.arpa"}, {name: "1.0.ip6.arpa"}, {name: "intranet"}, {name: "github"}, {name: "."},
		{name: "host.lima.internal", private: true}, {name: "app.localhost"}, {name: string(ProbeName)}, {name: "gov.uk"},
		{name: "203.0.113.9"}, {name: "-rf.internal"}, {name: `a\059b.internal`}, {name: api.InvalidName},
	} {
		var proposed, suggested string
		for _, r := range propose(t, []api.Learned{{Name: c.name, Kind: Lookup, Lookups: 1, Private: c.private}}, rules+"learn", Options{}).Rules() {
			proposed += r.Target.String()
		}
		for _, target := range suggest(t, []api.Entry{{Name: c.name, Kind: Lookup, Blocked: 1, Private: c.private}}, rules) {
			suggested += target
		}
		if proposed != c.want || suggested != c.want {
			t.Errorf("%s: proposed %q, suggested %q, want %q", c.name, proposed, suggested, c.want)
		}
	}
}

func TestPropose(t *testing.T) {
	learned := []api.Learned{
		{Name: "z.org", Lookups: 1}, {Name: "x.a.com", Lookups: 2}, {Name: "y.a.com", Lookups: 3}, {Name: "_s._tcp.x.a.com", Lookups: 1, Type: "SRV"},
		{Name: "b.com", Lookups: 7, Folded: true},
	}
	for want, o := range map[string]Options{
		"a.com=6 b.com=7 z.org=1":     {},
		"x.a.com=3 y.a.com=3 z.org=1": {Exact: true},
		"b.com=7 x.a.com=3":           {Except: []policy.Name{"z.org", "y.a.com"}},
	} {
		if got := propose(t, learned, "learn", o); describe(got) != want || len(got.Refused) != len(o.Except) || len(got.Gaps) != 1 {
			t.Errorf("%+v: got %+v, want %s", o, got, want)
		}
	}
	if got := propose(t, learned, "learn", Options{}).Added[0].Names; fmt.Sprint(got) != "[_s._tcp.x.a.com x.a.com y.a.com]" {
		t.Errorf("the names behind a.com are %s", got)
	}
	for _, name := range []string{"amazonaws.com", "corp.internal", "nip.io", api.Overflow} {
		if got := propose(t, []api.Learned{{Name: name, Folded: true}}, "learn", Options{}); len(got.Added) != 0 || len(got.Gaps) != 1 {
			t.Errorf("names folded into %s gave %+v", name, got)
		}
	}
}

func TestEveryUseIsLearnedOrNamed(t *testing.T) {
	lookup := func(n policy.Name, addr string) func(*Recorder) {
		return func(r *Recorder) {
			rec := answered(n)
			rec.Addrs = []netip.Addr{netip.MustParseAddr(addr)}
			r.Record(rec)
		}
	}
	dial := func(protocol policy.Protocol, dest string, names ...policy.Name) func(*Recorder) {
		return func(r *Recorder) {
			r.RecordConnection(policy.Connection{Protocol: protocol, Dest: netip.MustParseAddrPort(dest), Names: names})
		}
	}
	srv := func(r *Recorder) {
		r.Record(Record{Name: "_db._tcp.c0.vendor-one.net", Type: 33, Allowed: true, HasRecords: true})
	}
	type job = []func(*Recorder)
	const addr = "198.51.100.10"
	for name, c := range map[string]struct {
		rules        string
		job          job
		added, notes string
	}{
		"names in full under the search domain": {
			job:   job{lookup("api.dev.corp-one.com", addr), lookup("db.prod.corp-one.com", addr), lookup("git.int.corp-one.com", addr), lookup("app.eu.corp-one.com", addr)},
			added: "api.dev.corp-one.com=1 app.eu.corp-one.com=1 db.prod.corp-one.com=1 git.int.corp-one.com=1",
		},
		"a typo that a search domain answers": {job: job{lookup("postgress.lan.isp-one.com", addr)}, added: "postgress.lan.isp-one.com=1"},
		"a lookup from before learning":       {job: job{dial(policy.TCP, addr+":443", "www.a.com")}, added: "a.com=1"},
		"one of two lookups from before learning": {
			rules: "allow b.com\n", job: job{dial(policy.TCP, addr+":443", "b.com", "www.a.com")},
			notes: "www.a.com:443 will be blocked (not listed) unless you add: allow www.a.com:443",
		},
		"another port": {
			rules: "allow h1.forge.example:5432\n", job: job{lookup("h1.forge.example", addr), dial(policy.TCP, addr+":8443", "h1.forge.example")},
			notes: "h1.forge.example:8443 will be blocked (port not allowed) unless you add: allow h1.forge.example:8443",
		},
		"a denied port": {
			rules: "deny a.com:22\n", job: job{lookup("a.com", addr), dial(policy.TCP, addr+":22", "a.com")},
			added: "a.com=1", notes: "a.com:22 will be blocked (denied) unless you remove: deny a.com:22",
		},
		"a service record": {job: job{srv, lookup("n1.c0.vendor-one.net", "10.0.0.1")}, added: "_db._tcp.c0.vendor-one.net=1 n1.c0.vendor-one.net=1"},
		"UDP": {
			job: job{lookup("a.com", addr), dial(policy.UDP, addr+":3478", "a.com"), dial(policy.UDP, addr+":443", "a.com")}, added: "a.com=1",
			notes: "UDP to a.com:443 will be blocked once the VM is locked (only TCP can be checked while locked): that is QUIC, whose clients fall back to TCP\n" +
				"UDP to a.com:3478 will be blocked once the VM is locked (only TCP can be checked while locked) unless you add: allow a.com:3478",
		},
		"an address in the name": {
			job: job{lookup("app.127.0.0.1.nip.io", "127.0.0.1")},
			notes: "the lookup of app.127.0.0.1.nip.io will be blocked (not listed) unless you add: allow app.127.0.0.1.nip.io " +
				"(but app.127.0.0.1.nip.io opens any public address: its service answers with the address that a subdomain spells out)",
		},
		"a name for the loopback": {job: job{lookup("app.localtest.me", "127.0.0.1")}, added: "app.localtest.me=1"},
		"a region of buckets": {
			job: job{lookup("oss-cn-hangzhou.aliyuncs.com", addr)}, added: "oss-cn-hangzhou.aliyuncs.com=1",
			notes: "oss-cn-hangzhou.aliyuncs.com is shared by strangers: anyone can run a site under it",
		},
		"addresses and the computer": {
			rules: "allow 198.51.100.0/24\n",
			job:   job{dial(policy.TCP, "203.0.113.9:22"), dial(policy.TCP, addr+":22"), dial(policy.TCP, "192.168.5.2:5432", policy.Host)},
			notes: "203.0.113.9:22 was dialled without a lookup, and will be blocked unless you add: allow 203.0.113.9:22\n" +
				"host.lima.internal:5432 will be blocked (host address) unless you add: allow host.lima.internal:5432",
		},
	} {
		r := open(t, newConfig(t))
		r.SetSearch([]policy.Name{"corp-one.com", "lan.isp-one.com"})
		r.SetLearning(true)
		for _, step := range c.job {
			step(r)
		}
		if p := propose(t, learnedBy(r), c.rules+"learn", Options{}); describe(p) != c.added || strings.Join(p.Notes(), "\n") != c.notes {
			t.Errorf("%s: added %s, with the notes\n%s", name, describe(p), strings.Join(p.Notes(), "\n"))
		}
	}
}

func TestReadIsProposedAndAllowOnlyForOtherPorts(t *testing.T) {
	learned := []api.Learned{{Name: "git.a.com", Lookups: 1}, {Name: "old.com", Lookups: 1}}
	for _, n := range []string{"git.a.com", "old.com"} {
		for _, port := range []uint16{443, 22} {
			learned = append(learned, api.Learned{Name: n, Kind: Connection, Lookups: 1, Address: public[0], Port: port})
		}
	}
	p := propose(t, learned, "learn\nread old.com", Options{Gateway: true, Read: true})
	if fmt.Sprint(p.Rules()) != "[read a.com public allow git.a.com:22 public]" || len(p.Refused) != 1 || p.Refused[0].Rule.String() != "allow old.com:22" {
		t.Errorf("got %v and %v", p.Rules(), p.Refused)
	}
}

func TestSuggest(t *testing.T) {
	entries := []api.Entry{
		{Name: "x.a.com", Blocked: 1}, {Name: "y.a.com", Blocked: 1}, {Name: "never-blocked.com"},
		{Name: "a.com.lan", Blocked: 1, Reason: policy.SearchSuffix},
		{Name: "nas.listed.com", Blocked: 1, Private: true, Allowed: true},
		{Name: "cdn.b.com", Kind: Connection, Protocol: "tcp", Port: 443, Blocked: 1},
		{Name: "db.org", Kind: Connection, Protocol: "tcp", Port: 443, Blocked: 1},
		{Name: "listed.com", Kind: Connection, Protocol: "tcp", Port: 22, Blocked: 1},
		{Name: "203.0.113.9:443", Kind: Connection, Protocol: "tcp", Port: 443, Blocked: 1},
	}
	const rules = "allow listed.com\ndeny listed.com:22\nallow db.org:5432\n"
	if got := fmt.Sprint(suggest(t, entries, rules)); got != "[a.com b.com db.org:443]" {
		t.Errorf("got %s", got)
	}
	if got := suggest(t, entries, rules+"learn"); len(got) != 0 {
		t.Errorf("while nothing is blocked: %v", got)
	}
}

func TestProposalAllowsAllThatWasUsed(t *testing.T) {
	anyLearned := rapid.Custom(func(t *rapid.T) api.Learned {
		name := rapid.StringMatching(`([ab]\.){1,3}(com|co\.uk|github\.io|amazonaws\.com|githubusercontent\.com|internal)`).Draw(t, "name")
		return api.Learned{Name: name, Lookups: 1, Private: rapid.Bool().Draw(t, "private")}
	})
	rapid.Check(t, func(t *rapid.T) {
		learned, exact := rapid.SliceOfN(anyLearned, 1, 8).Draw(t, "learned"), rapid.Bool().Draw(t, "exact")
		f := propose(t, learned, "learn", Options{Exact: exact}).File
		p := f.At(today)
		for _, l := range learned {
			a := public[0]
			if l.Private {
				a = somePrivate
			}
			if !p.AnswerPorts(policy.Name(l.Name), a).All {
				t.Fatalf("%+v is blocked by\n%s", l, f.Bytes())
			}
		}
		for r := range f.All() {
			wasPrivate := slices.ContainsFunc(learned, func(l api.Learned) bool { return l.Private && l.Name == string(r.Name) })
			if !wasPrivate && p.Answer(r.Name, somePrivate).Allowed {
				t.Fatalf("%s led to no private address, and may have one under\n%s", r.Name, f.Bytes())
			}
		}
		if again := propose(t, learned, string(f.Bytes()), Options{Exact: exact}); len(again.Added)+len(again.Refused) != 0 || p.Lookup("c.github.io").Allowed || p.Lookup("c.amazonaws.com").Allowed {
			t.Fatalf("%s leaves %v, or opens a stranger's site", f.Bytes(), again)
		}
	})
}

func FuzzPropose(f *testing.F) {
	for _, name := range []string{"x.a.com", "a.com\nopen", "*.a.internal", "A.com.", "[::1%$(id)]:1", "a.internal:22", "10.0.0.0/8"} {
		f.Add(name, false)
		f.Add(name, true)
	}
	f.Fuzz(func(t *testing.T, name string, flag bool) {
		targets := suggest(t, []api.Entry{{Name: name, Blocked: 1, Private: flag}}, "offline")
		for _, r := range propose(t, []api.Learned{{Name: name}}, "learn", Options{Exact: flag}).Rules() {
			targets = append(targets, r.Target.String())
		}
		for _, target := range targets {
			if n, err := policy.ParseName(target); err != nil || !policy.Name(name).Under(n) {
				t.Fatalf("%q led to %q", name, target)
			}
		}
	})
}

func TestPrinting(t *testing.T) {
	at := time.Date(2027, 1, 4, 9, 0, 0, 0, time.Local)
	var out strings.Builder
	err := WriteTable(&out, []api.Entry{
		{Name: "github.com", Kind: Lookup, Lookups: 12, Allowed: true, Reason: policy.Listed, Last: at},
		{Name: "a.com", Kind: Lookup, Lookups: 3, Blocked: 3, Folded: true, Reason: policy.NotListed, Last: at},
		{Name: "down.com", Kind: Lookup, Lookups: 1, Failed: 1, Allowed: true, Reason: "no answer", Last: at},
		{Name: "b.com", Kind: Connection, Port: 443, Lookups: 1, Blocked: 1, Reason: policy.Denied, Last: at},
		{Name: "10.0.0.1:22", Kind: Connection, Port: 22, Lookups: 1, Blocked: 1, Reason: policy.NotListed, Last: at},
	})
	if err == nil {
		err = WriteEvent(&out, api.Event{Time: at, Kind: Lookup, Name: "a.com", Type: "A", Verdict: api.Blocked, Reason: policy.NotListed, Count: 2, Missed: 5})
	}
	const want = `NAME         KIND          COUNT  BLOCKED  LAST             VERDICT
github.com   lookup           12        0  Jan  4 09:00:00  allowed
*.a.com      lookup            3        3  Jan  4 09:00:00  blocked: not listed
down.com     lookup            1        0  Jan  4 09:00:00  failed: no answer
b.com:443    connection        1        1  Jan  4 09:00:00  blocked: denied
10.0.0.1:22  connection        1        1  Jan  4 09:00:00  blocked: not listed
(5 events came too fast to show)
09:00:00  blocked  a.com  A  not listed  x2
`
	if out.String() != want || err != nil {
		t.Errorf("got %v and\n%s", err, out.String())
	}
}

func TestALearnedDomainMakesNoReadOrPushRuleIdle(t *testing.T) {
	learned := []api.Learned{{Name: "docs.a.com", Lookups: 1}, {Name: "docs.b.com", Lookups: 1}, {Name: "docs.c.com", Lookups: 1}}
	const rules = "learn\npush git.a.com/acme/app\nread files.b.com"
	for read, want := range map[bool]string{
		false: "[allow c.com public allow docs.a.com public allow docs.b.com public]",
		true:  "[read a.com public read b.com public read c.com public]",
	} {
		p := propose(t, learned, rules, Options{Gateway: true, Read: read})
		if idle := p.File.BehindGateway().Idle(); fmt.Sprint(p.Rules()) != want || idle != nil {
			t.Errorf("got %v, which leaves idle %v", p.Rules(), idle)
		}
	}
}
