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

func TestEdits(t *testing.T) {
	add := func(lines string) func(*File) {
		return func(f *File) {
			if err := f.Add(parse(t, lines).Rules()...); err != nil {
				t.Fatal(err)
			}
		}
	}
	remove := func(n Name) func(*File) {
		return func(f *File) { f.Remove(func(r Rule) bool { return r.Name == n }) }
	}
	learning := func(on bool) func(*File) { return func(f *File) { f.SetLearning(on) } }
	const soon, later = " until 2027-01-05T10:00:00Z", " until 2027-02-05T10:00:00Z"
	for _, c := range []struct {
		name, before string
		edit         func(*File)
		after        string
	}{
		{"add keeps what was typed", "# caf\xe9\r\n\r\n  ALLOW *.A.com\t# why", add("allow b.com"), "# caf\xe9\n\n  ALLOW *.A.com\t# why\nallow b.com\n"},
		{"add what is there", "allow go\n", add("allow go.dev"), "allow go\n"},
		{"allow ends open", "open # for now\n", add("allow a.com"), "# for now\nallow a.com\n"},
		{"allow ends offline", "offline\n", add("allow a.com"), "allow a.com\n"},
		{"allow waits while learning", "learn\n", add("allow a.com"), "learn\nallow a.com\n"},
		{"deny leaves offline", "offline\n", add("deny a.com"), "offline\ndeny a.com\n"},
		{"a temporary deny leaves the allow", "allow a.com\n", add("deny a.com" + soon), "allow a.com\ndeny a.com" + soon + "\n"},
		{"ranges and patterns", "allow a.com:80\n", add("allow a.com:80-90\nallow w*.b.com"), "allow a.com:80\nallow a.com:80-90\nallow w*.b.com\n"},
		{"for ever stays", "allow a.com\n", add("allow a.com" + soon), "allow a.com\n"},
		{"a limit is replaced", "allow a.com" + later + " # demo\n", add("allow a.com" + soon), "allow a.com" + soon + " # demo\n"},
		{"a limit is lifted", "allow a.com" + soon + "\n", add("allow a.com"), "allow a.com\n"},
		{"remove keeps the comment", "allow a.com # why\nallow A.com\nallow b.com\n", remove("a.com"), "# why\nallow b.com\n"},
		{"remove part of a preset", "allow npm # js\n", remove("npmjs.com"), "allow npmjs.org # js\nallow yarnpkg.com\n"},
		{"remove the last allow", "allow a.com\n", remove("a.com"), "offline\n"},
		{"remove the last waiting rule", "learn\nallow a.com\n", remove("a.com"), "learn\n"},
		{"remove the only line", "deny a.com\n", remove("a.com"), "open\n"},
		{"unlock the only line", "locked\n", func(f *File) { f.SetLocked(false) }, "open\n"},
		{"lock", "allow a.com", func(f *File) { f.SetLocked(true) }, "allow a.com\nlocked\n"},
		{"learn", "locked\noffline\n", learning(true), "locked\nlearn\n"},
		{"end learning", "learn\nallow a.com\n", learning(false), "allow a.com\n"},
		{"end learning with nothing", "open\nlearn\n", learning(false), "offline\n"},
		{"not learning", "open\n", learning(false), "open\n"},
		{"open", "locked\nlearn\nallow a.com\ndeny b.com\n", (*File).SetOpen, "locked\ndeny b.com\nopen\n"},
		{"offline", "open\nlearn\n", (*File).SetOffline, "offline\n"},
	} {
		f := parse(t, c.before)
		if c.edit(f); string(f.Bytes()) != c.after {
			t.Errorf("%s: got %q, want %q", c.name, f.Bytes(), c.after)
		}
	}
}

func TestAddRefusesWhatIsNoRule(t *testing.T) {
	good := Rule{Target: Target{Name: "a.com"}}
	for _, bad := range []Rule{
		{}, {Target: Target{Name: "b.com\nlearn"}}, {Target: Target{Name: "b.com #"}}, {Target: Target{Name: "github"}},
		{Target: Target{Name: "B.com"}}, {Target: Target{Name: "co.uk"}}, {Target: Target{Name: "10.0.0.1"}},
		{Target: Target{Prefix: netip.MustParsePrefix("10.0.0.1/8")}}, {Target: Target{Name: "b.com", Prefix: gateway}},
		{Target: Target{Name: "b.com", LastPort: 5}}, {Target: Target{Name: "b.com", Port: 5, LastPort: 5}}, {Target: Target{Name: "*.b.com"}},
		{Target: good.Target, Deny: true, Until: today.AddDate(9000, 0, 0)},
	} {
		f := New()
		if err := f.Add(good, bad); err == nil || string(f.Bytes()) != string(New().Bytes()) {
			t.Errorf("Add(%q): %v, leaving %q", bad, err, f.Bytes())
		}
	}
}

func TestEditsLeaveEarlierPoliciesAlone(t *testing.T) {
	f := parse(t, "allow a.com\nallow b.com")
	p := f.At(today)
	f.Remove(func(r Rule) bool { return r.Name == "a.com" })
	if v := p.Lookup("a.com"); !v.Allowed || v.Rule.Name != "a.com" {
		t.Errorf("got %+v", v)
	}
}

func TestAnyEditsKeepTheFileValidAndItsComments(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := "# note 0;\n"
		rules := rapid.SliceOfN(anyRule, 0, 6).Draw(t, "rules")
		for i, r := range rules {
			text += fmt.Sprintf("%s\t# note %d;\r\n", strings.ToUpper(r.String()), i+1)
		}
		f := parse(t, text)
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				r := anyRule.Draw(t, "rule")
				err := f.Add(r)
				if err != nil || !slices.Contains(f.Rules(), r) && !slices.Contains(f.Rules(), r.Forever()) {
					t.Fatalf("Add(%v): %v", r, err)
				}
			},
			"remove": func(t *rapid.T) {
				port, mode, before := anyPort.Draw(t, "port"), f.Mode(), f.Rules()
				match := func(r Rule) bool { return r.Port == port }
				removed := f.Remove(match)
				if len(removed)+len(f.Rules()) != len(before) || !slices.Equal(f.Rules(), slices.DeleteFunc(before, match)) || f.Mode() != mode {
					t.Fatalf("removing port %d from a file in mode %s left %q", port, mode, f.Bytes())
				}
			},
			"lock":    func(t *rapid.T) { f.SetLocked(rapid.Bool().Draw(t, "on")) },
			"learn":   func(t *rapid.T) { f.SetLearning(rapid.Bool().Draw(t, "on")) },
			"open":    func(*rapid.T) { f.SetOpen() },
			"offline": func(*rapid.T) { f.SetOffline() },
			"": func(t *rapid.T) {
				if parse(t, string(f.Bytes())).Digest() != f.Digest() {
					t.Fatalf("%q reads back differently", f.Bytes())
				}
				for i := range len(rules) + 1 {
					if strings.Count(string(f.Bytes()), fmt.Sprintf("# note %d;", i)) != 1 {
						t.Fatalf("comment %d is lost or repeated in %q", i, f.Bytes())
					}
				}
			},
		})
	})
}

func TestAddWritesWholeSecondsInUTC(t *testing.T) {
	f := New()
	until := time.Date(2027, 1, 5, 11, 0, 0, 999, time.FixedZone("", 3600))
	if err := f.Add(Rule{Target: Target{Name: "a.com"}, Until: until}); err != nil {
		t.Fatal(err)
	}
	if got := joined(f.Rules(), ""); got != "allow a.com until 2027-01-05T10:00:00Z" {
		t.Error(got)
	}
}
