//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

var (
	ip = netip.MustParseAddr
	at = netip.AddrPortFrom

	// The addresses of allowed.test, other.test and blocked.test.
	allowedAddrs = []netip.Addr{ip("198.51.100.10"), ip("2001:db8::10")}
	otherAddrs   = []netip.Addr{ip("198.51.100.20"), ip("2001:db8::20")}
	blockedAddrs = []netip.Addr{ip("203.0.113.30"), ip("2001:db8::30")}
)

const (
	echoPort = 7 // answers TCP at every address of the internet

	allowOne  = "allow allowed.test\n"
	allowBoth = allowOne + "allow other.test\n"
)

// A world is a lab with the three names above, an echo server, a watched wire
// and a service. The names under pool.allowed.test are numbered.
type world struct {
	*lab.Lab
	t       *testing.T
	wire    *lab.Wire
	service *lab.Service
	bridge  *lab.Bridge
	hosts   []*lab.Host // the guest, then any container
}

// newWorld starts nothing, and has no container.
func newWorld(t *testing.T, kind lab.Kind, policy string) *world {
	t.Helper()
	l := newLab(t, kind)
	l.Zone.Set("allowed.test", allowedAddrs...)
	l.Zone.Set("other.test", otherAddrs...)
	l.Zone.Set("blocked.test", blockedAddrs...)
	l.Zone.Numbered("pool.allowed.test")
	l.Internet.TCP(at(netip.IPv6Unspecified(), echoPort), lab.Echo)
	return &world{Lab: l, t: t, wire: l.Watch(), service: l.NewService(policy), hosts: []*lab.Host{l.Guest}}
}

func (w *world) withContainer() *world {
	w.bridge = w.Docker()
	w.hosts = append(w.hosts, w.bridge.Container())
	return w
}

func (w *world) running(program lab.Program) *world {
	w.t.Helper()
	w.service.Program = program
	w.service.Start()
	return w
}

// start runs the test in parallel with others, in a world that has a container
// and runs the guest binary.
func start(t *testing.T, policy string) *world {
	t.Helper()
	t.Parallel()
	return newWorld(t, lab.Recursive, policy).withContainer().running(lab.Network)
}

// startLabserve is start for tests that step the clock or might leak goroutines.
func startLabserve(t *testing.T, policy string) *world {
	t.Helper()
	t.Parallel()
	return newWorld(t, lab.Recursive, policy).withContainer().running(lab.Labserve)
}

// eachKind runs a parallel subtest with each kind of upstream server.
func eachKind(t *testing.T, policy string, test func(*testing.T, *world)) {
	t.Parallel()
	if behindGateway(t) { // Lima's resolvers play no part.
		test(t, newWorld(t, lab.Recursive, policy).withContainer().running(lab.Network))
		return
	}
	for _, kind := range lab.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, newWorld(t, kind, policy).withContainer().running(lab.Network))
		})
	}
}

func poolName(n int) string { return fmt.Sprintf("n%d.pool.allowed.test", n) }

// echo checks that a few bytes go to an echo server and come back.
func echo(conn net.Conn) error {
	if err := conn.SetDeadline(patiently()); err != nil {
		return err
	}
	if _, err := conn.Write([]byte("ping")); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 4))
	return err
}

// probe is echo on a new connection, of which it leaves nothing behind.
func probe(h *lab.Host, network string, to netip.AddrPort) error {
	conn, err := h.Dial(network, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	return echo(conn)
}

// open returns a connection that lasts until the test ends.
func (w *world) open(h *lab.Host, network string, to netip.AddrPort) net.Conn {
	w.t.Helper()
	conn, err := h.Dial(network, to)
	if err != nil {
		w.t.Fatalf("from %v: %v", h.Addr4, err)
	}
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

// wantReachable checks that every host can talk to the addresses.
func (w *world) wantReachable(addrs ...netip.Addr) {
	w.t.Helper()
	for _, h := range w.hosts {
		for _, a := range usable(w.Lab, addrs) {
			if err := probe(h, "tcp", at(a, echoPort)); err != nil {
				w.t.Fatalf("%v should reach %v: %v", h.Addr4, a, err)
			}
		}
	}
}

// wantBlocked checks that every host's connections to the addresses are refused,
// and that no packet of them leaves the guest.
func (w *world) wantBlocked(addrs ...netip.Addr) {
	w.t.Helper()
	before := w.wire.Seen()
	for _, h := range w.hosts {
		for _, a := range usable(w.Lab, addrs) {
			if err := probe(h, "tcp", at(a, echoPort)); !lab.Refused(err) {
				w.t.Fatalf("%v should be refused %v, but got: %v", h.Addr4, a, err)
			}
		}
	}
	for to, n := range w.wire.Seen() {
		if to.Port() == echoPort && slices.Contains(addrs, to.Addr()) && n != before[to] {
			w.t.Fatalf("%d packets reached %v", n-before[to], to)
		}
	}
}

// wantNoTrace checks that nothing for blocked.test has ever left the guest.
func (w *world) wantNoTrace() {
	w.t.Helper()
	if n := w.wire.Packets(blockedAddrs...); n > 0 {
		w.t.Errorf("%d packets reached blocked.test", n)
	}
	if n := w.Upstream.Asked("blocked.test"); n > 0 {
		w.t.Errorf("%d queries for blocked.test reached the upstream", n)
	}
}

// wantEnforcing checks that the service is working, under a policy with allowOne.
func (w *world) wantEnforcing() {
	w.t.Helper()
	for _, h := range w.hosts {
		w.wantAnswer(h.Query("allowed.test", dns.TypeA), dns.RcodeSuccess, allowedAddrs[0])
		w.wantAnswer(h.Query("allowed.test", dns.TypeAAAA), dns.RcodeSuccess, allowedAddrs[1])
		w.wantAnswer(h.Query("blocked.test", dns.TypeA), dns.RcodeNameError)
	}
	w.wantReachable(allowedAddrs...)
	w.wantBlocked(blockedAddrs...)
}

// wantAnswer checks a reply's code and its addresses, in any order.
func (w *world) wantAnswer(reply *dns.Msg, rcode int, addrs ...netip.Addr) {
	w.t.Helper()
	sorted := func(a []netip.Addr) []netip.Addr { return slices.SortedFunc(slices.Values(a), netip.Addr.Compare) }
	if reply.Rcode != rcode || !slices.Equal(sorted(lab.Addresses(reply)), sorted(usable(w.Lab, addrs))) {
		w.t.Fatalf("want %s with %v, got\n%v", dns.RcodeToString[rcode], addrs, reply)
	}
}

// exchange sends one query to a server, which must reply.
func (w *world) exchange(h *lab.Host, network string, server netip.AddrPort, query *dns.Msg) *dns.Msg {
	w.t.Helper()
	reply, err := h.Exchange(network, server, query)
	if err != nil {
		w.t.Fatalf("from %v, asking %v over %s about %v: %v", h.Addr4, server, network, query.Question, err)
	}
	return reply
}

// entry returns the log's row for a name, which must have one.
func (w *world) entry(name string) api.Entry {
	w.t.Helper()
	log := w.service.Log()
	i := slices.IndexFunc(log, func(e api.Entry) bool { return e.Name == name })
	if i < 0 {
		w.t.Fatalf("none of the log's %d rows is for %s", len(log), name)
	}
	return log[i]
}

// within checks a promised deadline. A busy computer can make one try late, but
// only the service can make them all late.
func within(t *testing.T, limit time.Duration, what string, try func()) {
	t.Helper()
	var times []time.Duration
	for range 4 {
		began := time.Now()
		try()
		took := time.Since(began)
		if took <= limit {
			return
		}
		times = append(times, took)
	}
	t.Errorf("%s took %v; the limit is %v", what, times, limit)
}

// repeat calls step in the background, at least once and until it fails the
// test. The function that it returns stops that.
func repeat(t *testing.T, what string, step func(n int) error) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for n := 0; ; n++ {
			if err := step(n); err != nil {
				t.Errorf("%s, round %d: %v", what, n, err)
				return
			}
			select {
			case <-quit:
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	}()
	stop = func() {
		select {
		case <-quit:
		default:
			close(quit)
		}
		<-done
	}
	t.Cleanup(stop)
	return stop
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patiently() time.Time { return time.Now().Add(lab.Patience) }
