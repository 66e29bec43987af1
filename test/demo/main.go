//go:build linux

// Demo runs the real guest binary in the lab, and shows what gets through and
// what doesn't. It exits 1 if any step turns out otherwise than it says.
package main

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

const policy = "allow example.com\n"

var allowedAddr, blockedAddr = netip.MustParseAddr("198.51.100.10"), netip.MustParseAddr("203.0.113.9")

func main() { os.Exit(lab.Enter(run, lab.PlainNetwork)) }

func run() int {
	d := new(demo)
	l := lab.New(d, lab.QEMU)
	l.Internet.Site("git.example.com", allowedAddr).Repo("app", map[string]string{"README": "a file from the repository\n"})
	l.Internet.Site("paste.example.org", blockedAddr)
	container, wire := l.Docker().Container(), l.Watch()
	service := l.NewService(policy)
	service.Program = lab.PlainNetwork
	service.Start()
	fmt.Print("A guest, a container and a small internet now run in namespaces of their own.\nThe policy:\n\n", indent(policy))

	fmt.Println("\nThe allowed domain works:")
	d.show("guest", l.Guest, "git clone -q https://git.example.com/app.git && cat app/README", true)
	d.show("guest", l.Guest, "curl -sS https://git.example.com/", true)
	d.show("container", container, "curl -sS https://git.example.com/", true)

	fmt.Println("\nAnything else is refused at once:")
	d.show("guest", l.Guest, "curl -sS https://paste.example.org/", false)
	d.show("guest", l.Guest, "curl -sS https://203.0.113.9/", false)
	d.show("container", container, "curl -sS https://paste.example.org/", false)
	d.show("container", container, "curl -sS http://203.0.113.9/", false)

	lab.Eventually(d, "the last refusal to be logged", func() bool {
		return slices.ContainsFunc(service.Log(), func(e api.Entry) bool { return e.Port == 80 })
	})
	log := service.Run("log")
	fmt.Print("\nThe log has it all:\n\n  guest$ limabean-network log\n", indent(log.Stdout+log.Stderr))

	queries, packets := l.Upstream.Asked("example.org"), wire.Packets(blockedAddr)
	fmt.Printf("\nOutside, %d queries for example.org and %d packets for %v arrived.\n", queries, packets, blockedAddr)
	service.Stop()
	if d.failed || log.Code != 0 || queries+packets > 0 {
		return 1
	}
	return 0
}

// A demo stands in for a test, as far as the lab needs.
type demo struct{ failed bool }

// show runs a command as if it were typed, and checks whether it succeeds.
func (d *demo) show(prompt string, h *lab.Host, command string, succeeds bool) {
	began := time.Now()
	r := h.Run("sh", "-c", command)
	fmt.Printf("\n  %s$ %s\n%s", prompt, command, indent(r.Stdout+r.Stderr))
	if r.Code != 0 {
		fmt.Printf("  (exit code %d after %d ms)\n", r.Code, time.Since(began).Milliseconds())
	}
	if (r.Code == 0) != succeeds {
		d.Errorf("that is not what should happen")
	}
}

func indent(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString("  " + line)
	}
	return out.String()
}

func (d *demo) Helper()      {}
func (d *demo) Failed() bool { return d.failed }

// Cleanup has nothing to do: the namespaces and their files end with the program.
func (d *demo) Cleanup(func()) {}

func (d *demo) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "demo: "+format+"\n", args...)
}

func (d *demo) Errorf(format string, args ...any) {
	d.failed = true
	d.Logf(format, args...)
}

func (d *demo) Fatalf(format string, args ...any) {
	d.Logf(format, args...)
	os.Exit(1)
}
