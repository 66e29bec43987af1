package learn

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

func describe(uses []Use) string {
	var words []string
	for _, use := range uses {
		words = append(words, fmt.Sprint(use.Target, "=", use.Count))
	}
	return strings.Join(words, " ")
}

// --done and log --blocked choose by the same rule.
func TestRuleForAName(t *testing.T) {
	const rules = "allow listed.com\nallow own.listed.com\nallow port.org:22\ndeny no.a.com\nallow ended.com until 2001-01-01T00:00:00Z\n"
	learning, enforcing := compile(t, rules+"learn"), compile(t, rules)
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
		for _, r := range Propose([]api.Learned{{Name: c.name, Kind: Lookup, Lookups: 1, Private: c.private}}, learning, false).Rules() {
			proposed += r.Target.String()
		}
		for _, target := range Suggest([]api.Entry{{Name: c.name, Kind: Lookup, Blocked: 1, Private: c.private}}, enforcing) {
			suggested += target.String()
		}
		if proposed != c.want || suggested != c.want {
			t.Errorf("%s: proposed %q, suggested %q, want %q", c.name, proposed, suggested, c.want)
		}
	}
}

func TestPropose(t *testing.T) {
	p := compile(t, "learn\nallow 198.51.100.0/24")
	learned := []api.Learned{
		{Name: "z.org", Lookups: 1}, {Name: "x.a.com", Lookups: 2}, {Name: "y.a.com", Lookups: 3},
		{Name: "b.com", Lookups: 7, Folded: true},
		{Name: "203.0.113.9:22", Kind: Connection, Lookups: 4}, {Name: "198.51.100.1:22", Kind: Connection, Lookups: 1},
	}
	if got := Propose(learned, p, false); describe(got.Domains) != "a.com=5 b.com=7 z.org=1" || describe(got.Addresses) != "203.0.113.9:22=4" || got.Incomplete {
		t.Errorf("got %+v", got)
	}
	if got := Propose(learned, p, true); describe(got.Domains) != "x.a.com=2 y.a.com=3 z.org=1" || !got.Incomplete {
		t.Errorf("exact: got %+v", got)
	}
	for _, name := range []string{"amazonaws.com", "corp.internal", api.Overflow} {
		if got := Propose([]api.Learned{{Name: name, Folded: true}}, p, false); len(got.Domains) != 0 || !got.Incomplete {
			t.Errorf("names folded into %s gave %+v", name, got)
		}
	}
}

func TestSuggest(t *testing.T) {
	entries := []api.Entry{
		{Name: "x.a.com", Blocked: 1}, {Name: "y.a.com", Blocked: 1}, {Name: "never-blocked.com"},
		{Name: "a.com.lan", Blocked: 1, Reason: policy.SearchSuffix},
		{Name: "nas.listed.com", Blocked: 1, Private: true, Allowed: true},
		{Name: "cdn.b.com", Kind: Connection, Port: 443, Blocked: 1},
		{Name: "db.org", Kind: Connection, Port: 443, Blocked: 1},
		{Name: "listed.com", Kind: Connection, Port: 22, Blocked: 1},
		{Name: "203.0.113.9:443", Kind: Connection, Port: 443, Blocked: 1},
	}
	const rules = "allow listed.com\ndeny listed.com:22\nallow db.org:5432\n"
	if got := fmt.Sprint(Suggest(entries, compile(t, rules))); got != "[a.com b.com db.org:443]" {
		t.Errorf("got %s", got)
	}
	if got := Suggest(entries, compile(t, rules+"learn")); got != nil {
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
		f := policy.New()
		f.SetLearning(true)
		if err := f.Add(Propose(learned, f.At(today), exact).Rules()...); err != nil {
			t.Fatal(err)
		}
		f.SetLearning(false)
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
		if again := Propose(learned, p, exact); len(again.Domains) != 0 || p.Lookup("c.github.io").Allowed || p.Lookup("c.amazonaws.com").Allowed {
			t.Fatalf("%s leaves %v, or opens a stranger's site", f.Bytes(), again)
		}
	})
}

func FuzzPropose(f *testing.F) {
	for _, name := range []string{"x.a.com", "a.com\nopen", "*.a.internal", "A.com.", "[::1%$(id)]:1", "a.internal:22", "10.0.0.0/8"} {
		f.Add(name, false)
		f.Add(name, true)
	}
	p := compile(f, "offline")
	f.Fuzz(func(t *testing.T, name string, flag bool) {
		targets := Suggest([]api.Entry{{Name: name, Blocked: 1, Private: flag}}, p)
		for _, use := range Propose([]api.Learned{{Name: name}}, p, flag).Domains {
			targets = append(targets, use.Target)
		}
		for _, target := range targets {
			if n, err := policy.ParseName(target.String()); err != nil || !policy.Name(name).Under(n) {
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
