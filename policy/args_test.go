package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestParseArgs(t *testing.T) {
	for _, c := range []struct{ arg, targets, note string }{
		{"Go, a.com,,go,go.dev,", "go.dev golang.org dl.google.com a.com", ""},
		{"10.0.0.0/8,10.0.0.0/8:22,[fd::1/128]:80,2001:db8::/32", "10.0.0.0/8 10.0.0.0/8:22 [fd::1]:80 2001:db8::/32", ""},
		{"127.0.0.1:3002", "127.0.0.1:3002", "for the host's localhost, write host.lima.internal:3002"},
		{"[::1]:80,0.0.0.0:80,app.localhost:80", "[::1]:80 0.0.0.0:80 app.localhost:80", "write host.lima.internal:80"},
		{".a.com,**.b.com,Web*.c.com:8000-8099", "a.com b.com web*.c.com:8000-8099", ""},
		{"results*.blob.core.windows.net:443", "results*.blob.core.windows.net:443", "anyone can register a name that matches"},
		{"HTTPS://me:secret@A.com/x", "a.com", "took the URL as its host, a.com"},
		{"https://a.com/docs,node", "a.com nodejs.org", "URL"},
		{"https://a.com/?next=b.com,c.com", "a.com", "URL"},
		{"https://a.com#b.com,c.com", "a.com", "URL"},
		{"https://a.com/100%", "a.com", "URL"},
		{"https://a.com@b.com/", "b.com", "URL"},
		{"github.com/lima-vm/lima", "github.com", "URL"},
		{"http://[2001:db8::1]:8080/", "[2001:db8::1]:8080", "URL"},
		{"203.0.113.9:8080/health", "203.0.113.9:8080", "URL"},
		{"https://bücher.example/", "xn--bcher-kva.example", "URL"},
		{"github.io", "github.io", "shared by strangers"},
	} {
		args, err := ParseArgs(c.arg)
		notes := strings.Join(args.Notes, "\n")
		if err != nil || joined(args.Targets, " ") != c.targets || !strings.Contains(notes, c.note) ||
			c.note == "" && notes != "" || strings.Contains(notes, "secret") {
			t.Errorf("ParseArgs(%q) = %+v, %v", c.arg, args, err)
		}
	}
	if args, _ := ParseArgs("NPM,a.com", "go", "npm"); !slices.Equal(args.Presets, []string{"npm", "go"}) {
		t.Errorf("presets %v", args.Presets)
	}
}

func TestParseArgsRefuses(t *testing.T) {
	for arg, want := range map[string]string{
		"": "empty", " , ": "empty", "go,pyhton": `did you mean "python"?`, "http://go/link": "is a preset",
		"10.0.0.0/88": "not a valid address", "10.0.0.1/8": "ambiguous", "a.com:80,443": "not a valid address",
		"pyhton,a.com,b.com:0": "2 errors:\n  \"pyhton\" is not",
		"file:///etc/hosts":    "no host", "https://me:secret@a.com:x/": "bad port", `https://a.com\@b.com/`: "backslash",
	} {
		if args, err := ParseArgs(arg); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(err.Error(), "secret") || args.Targets != nil {
			t.Errorf("ParseArgs(%q) = %v, %v; want %q", arg, args.Targets, err, want)
		}
	}
}

func TestParseDestination(t *testing.T) {
	for in, want := range map[string]string{
		"intranet": "intranet", "gov.uk": "gov.uk", "https://a.com/x": "a.com:443", "HTTP://a.com": "a.com:80",
		"https://a.com:8443": "a.com:8443", "git@a.com:x/y.git": "a.com:22", "a.com/x": "a.com", "[::1]:53": "[::1]:53",
	} {
		if got, err := ParseDestination(in); err != nil || got.String() != want {
			t.Errorf("ParseDestination(%q) = %s, %v", in, got, err)
		}
	}
	for _, many := range []string{"10.0.0.0/8", "a.com:80-90", "web*.a.com"} {
		if _, err := ParseDestination(many); err == nil {
			t.Errorf("%s was taken as one destination", many)
		}
	}
}

func FuzzParseArgs(f *testing.F) {
	for _, arg := range []string{"go,a.com:1", "https://u:p@bücher.example:8/?a,b", "git@a.com:b", "[::/0]:1"} {
		f.Add(arg)
	}
	f.Fuzz(func(t *testing.T, arg string) {
		args, _ := ParseArgs(arg)
		for _, target := range args.Targets {
			if rules := parse(t, Rule{Target: target}.String()).Rules(); len(rules) != 1 || rules[0].Target != target {
				t.Fatalf("%v reads back as %v", target, rules)
			}
		}
	})
}
