//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

func TestBadPolicyChangesNothing(t *testing.T) {
	w := start(t, allowOne)
	digest, file := w.service.Status().Digest, w.service.PolicyFile
	write := func(text string) func() error { return func() error { return os.WriteFile(file, []byte(text), 0o644) } }
	for _, bad := range []struct {
		name  string
		make  func() error
		cause string
	}{
		{"missing", func() error { return nil }, "no such file"},
		{"empty", write(""), "empty"},
		{"blank", write(" \r\n\n"), "empty"},
		{"mistyped", write("allow blocked.test\nalow other.test\n"), "line 2"},
		{"contradictory", write("open\nallow blocked.test\n"), "open"},
		{"oversized", write("allow blocked.test\n" + strings.Repeat("#\n", policy.MaxSize/2)), "16 MiB"},
		{"a folder", func() error { return os.Mkdir(file, 0o755) }, "regular file"},
		{"a pipe", func() error { return unix.Mkfifo(file, 0o644) }, "regular file"},
	} {
		must(t, os.RemoveAll(file))
		must(t, bad.make())
		if r := w.service.Run("reload"); r.Code != 1 || !strings.Contains(r.Stderr, bad.cause) {
			t.Errorf("%s: want exit code 1 and %q, got %v", bad.name, bad.cause, r)
		}
		if s := w.service.Status(); s.Digest != digest || !strings.Contains(s.Error, bad.cause) {
			t.Errorf("%s: status is %+v", bad.name, s)
		}
		w.wantEnforcing()
	}
	if r := w.service.Run("status"); r.Code != 0 || !strings.Contains(r.Stdout, "regular file") {
		t.Errorf("status should succeed and show the error: %v", r)
	}

	w.service.WritePolicy(allowBoth)
	if r := w.service.Run("reload"); r.Code != 0 {
		t.Errorf("reloading a good file: %v", r)
	}
	w.wantReachable(w.Guest.Resolve("other.test")...)
	if s := w.service.Status(); s.Digest == digest || s.Error != "" {
		t.Errorf("after a good file, status is %+v", s)
	}
	w.wantNoTrace()
}

func TestNoPolicyAtAllChangesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.VZ, "alow allowed.test\n")
	w.service.Launch()
	if code := w.service.Wait(); code != 1 || !strings.Contains(w.service.Output(), "line 1") {
		t.Errorf("want exit code 1 and the cause, got %d", code)
	}
	if rules := w.Guest.Nft("list ruleset"); rules != "" {
		t.Errorf("it left rules:\n%s", rules)
	}
}

func TestChangedFileIsNoticedUnasked(t *testing.T) {
	w := start(t, allowOne)
	allowed := false
	for _, write := range []func(string){
		w.service.WritePolicy,
		func(text string) { must(t, os.WriteFile(w.service.PolicyFile, []byte(text), 0o644)) }, // in place
	} {
		for range 2 {
			within(t, 2*time.Second, "noticing a change", func() {
				allowed = !allowed
				write(map[bool]string{true: allowBoth, false: allowOne}[allowed])
				lab.Eventually(t, "the change", func() bool {
					w.Guest.Query("other.test", dns.TypeA)
					return (probe(w.Guest, "tcp", at(otherAddrs[0], echoPort)) == nil) == allowed
				})
			})
		}
	}
}

func TestFileAsAnEditorSavesIt(t *testing.T) {
	w := start(t, allowOne)
	digest := w.service.Status().Digest
	w.service.SetPolicy("\ufeff# my sandbox\r\n\r\nALLOW\t*.Allowed.Test.  # the one site\r\n")
	if got := w.service.Status().Digest; got != digest {
		t.Errorf("the digest changed from %s to %s", digest, got)
	}
	w.wantEnforcing()
}

func TestOpenAndLearningBlockNothing(t *testing.T) {
	t.Parallel()
	for mode, text := range map[policy.Mode]string{policy.Open: "open\n", policy.Learning: "learn\n" + allowOne} {
		t.Run(string(mode), func(t *testing.T) {
			w := start(t, text)
			w.Zone.Set("db.other.test", privateAddrs...)
			for _, h := range w.hosts {
				w.wantReachable(h.Resolve("other.test")...)
				w.wantReachable(h.Resolve("db.other.test")...)
			}
			w.wantReachable(blockedAddrs...)
			if w.Computer == nil { // A gateway keeps the host closed in every mode.
				w.wantReachable(lab.Gateway)
			}
			if s := w.service.Status(); s.Mode != mode || s.Counters.Lookups != 8 || s.Counters.Blocked+s.Counters.BlockedConnections > 0 {
				t.Errorf("status is %+v", s)
			}
		})
	}
}

func TestClockServersAreAllowedExceptOffline(t *testing.T) {
	w := start(t, allowOne)
	w.Zone.Set("ntp.ubuntu.com", otherAddrs[0])
	server := w.Internet.UDP(at(otherAddrs[0], 123))
	w.Guest.Resolve("ntp.ubuntu.com")
	must(t, probe(w.Guest, "udp", server.Addr))

	w.service.SetPolicy("offline\n")
	w.wantAnswer(w.Guest.Query("ntp.ubuntu.com", dns.TypeA), dns.RcodeNameError)
	if err := probe(w.Guest, "udp", server.Addr); !lab.Refused(err) {
		t.Errorf("offline, the clock's server gave: %v", err)
	}
}

func TestPolicyAtTheRuleLimit(t *testing.T) {
	w := newWorld(t, lab.Recursive, allowOne).running(lab.PlainNetwork)
	var text strings.Builder
	for n := range policy.MaxRules - 1 {
		fmt.Fprintf(&text, "allow site%d.test\n", n)
	}
	w.service.SetPolicy(text.String() + allowOne)
	w.wantEnforcing()

	w.service.WritePolicy(text.String() + allowBoth)
	if r := w.service.Run("reload"); r.Code != 1 || !strings.Contains(r.Stderr, "rules") {
		t.Errorf("one rule more: %v", r)
	}
	if rules := w.service.Status().Rules; rules != policy.MaxRules {
		t.Errorf("%d rules are in force", rules)
	}
}
