package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode"

	xunicode "golang.org/x/text/encoding/unicode"
)

const cleanFile = `# a comment
locked
allow pypi.org
allow pythonhosted.org
allow xn--bcher-kva.example
deny 203.0.113.9:22
allow [2001:db8::/32]:443
allow example.org until 2027-01-05T10:00:00Z
`

func spellings(t testing.TB) map[string]string {
	utf16 := func(order xunicode.Endianness) string {
		text, err := xunicode.UTF16(order, xunicode.UseBOM).NewEncoder().String(strings.ReplaceAll(cleanFile, "\n", "\r\n"))
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanFile) }
	return map[string]string{
		"CRLF":              with("\n", "\r\n"),
		"CR":                with("\n", "\r"),
		"UTF-8 BOM":         "\uFEFF" + cleanFile,
		"joined files":      with("locked", "\uFEFFlocked"),
		"UTF-16LE":          utf16(xunicode.LittleEndian),
		"UTF-16BE":          utf16(xunicode.BigEndian),
		"Latin-1 comment":   with("comment", "caf\xe9"),
		"upper case":        strings.ToUpper(cleanFile),
		"lower case":        strings.ToLower(cleanFile),
		"tabs":              with(" ", "\t \t", "\n", " \n\t"),
		"no-break spaces":   with(" ", "\u00a0"),
		"blank lines":       with("\n", "\n\n \n"),
		"comments":          with("\n", "# why\n"),
		"no last newline":   strings.TrimSpace(cleanFile),
		"dot and wildcard":  with("pypi.org", "*.pypi.org."),
		"leading dot":       with("pypi.org", ".pypi.org"),
		"two stars":         with("pypi.org", "**.pypi.org"),
		"range of one port": with(":22", ":22-22"),
		"preset":            with("allow pypi.org\nallow pythonhosted.org", "allow Python"),
		"international":     with("xn--bcher-kva", "BÜcher"),
		"decomposed":        with("xn--bcher-kva", "bu\u0308cher"),
		"addresses":         with("203.0.113.9", "[::ffff:203.0.113.9/128]", "[2001:db8::/32]", "2001:0DB8:0::/32"),
		"time zone":         with("10:00:00Z", "11:00:00.25+01:00"),
		"repeats":           cleanFile + cleanFile + "allow example.org until 2027-01-01T00:00:00Z\nallow pypi.org until 2030-01-01T00:00:00Z",
	}
}

func TestSpellingsMeanTheSame(t *testing.T) {
	want := parse(t, cleanFile)
	if got := "# a comment\nlocked\n" + joined(want.Rules(), "\n") + "\n"; got != cleanFile {
		t.Fatalf("the clean file reads as\n%s", got)
	}
	for name, text := range spellings(t) {
		if got := parse(t, text); !slices.Equal(got.Rules(), want.Rules()) || got.Digest() != want.Digest() || !got.Locked() {
			t.Errorf("%s reads as\n%s", name, joined(got.Rules(), "\n"))
		}
	}
}

func TestModes(t *testing.T) {
	digests := map[string]string{}
	for text, want := range map[string]Mode{
		"# only a comment": Open, "locked": Open, "deny a.com": Open,
		"learn": Learning, "learn\nallow a.com": Learning, "open\nlearn\nlocked": Learning,
		"offline": Allowlist, "allow a.com": Allowlist, "allow a.com:1": Allowlist, "allow a.com\nlocked": Allowlist,
		"allow a.com until 2001-01-01T00:00:00Z": Allowlist,
	} {
		f := parse(t, text)
		if f.Mode() != want || f.At(today).Mode() != want {
			t.Errorf("%q: mode %s, want %s", text, f.Mode(), want)
		}
		if other, ok := digests[f.Digest()]; ok {
			t.Errorf("%q and %q share a digest", text, other)
		}
		digests[f.Digest()] = text
	}
	if New().Digest() != parse(t, "# only a comment").Digest() {
		t.Error("a new file doesn't mean open")
	}
}

// A host and a guest of different releases compare digests.
func TestDigestIsStable(t *testing.T) {
	const want = "c3e8b9732e226d0b5c3d51d908ce95dde29e4216f292558720e3478bca806a81"
	if got := parse(t, "allow b.com\nlocked\ndeny 10.0.0.0/8:22\nallow a.com").Digest(); got != want {
		t.Errorf("digest %s, want %s", got, want)
	}
}

var badFiles = []struct{ text, want string }{
	{"", "empty"},
	{"\uFEFF \r\n\t", "empty"},
	{"\xff\xfe", "empty"},
	{"# a\r\n\r\nAlolw a.com", `line 3: unknown keyword "Alolw": did you mean "allow"?`},
	{"lock", `did you mean "locked"?`},
	{"block a.com", `did you mean "deny"?`},
	{"allow: a.com", `did you mean "allow"?`},
	{"frobnicate", "a line starts with one of allow, read, push, deny"},
	{"GitHub.com", `did you mean "allow github.com"?`},
	{"python", `did you mean "allow python"?`},
	{"// note", "a comment starts with #"},
	{"locked false", `"locked" stands alone`},
	{"allow # a.com", "needs a domain"},
	{"allow githb", `did you mean "github"?`},
	{"allow pip", `did you mean "python"?`},
	{"allow intranet", "write a full domain"},
	{"allow com", "not a preset or a domain"},
	{"allow localhost:3000", "host.lima.internal"},
	{"allow docker:2375", "takes no port"},
	{"allow *.aws", "is a preset"},
	{"deny *.co.uk", "public suffix"},
	{"allow *", "wildcard"},
	{"allow api.*.com", "wildcard"},
	{"allow *.*.a.com", "wildcard"},
	{"allow web*", "wildcard"},
	{"allow ***.a.com", "wildcard"},
	{"allow w[e]b*.a.com", "not a valid"},
	{"allow bü*.a.com", "not a valid"},
	{"allow -*.a.com", "hyphen"},
	{"allow ..a.com", "a dot too many"},
	{"allow **.co.uk", "public suffix"},
	{"allow .com", "not a preset or a domain"},
	{".a.com", `did you mean "allow a.com"?`},
	{"allow .", "not a valid"},
	{"allow a..com", "a dot too many"},
	{"allow a.com b.com", `its own "allow" line`},
	{"allow a.com, b.com", `its own "allow" line`},
	{"allow a.com:80,443", `its own "allow" line`},
	{`allow "a.com"`, "quotation marks"},
	{"allow “a.com”", "quotation marks"},
	{"allow a.com/path", `write "allow a.com"`},
	{"deny https://me:secret@a.com:8443/x", `write "deny a.com:8443"`},
	{"allow a.com:0", "bad port"},
	{"allow a.com:", "bad port"},
	{"allow a.com:65536", "bad port"},
	{"allow a.com:90-80", "bad port"},
	{"allow a.com:0-80", "bad port"},
	{"allow a.com:80-", "bad port"},
	{"allow a.com:1-65536", "bad port"},
	{"allow 203.0.113.256", "not a valid address"},
	{"allow 010.0.0.1", "not a valid address"},
	{"allow 10.0.0.0/33", "not a valid address"},
	{"allow fe80::1%eth0", "not a valid address"},
	{"allow [a.com]:1", "not a valid address"},
	{"allow a.com until", "bad time"},
	{"allow a.com until 2027-01-05", "2027-01-05T10:00:00Z"},
	{"allow a.com until 2027-01-05T10:00:00", "the zone"},
	{"allow a.com until 0001-01-01T00:00:00Z", "bad time"},
	{"allow a.com until 9999-12-31T23:59:59-01:00", "bad time"},
	{"allow a.com unitl 2027-01-05T10:00:00Z", "a time limit is written"},
	{"allow a.com for 30m", "a time limit is written"},
	{"allow b\xfccher.example", "UTF-8"},
	{"#\x00 \x00a\x00", "save the file as UTF-8"},
	{"allow \x1b[2J.com", `\x1b`},
	{"open\n\nallow a.com", `line 3: "allow" contradicts "open" on line 1`},
	{"allow a.com\noffline", `line 2: "offline" contradicts "allow" on line 1`},
	{"offline\nlearn", `"learn" contradicts "offline"`},
	{"open\noffline", `"offline" contradicts "open"`},
}

func TestErrorsNameTheCause(t *testing.T) {
	for _, c := range badFiles {
		if f, err := Parse([]byte(c.text)); f != nil || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("Parse(%q): %v; want %q", c.text, err, c.want)
		}
	}
}

func TestAllBadLinesAreNamedAtOnce(t *testing.T) {
	_, err := Parse([]byte(strings.Repeat("allow a.com\nalow b.com\n", 10) + "open"))
	lines := strings.Split(fmt.Sprint(err), "\n  ")
	if len(lines) != 12 || lines[0] != "11 errors:" || !strings.HasPrefix(lines[10], "line 20: unknown") || !strings.HasPrefix(lines[11], `line 21: "open" contradicts`) {
		t.Errorf("eleven bad lines: %v", err)
	}
	_, err = Parse([]byte(strings.Repeat("x\n", MaxSize/2)))
	if text := fmt.Sprint(err); !strings.HasPrefix(text, "more than 20 errors") || strings.Count(text, "\n") != maxFaults {
		t.Errorf("a file of bad lines: %.2000v", err)
	}
}

func TestLimitsOfCostlyRules(t *testing.T) {
	for format, limit := range map[string]int{"allow w%d*.a.com\n": maxPatterns, "allow a.com:%d-65535\n": maxPortRanges} {
		var text []byte
		for i := range limit {
			text = fmt.Appendf(text, format, i+1)
		}
		parse(t, string(text))
		if _, err := Parse(fmt.Appendf(text, format, limit+1)); !strings.Contains(fmt.Sprint(err), fmt.Sprint("more than ", limit)) {
			t.Errorf("one %q too many: %v", format, err)
		}
	}
}

func manyRules(n int) []byte {
	var text []byte
	for i := range n {
		text = fmt.Appendf(text, "allow host-%d.example.com\n", i*7919%n)
	}
	return text
}

func TestLimits(t *testing.T) {
	text := manyRules(MaxRules)
	f, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	if p := f.At(today); p.Len() != MaxRules || !p.Lookup("a.host-199999.example.com").Allowed {
		t.Errorf("%d rules are in force", p.Len())
	}
	if _, err := Parse(append(text, "deny a.com"...)); !strings.HasPrefix(fmt.Sprint(err), "line 200001: more than 200000 rules") {
		t.Errorf("one rule too many: %v", err)
	}
	digest := f.Digest()
	if err := f.Add(Rule{Target: Target{Name: "a.com"}}); err == nil || f.Digest() != digest {
		t.Errorf("adding one rule too many: %v", err)
	}

	full := "open #" + strings.Repeat("x", MaxSize-len("open #"))
	if err := parse(t, full).Add(Rule{Target: Target{Name: "a.com"}}); !errors.Is(err, errTooLarge) {
		t.Errorf("adding to a full file: %v", err)
	}
	if _, err := Parse([]byte(full + "x")); !errors.Is(err, errTooLarge) {
		t.Errorf("one byte too many: %v", err)
	}
	for _, start := range []string{"", "allow ", "allow a.com ", "allow a.com until "} {
		if _, err := Parse([]byte(start + strings.Repeat("é", 1<<19))); err == nil || len(err.Error()) > 400 {
			t.Errorf("a long word after %q: %.500v", start, err)
		}
	}
}

func TestRead(t *testing.T) {
	dir := t.TempDir()
	path := func(name string) string { return filepath.Join(dir, name) }
	if err := errors.Join(
		os.WriteFile(path("good"), []byte(cleanFile), 0o600),
		os.WriteFile(path("bad"), []byte("\nalow a.com"), 0o600),
		os.WriteFile(path("huge"), nil, 0o600), os.Truncate(path("huge"), 1<<32),
		syscall.Mkfifo(path("fifo"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	if f, err := Read(path("good")); err != nil || string(f.Bytes()) != cleanFile {
		t.Errorf("a good file: %v", err)
	}
	if _, err := Read(path("missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	for name, want := range map[string]string{"bad": "line 2", "huge": "16 MiB", "fifo": "not a regular file", ".": "not a regular file"} {
		if _, err := Read(path(name)); !strings.Contains(fmt.Sprint(err), want) || !strings.HasPrefix(err.Error(), path(name)) {
			t.Errorf("%s: %v; want the path and %q", name, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]int{
		"allow github.io": 1, "allow cloudfront.net": 1, "allow amazonaws.com": 1, "allow compute.amazonaws.com": 1,
		"allow a*.com": 1, "allow a*.github.io": 1, "allow a*.s3.amazonaws.com": 1, "allow a*.b.com": 0,
		"allow 127.0.0.1:3002": 1, "deny ::1": 1, "allow 203.0.113.9:53": 1,
		"allow 0.0.0.0/0": 1, "deny a.com:22": 1,
		"allow me.github.io": 0, "deny github.io": 0, "allow b.com\ndeny a.com:22": 0, "deny 203.0.113.9:22": 0,
	} {
		if got := parse(t, text).Warnings(); len(got) != want {
			t.Errorf("%q: warnings %q, want %d", text, got, want)
		}
	}
	for _, preset := range Presets() {
		args, err := ParseArgs(preset)
		if err != nil {
			t.Fatal(err)
		}
		stored := parse(t, "allow "+joined(args.Targets, "\nallow ")).Warnings()
		want := preset == "aws" || preset == "azure" || preset == "gcp"
		if len(args.Notes) > 0 != want || len(stored) > 0 != want {
			t.Errorf("%s: notes %q, and once stored %q", preset, args.Notes, stored)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range spellings(f) {
		f.Add([]byte(text))
	}
	for _, c := range badFiles {
		f.Add([]byte(c.text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Parse(data)
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
				t.Fatalf("unprintable error %q", err)
			}
			return
		}
		rules := file.Rules()
		if again := parse(t, "#\n"+joined(rules, "\n")).Rules(); !slices.Equal(again, rules) {
			t.Fatalf("%v reads back as %v", rules, again)
		}
		digest := file.Digest()
		file.SetLocked(!file.Locked())
		file.SetLocked(!file.Locked())
		if parse(t, string(file.Bytes())).Digest() != digest {
			t.Fatalf("locking and unlocking changed the meaning: %q", file.Bytes())
		}
		if file.SetOffline(); file.At(today, gateway).Lookup("ntp.ubuntu.com").Allowed {
			t.Fatalf("not offline: %q", file.Bytes())
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	for _, n := range []int{MaxRules / 10, MaxRules} {
		text := manyRules(n)
		b.Run(fmt.Sprint("parse/", n), func(b *testing.B) {
			for b.Loop() {
				if _, err := Parse(text); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(fmt.Sprint("compile/", n), func(b *testing.B) {
			f := parse(b, string(text))
			for b.Loop() {
				f.At(today)
			}
		})
	}
}
