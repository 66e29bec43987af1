package policy

import (
	"flag"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"
)

var (
	today   = time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)
	gateway = netip.MustParsePrefix("192.168.5.2/32")
)

func TestMain(m *testing.M) {
	// Property tests repeat exactly, unless -rapid.seed says otherwise.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func parse(t failer, text string) *File {
	t.Helper()
	f, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("Parse(%q): %v", text, err)
	}
	return f
}

func compile(t failer, text string) *Policy {
	t.Helper()
	return parse(t, text).At(today, gateway)
}

func joined[T interface{ String() string }](items []T, sep string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = item.String()
	}
	return strings.Join(words, sep)
}

// ask gives the verdict for a destination as a person would type it.
func ask(t *testing.T, p *Policy, destination string) Verdict {
	t.Helper()
	d, err := ParseDestination(destination)
	if err != nil {
		t.Fatal(err)
	}
	if d.Name == "" {
		return p.Address(d.Prefix.Addr(), d.Port)
	}
	return p.Connect(d.Name, d.Port)
}

// portList is a PortSet with each port listed.
type portList struct {
	All           bool
	Named, Except []uint16
}

func listPorts(s PortSet) portList {
	list := func(ranges []PortRange) (ports []uint16) {
		for _, r := range ranges {
			for port := int(r.First); port <= int(r.Last); port++ {
				ports = append(ports, uint16(port))
			}
		}
		return ports
	}
	return portList{s.All, list(s.Named), list(s.Except)}
}
