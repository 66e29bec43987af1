//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

// The TestUnderFlood tests don't run beside others, and use the plain build,
// whose memory is what users get. The Makefile runs them without the race
// detector, which would only slow down the flood.

const (
	memoryLimit        = 96 << 20
	gatewayMemoryLimit = 128 << 20
	runDirLimit        = 32 << 20
	addressLimit       = 65536
)

// flood sends count queries, 64 at a time. Every one must be answered with rcode.
func (w *world) flood(count int, name func(n int) string, rcode int) {
	w.t.Helper()
	conn := w.open(w.Guest, "udp", w.Resolver)
	buf := make([]byte, dns.MinMsgSize)
	for sent, answered := 0, 0; answered < count; answered++ {
		for ; sent < min(count, answered+64); sent++ {
			query := dns.Msg{MsgHdr: dns.MsgHdr{Id: uint16(sent)}, Question: []dns.Question{{Name: name(sent) + ".", Qtype: dns.TypeA, Qclass: dns.ClassINET}}}
			wire, err := query.PackBuffer(buf)
			if err == nil {
				_, err = conn.Write(wire)
			}
			if err != nil {
				w.t.Fatal(err)
			}
		}
		_ = conn.SetDeadline(patiently())
		if _, err := conn.Read(buf); err != nil || int(buf[3]&0xf) != rcode {
			w.t.Fatalf("after %d of %d answers: %s, %v", answered, count, dns.RcodeToString[int(buf[3]&0xf)], err)
		}
	}
}

// underFlood starts a service, and checks that it stays useful and within its
// limits while flood runs.
func underFlood(t *testing.T, policy string, flood func(*world)) {
	w := newWorld(t, lab.Recursive, policy).running(lab.PlainNetwork)
	w.Upstream.SetRecording(false)
	w.Guest.Query("earlier.test", dns.TypeA)
	largest := int64(0)
	stop := repeat(t, "an ordinary visit", func(int) error {
		time.Sleep(50 * time.Millisecond)
		largest = max(largest, folderSize(w.service.RunDir))
		return visit(w.Guest, w.Resolver, "allowed.test")
	})
	flood(w)
	stop()

	if e := w.entry("earlier.test"); e.Lookups != 1 {
		t.Errorf("the log's earlier row is now %+v", e)
	}
	_, peak := w.service.Memory()
	t.Logf("at most %d MiB resident, and %d MiB in the run folder", peak>>20, largest>>20)
	limit := memoryLimit
	if w.Computer != nil {
		limit = gatewayMemoryLimit
	}
	if peak >= limit || largest > runDirLimit {
		t.Errorf("the limits are %d and %d MiB", limit>>20, runDirLimit>>20)
	}
}

func folderSize(dir string) (size int64) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil { // it may have been rotated away
			size += info.Size()
		}
	}
	return size
}

// padding brings a name close to the longest possible.
var padding = strings.Repeat(strings.Repeat("x", 52)+".", 4)

func (w *world) wantExactCount(count int) {
	w.t.Helper()
	total := 0
	for _, e := range w.service.Log() {
		if e.Name != "allowed.test" && e.Name != "earlier.test" {
			total += int(e.Lookups)
		}
	}
	if total != count {
		w.t.Errorf("the log counts %d of %d lookups", total, count)
	}
}

func TestUnderFloodOfBlockedNames(t *testing.T) {
	count := scale(120_000, 1_000_000)
	underFlood(t, allowOne, func(w *world) {
		w.flood(count, func(n int) string { return fmt.Sprintf("%ssite%d.com", padding, n) }, dns.RcodeNameError)
		w.wantExactCount(count)
		if n := w.Upstream.Count(); n > 10 {
			t.Errorf("%d queries went upstream", n)
		}
	})
}

func TestUnderFloodOfAllowedNames(t *testing.T) {
	count := scale(70_000, 1_000_000)
	for mode, policy := range map[string]string{"allowlist": allowOne, "learning": "learn\n"} {
		t.Run(mode, func(t *testing.T) {
			underFlood(t, policy, func(w *world) {
				domain := padding + "allowed.test"
				w.Zone.Numbered(domain)
				w.Zone.Set("busy.allowed.test", otherAddrs[0])
				idle := ip("198.51.100.21")
				w.Zone.Set("idle.allowed.test", idle)
				busy := w.open(w.Guest, "tcp", at(w.Guest.Resolve("busy.allowed.test")[0], echoPort))
				w.Guest.Resolve("idle.allowed.test")

				w.flood(count, func(n int) string { return fmt.Sprintf("n%d.%s", n, domain) }, dns.RcodeSuccess)
				w.service.SetPolicy(allowBoth)
				if n := w.service.Status().Counters.Addresses; n > addressLimit {
					t.Errorf("%d addresses are admitted", n)
				}
				if mode == "allowlist" || w.Computer == nil { // A gateway cuts what it never checked.
					must(t, echo(busy))
				}
				w.wantReachable(otherAddrs[0], lab.Nth(count-1))
				w.wantBlocked(idle) // the longest idle
			})
		})
	}
}

func TestUnderFloodOfIdleConnections(t *testing.T) {
	underFlood(t, allowOne, func(w *world) {
		for n := range 5000 {
			conn := w.open(w.Guest, "tcp", w.Resolver)
			if n%2 == 0 {
				_, _ = conn.Write([]byte{0xff, 0xff, 0}) // begins the longest query; it may have been closed already
			}
		}
		w.wantAnswer(w.exchange(w.Guest, "tcp", w.Resolver, lab.Question(poolName(1), dns.TypeA)), dns.RcodeSuccess, lab.Nth(1))
	})
}

func TestUnderFloodOfBlockedConnections(t *testing.T) {
	underFlood(t, allowOne, func(w *world) {
		socket := w.Guest.ListenUDP(at(w.Guest.Addr4, 0))
		for n := range scale(60_000, 1_000_000) {
			if _, err := socket.WriteToUDPAddrPort([]byte("secret"), at(lab.Nth(n), uint16(1000+n%1000))); !lab.Refused(err) {
				t.Fatalf("datagram %d gave: %v", n, err)
			}
		}
		if seen := w.wire.Seen(); len(seen) != 2 {
			t.Errorf("packets reached %d places, not just the upstream and allowed.test", len(seen))
		}
	})
}

func TestUnderFloodWithStalledReaders(t *testing.T) {
	count := scale(60_000, 1_000_000)
	underFlood(t, allowOne, func(w *world) {
		stall := func(path string) net.Conn {
			conn, err := net.Dial("unix", w.service.Socket())
			must(t, err)
			_, err = io.WriteString(conn, "GET "+path+" HTTP/1.1\r\nHost: limabean\r\n\r\n")
			must(t, err)
			return conn
		}
		for range 4 {
			defer stall("/v1/events").Close()
		}
		w.flood(count, func(n int) string { return fmt.Sprintf("n%d.blocked.test", n) }, dns.RcodeNameError)
		w.wantExactCount(count)
		for range 20 {
			defer stall("/v1/lookups").Close()
		}
		w.service.SetPolicy(allowBoth)
		w.wantEnforcing()
	})
}

// This flood is small enough for the race detector and the check for leaked goroutines.
func TestLookupsInBulk(t *testing.T) {
	w := startLabserve(t, allowOne)
	count := scale(2000, 100_000)
	stop := repeat(t, "reading the log", func(int) error {
		time.Sleep(100 * time.Millisecond)
		_, err := w.service.Client().Lookups(t.Context())
		return err
	})
	w.flood(count, func(n int) string { return poolName(n / 2) }, dns.RcodeSuccess)
	w.flood(count, func(n int) string { return fmt.Sprintf("n%d.blocked.test", n/2) }, dns.RcodeNameError)
	stop()
	w.wantExactCount(2 * count)
	w.wantNoTrace()
}

// fill uses up a folder's space, and returns the file that does so.
func fill(t *testing.T, dir string) string {
	filler := filepath.Join(dir, "filler")
	if err := os.WriteFile(filler, make([]byte, 2<<20), fs.ModePerm); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling %s gave: %v", dir, err)
	}
	return filler
}

func TestFullFolders(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.Recursive, allowBoth)
	w.service.RunDir, w.service.StateDir = lab.Tmpfs(t, 1<<20), lab.Tmpfs(t, 1<<20)
	w.running(lab.Labserve).Guest.Resolve("other.test")
	lab.Eventually(t, "dns.log", func() bool { return len(w.events("other.test")) == 2 })

	fillers := []string{fill(t, w.service.RunDir), fill(t, w.service.StateDir)}
	w.flood(1000, poolName, dns.RcodeSuccess)
	lab.Eventually(t, "status to show it", func() bool { return strings.Contains(w.service.Status().Error, "no space left") })
	w.service.SetPolicy(allowOne)
	w.wantBlocked(otherAddrs...)
	w.wantEnforcing()
	if e := w.entry(poolName(999)); e.Lookups != 1 || len(w.events("other.test")) != 2 {
		t.Errorf("the log has %+v, and dns.log %v", e, w.events("other.test"))
	}

	w.service.Kill()
	w.service.Start()
	w.wantEnforcing()

	for _, filler := range fillers {
		must(t, os.Remove(filler))
	}
	lab.Eventually(t, "the log to be written again", func() bool {
		w.Guest.Query("later.test", dns.TypeA)
		return len(w.events("later.test")) > 0 && w.service.Status().Error == ""
	})
}
