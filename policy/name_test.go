package policy

import (
	"strings"
	"testing"
)

func TestParseName(t *testing.T) {
	longest := strings.Repeat(strings.Repeat("a", 63)+".", 3) + strings.Repeat("b", 61)
	for in, want := range map[string]Name{
		"GitHub.COM.": "github.com", "intranet": "intranet", "_sip._tcp.a.org": "_sip._tcp.a.org",
		"1.2.3.example": "1.2.3.example", longest + ".": Name(longest),
	} {
		if got, err := ParseName(in); got != want || err != nil {
			t.Errorf("ParseName(%q) = %q, %v", in, got, err)
		}
	}
	for _, in := range []string{
		"", ".", "a..b", ".a", "a.b..", "*.a.b", "a b.c", "a.com:443", "a.com\x00.b.org", "a.com\n", `a\046b.c`,
		"\u212aey.com", "bücher.example", "203.0.113.9", "2130706433", "::1", "--help.example.com", "$(id).com",
		longest + "b", strings.Repeat("a", 64) + ".com",
	} {
		if got, err := ParseName(in); err == nil {
			t.Errorf("ParseName(%q) = %q, want an error", in, got)
		}
	}
}

func TestAppendLabel(t *testing.T) {
	var name []byte
	for _, label := range []string{"A b\\\xff\x00", "x.GitHub", "COM"} {
		name = AppendLabel(name, []byte(label))
	}
	if want := `a\032b\092\255\000.x\046github.com`; string(name) != want {
		t.Fatalf("got %s, want %s", name, want)
	}
	if v := compile(t, "allow github.com").Lookup(Name(name)); v.Allowed {
		t.Error("a dot inside a label was taken for a separator")
	}
}

func TestUnder(t *testing.T) {
	for _, c := range []struct {
		n, domain Name
		want      bool
	}{
		{"a.com", "a.com", true}, {"x.y.a.com", "a.com", true},
		{"xa.com", "a.com", false}, {"a.com.b.org", "a.com", false}, {"com", "a.com", false}, {"a.com", "", false},
	} {
		if got := c.n.Under(c.domain); got != c.want {
			t.Errorf("%q.Under(%q) = %t", c.n, c.domain, got)
		}
	}
}
