//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

// runJSON runs one of the guest's commands with --json, and decodes its output.
func (w *world) runJSON(into any, args ...string) {
	w.t.Helper()
	r := w.service.Run(append(args, "--json")...)
	if err := json.Unmarshal([]byte(r.Stdout), into); err != nil || r.Code != 0 {
		w.t.Fatalf("%v: %v: %v", args, err, r)
	}
}

// events returns the complete lines of dns.log that are about a name.
func (w *world) events(name string) (events []api.Event) {
	w.t.Helper()
	data, _ := os.ReadFile(filepath.Join(w.service.RunDir, "dns.log")) // absent until the first flush
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var e api.Event
		if err := json.Unmarshal(line, &e); err != nil {
			w.t.Fatalf("dns.log has the line %q: %v", line, err)
		}
		if e.Name == name {
			events = append(events, e)
		}
	}
	return events
}

func TestStatusCommand(t *testing.T) {
	w := start(t, allowBoth)
	var status map[string]any
	w.runJSON(&status, "status")
	for field, want := range map[string]any{"mode": "allowlist", "locked": false, "lock": "off", "rules": 2.0, "version": "dev"} {
		if status[field] != want {
			t.Errorf("%s is %v, want %v", field, status[field], want)
		}
	}
	if r := w.service.Run("status"); r.Code != 0 || !strings.Contains(r.Stdout, w.Upstream.Addr.Addr().String()) {
		t.Errorf("status should name the upstream: %v", r)
	}
	if info, err := os.Stat(w.service.Socket()); err != nil || info.Mode().Perm() != 0o666 {
		t.Errorf("the socket should be open to every user: %v, %v", info, err)
	}
	w.service.Stop()
	if r := w.service.Run("status"); r.Code != 1 || r.Stderr == "" {
		t.Errorf("with no service: %v", r)
	}
}

func TestLogCommandAndFile(t *testing.T) {
	w := start(t, allowOne)
	container := w.hosts[1]
	container.Query("Allowed.Test", dns.TypeA)
	for range 5 {
		w.Guest.Query("blocked.test", dns.TypeA)
	}

	type row struct {
		Name, Kind, Reason string
		Lookups, Blocked   int
		Allowed, Resolved  bool
	}
	allowed := row{"allowed.test", "lookup", "listed", 1, 0, true, true}
	blocked := row{"blocked.test", "lookup", "not listed", 5, 5, false, false}
	var rows []row
	if w.runJSON(&rows, "log"); len(rows) != 2 || !slices.Contains(rows, allowed) || !slices.Contains(rows, blocked) {
		t.Errorf("log gave %+v", rows)
	}
	if w.runJSON(&rows, "log", "--blocked"); !slices.Equal(rows, []row{blocked}) {
		t.Errorf("log --blocked gave %+v", rows)
	}

	lab.Eventually(t, "dns.log to have every lookup", func() bool {
		var count uint64
		for _, e := range w.events("blocked.test") {
			count += e.Count
		}
		return count == 5 && len(w.events("allowed.test")) == 1
	})
	e := w.events("allowed.test")[0]
	client := container.Addr4
	if w.Computer != nil {
		client = w.Guest.Addr4 // A gateway sees only what the guest has masqueraded.
	}
	if e.Client != client || e.Type != "A" || e.Verdict != api.Allowed || !slices.Equal(e.Addresses, []netip.Addr{allowedAddrs[0]}) {
		t.Errorf("dns.log has %+v", e)
	}
}

func TestHostileNamesStayText(t *testing.T) {
	w := start(t, allowOne)
	w.Guest.Query(`\027[2J\010$\(reboot\)\".blocked.test`, dns.TypeA)
	r := w.service.Run("log", "--blocked")
	if out := r.Stdout + r.Stderr; !strings.Contains(out, "blocked.test") || strings.ContainsAny(out, "\x1b") || strings.Contains(out, "$(") {
		t.Errorf("the log prints %q", out)
	}
}

func (w *world) learned() (names []string) {
	w.t.Helper()
	learned, err := w.service.Client().Learned(w.t.Context())
	must(w.t, err)
	for _, l := range learned {
		names = append(names, l.Name)
	}
	return names
}

func TestLearnedNamesSurviveABoot(t *testing.T) {
	w := start(t, "open\n")
	w.Guest.Resolve("other.test")
	w.service.SetPolicy("learn\n")
	w.Guest.Resolve("allowed.test")
	w.Guest.Query("missing.test", dns.TypeA)
	w.shutDown()
	w.service.Start()
	if names := w.learned(); !slices.Equal(names, []string{"allowed.test"}) {
		t.Errorf("learned %v", names)
	}
}

func TestSearchSuffix(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.Recursive, allowOne)
	w.Guest.SetFile("/etc/resolv.conf", "nameserver 127.0.0.2\nsearch corp.example.com\noptions ndots:5\n")
	w.service.Start()
	const suffixed = "allowed.test.corp.example.com"
	w.Guest.MustRun("getent", "ahosts", "allowed.test")
	w.wantAnswer(w.Guest.Query(suffixed, dns.TypeA), dns.RcodeNameError)
	if n := w.Upstream.Asked("example.com"); n > 0 {
		t.Errorf("%d suffixed names went upstream", n)
	}
	w.Guest.Query("blocked.example.org.", dns.TypeA)
	r := w.service.Run("log", "--blocked")
	_, suggestion, _ := strings.Cut(r.Stdout+r.Stderr, "network allow")
	if suggestion, _, _ = strings.Cut(suggestion, "\n"); !strings.Contains(suggestion, "example.org") || strings.Contains(suggestion, "example.com") {
		t.Errorf("want only example.org suggested: %v", r)
	}

	w.service.SetPolicy("learn\n")
	w.Guest.MustRun("getent", "ahosts", "allowed.test")
	if names := w.learned(); !slices.Equal(names, []string{"allowed.test"}) {
		t.Errorf("learned %v", names)
	}
}
