//go:build linux

package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestCurlReachesOnlyTheAllowedSite(t *testing.T) {
	eachLink(t, allowOne, func(t *testing.T, w *world) {
		site := w.Internet.Web(allowedAddr)
		if got := w.Guest.MustRun("curl", "-sS", "https://allowed.test/", "http://allowed.test/"); got != strings.Repeat("hello from allowed.test\n", 2) {
			t.Errorf("curl printed %q", got)
		}
		page := w.Guest.MustRun("curl", "-sS", "--resolve", "blocked.test:80:"+allowedAddr.String(), "http://blocked.test/")
		if !strings.Contains(page, "limabean blocked blocked.test") || strings.Contains(site.Received(), "blocked.test") {
			t.Errorf("a neighbour on the address gave %q, and the server received %q", page, site.Received())
		}
	})
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	b[0] = 0 // It is neither TLS nor HTTP.
	return b
}

// echoAll sends data, then half-closes, and checks that all of it comes back.
func echoAll(conn net.Conn, data []byte) error {
	go func() {
		_, _ = conn.Write(data) // The reader sees any failure.
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	if err == nil && !bytes.Equal(got, data) {
		err = fmt.Errorf("%d bytes came back for %d, or they differ", len(got), len(data))
	}
	return err
}

func TestBulkDataArrivesIntact(t *testing.T) {
	eachLink(t, allowOne, func(t *testing.T, w *world) {
		w.Guest.Resolve("allowed.test")
		data := randomBytes(2<<20 + 1)
		var g errgroup.Group
		for range 4 {
			conn := w.open("tcp", at(allowedAddr, echoPort))
			g.Go(func() error { return echoAll(conn, data) })
		}
		must(t, g.Wait())
	})
}

func TestStalledConnectionResumes(t *testing.T) {
	eachLink(t, allowOne, func(t *testing.T, w *world) {
		w.Guest.Resolve("allowed.test")
		conn, data := w.open("tcp", at(allowedAddr, echoPort)), randomBytes(32<<20)
		// With nothing read, every window on the way there and back closes.
		must(t, conn.SetWriteDeadline(time.Now().Add(1500*time.Millisecond)))
		sent, _ := conn.Write(data)
		must(t, conn.(*net.TCPConn).CloseWrite())
		if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, data[:sent]) {
			t.Errorf("%d of %d bytes came back: %v", len(got), sent, err)
		}
	})
}

func TestLostFramesAreSentAgain(t *testing.T) {
	w := start(t, lab.Datagram, allowOne)
	w.Guest.Resolve("allowed.test")
	conn := w.open("tcp", at(allowedAddr, echoPort))
	w.Guest.Nft(`table ip loss {
		chain in { type filter hook input priority 0; numgen inc mod 101 50 drop; }
		chain out { type filter hook output priority 0; numgen inc mod 97 50 drop; }
	}`)
	must(t, echoAll(conn, randomBytes(512<<10)))
}

func TestConnectSucceedsOnlyAfterTheServers(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	w.Guest.Resolve("allowed.test")
	if _, err := w.Guest.Dial("tcp", at(allowedAddr, 443)); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("connecting to a closed port: %v", err)
	}
	w.Internet.Nft(`table ip silent { chain in { type filter hook input priority 0; tcp dport 443 drop; }; }`)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := w.Guest.DialContext(ctx, "tcp", at(allowedAddr, 443).String()); !isTimeout(err) {
		t.Errorf("connecting to a silent port: %v", err)
	}
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

func TestResetsPassThrough(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	w.Guest.Resolve("allowed.test")
	l := w.Internet.Listen(at(allowedAddr, 9000))
	for _, resetter := range []string{"server", "guest"} {
		from := w.open("tcp", at(allowedAddr, 9000))
		to, err := l.Accept()
		must(t, err)
		defer to.Close()
		_, err = to.Write([]byte{0}) // Once this has come, the gateway's handshake is over too.
		must(t, err)
		_, err = from.Read(make([]byte, 1))
		must(t, err)
		if resetter == "server" {
			from, to = to, from
		}
		must(t, to.SetDeadline(time.Now().Add(lab.Patience)))
		_, err = from.Write([]byte("\x00half"))
		must(t, errors.Join(err, from.(*net.TCPConn).SetLinger(0), from.Close()))
		if got, err := io.ReadAll(to); string(got) != "\x00half" || !errors.Is(err, unix.ECONNRESET) {
			t.Errorf("after the %s's reset, the other end read %q and %v", resetter, got, err)
		}
	}
}

// The guest has few ports here, so it reuses each many times.
func TestPortsAreReusedAfterTheServerCloses(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	w.Guest.Resolve("allowed.test")
	w.Guest.Sysctl("net/ipv4/ip_local_port_range", "40000 40019")
	w.Internet.TCP(at(allowedAddr, 9000), func(c net.Conn) { _, _ = io.WriteString(c, "bye") })
	for n := range 300 {
		conn := w.open("tcp", at(allowedAddr, 9000))
		if got, err := io.ReadAll(conn); string(got) != "bye" || err != nil {
			t.Fatalf("connection %d read %q and %v", n, got, err)
		}
		conn.Close()
	}
}

func TestDatagramsOfAnySize(t *testing.T) {
	eachLink(t, "allow allowed.test:7\nallow allowed.test:9\n", func(t *testing.T, w *world) {
		w.Guest.Resolve("allowed.test")
		w.Internet.UDP(at(allowedAddr, echoPort))
		conn, got := w.open("udp", at(allowedAddr, echoPort)), make([]byte, 1<<16)
		for _, size := range []int{0, 1, 1472, 1473, 9000, 65507} {
			data := randomBytes(size + 1)[1:]
			_, err := conn.Write(data)
			must(t, err)
			if n, err := conn.Read(got); err != nil || !bytes.Equal(got[:n], data) {
				t.Errorf("for %d bytes, %d came back: %v", size, n, err)
			}
		}
		if err := probe(w.Guest, "udp", at(allowedAddr, 9)); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("a datagram to a closed port: %v", err)
		}
	})
}

func TestSystemResolverIsTheDefault(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.Stream, allowOne+"allow vpn.test\nallow host.lima.internal:80\n")
	w.Computer.SetFile("/etc/hosts", "10.99.0.7 vpn.test\n")
	w.Zone.Set("allowed.test", allowedAddr, ip("2001:db8::10"))
	w.gateway.Upstreams = nil
	w.gateway.Start()
	for name, want := range map[string]netip.Addr{"allowed.test": allowedAddr, "vpn.test": ip("10.99.0.7"), "host.lima.internal": lab.Gateway} {
		if got := w.Guest.Resolve(name); len(got) != 1 || got[0] != want {
			t.Errorf("%s has the addresses %v, want only %v", name, got, want)
		}
	}
	must(t, probe(w.Guest, "tcp", at(ip("10.99.0.7"), echoPort)))
	if reply := w.Guest.Query("blocked.test", dns.TypeA); reply.Rcode != dns.RcodeNameError || w.Upstream.Asked("blocked.test") > 0 {
		t.Errorf("blocked.test got an answer or went upstream:\n%v", reply)
	}
}
