//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

const talkPort = 19

// Conversations are TCP and UDP flows in which both ends keep sending, whatever
// happens to the other's packets.
type conversations struct {
	w       *world
	addrs   []netip.Addr
	senders atomic.Int32 // TCP clients whose connection still works
}

// converse opens conversations from every host to each address.
func (w *world) converse(addrs []netip.Addr) *conversations {
	w.t.Helper()
	c := &conversations{w: w, addrs: addrs}
	for _, a := range addrs {
		w.Internet.TCP(at(a, talkPort), lab.Chatter)
		udp := w.Internet.ListenUDP(at(a, talkPort))
		for _, h := range w.hosts {
			c.talkTCP(h, a)
			if slices.Contains(w.byName(), "udp") {
				c.talkUDP(h, udp)
			}
		}
	}
	return c
}

// talkTCP opens one connection that sends, and one that only acknowledges.
func (c *conversations) talkTCP(h *lab.Host, to netip.Addr) {
	sender, receiver := c.w.open(h, "tcp", at(to, talkPort)), c.w.open(h, "tcp", at(to, talkPort))
	go lab.Discard(receiver)
	c.senders.Add(1)
	go func() {
		defer c.senders.Add(-1)
		for ; ; time.Sleep(5 * time.Millisecond) {
			if _, err := io.WriteString(sender, "secret"); err != nil {
				return
			}
		}
	}()
}

func (c *conversations) talkUDP(h *lab.Host, server *net.UDPConn) {
	t := c.w.t
	client := c.w.open(h, "udp", server.LocalAddr().(*net.UDPAddr).AddrPort())
	hello := fmt.Sprint("hello from ", h.Addr4)
	_, err := io.WriteString(client, hello)
	must(t, err)
	must(t, server.SetReadDeadline(patiently()))
	var from netip.AddrPort
	for buf, n := make([]byte, 64), 0; string(buf[:n]) != hello; {
		n, from, err = server.ReadFromUDPAddrPort(buf)
		must(t, err)
	}
	repeat(t, "talking over UDP", func(int) error {
		_, _ = server.WriteToUDPAddrPort([]byte("chatter"), from)
		_, _ = io.WriteString(client, "secret")
		return nil
	})
}

// wantCut checks that from now on no packet reaches the far ends, even once the
// kernel has forgotten who opened each flow, and that TCP clients get an error.
func (c *conversations) wantCut() {
	w := c.w
	w.t.Helper()
	before := w.wire.Packets(c.addrs...)
	if before == 0 {
		w.t.Fatal("the conversations never began")
	}
	lab.Eventually(w.t, "the clients to get an error", func() bool { return c.senders.Load() == 0 })
	for range 3 {
		time.Sleep(150 * time.Millisecond)
		w.Guest.ForgetConnections(c.addrs...)
	}
	if n := w.wire.Packets(c.addrs...) - before; n > 0 {
		w.t.Errorf("%d more packets reached the far end: %v", n, w.wire.Seen())
	}
}

// byName returns the transports that a name's rule allows on any port. A gateway
// always checks names, which it can't do for UDP.
func (w *world) byName() []string {
	if w.Computer != nil {
		return []string{"tcp"}
	}
	return transports
}

// keepTalking has every host use a TCP and a UDP flow to each address, in the
// background. One error or lost datagram fails the test.
func (w *world) keepTalking(addrs []netip.Addr) (stop func()) {
	var conns []net.Conn
	for _, a := range usable(w.Lab, addrs) {
		w.Internet.UDP(at(a, echoPort))
		for _, h := range w.hosts {
			for _, network := range w.byName() {
				conns = append(conns, w.open(h, network, at(a, echoPort)))
			}
		}
	}
	if len(conns) == 0 {
		return func() {}
	}
	stopRepeating := repeat(w.t, "using an allowed connection", func(n int) error { return echo(conns[n%len(conns)]) })
	return func() {
		stopRepeating()
		for _, conn := range conns {
			must(w.t, echo(conn))
		}
	}
}

func TestRevocationCutsOnlyWhatIsRevoked(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]struct{ from, to string }{
		"rule removed":   {allowBoth, allowOne},
		"from open":      {"open\n", allowOne},
		"from learning":  {"learn\n", allowOne},
		"name denied":    {allowBoth, allowBoth + "deny other.test\n"},
		"address denied": {allowBoth, allowBoth + "deny 198.51.100.20\ndeny 2001:db8::20\n"},
		"port narrowed":  {allowBoth, allowOne + "allow other.test:443\n"},
	} {
		t.Run(name, func(t *testing.T) {
			w := startLabserve(t, change.from)
			kept := w.Guest.Resolve("allowed.test")
			if w.Computer != nil && !strings.HasPrefix(change.from, "allow") {
				kept = nil // As locking does, a gateway's allowlist cuts the connections that it never checked.
			}
			stop := w.keepTalking(kept)
			idle := w.Guest.Resolve(poolName(1))
			talks := w.converse(w.Guest.Resolve("other.test"))

			w.service.SetPolicy(change.to)
			talks.wantCut()
			w.wantBlocked(otherAddrs...)
			w.wantReachable(idle...)
			stop()
		})
	}
}

func TestSharedAddressStaysUntilBothNamesAreGone(t *testing.T) {
	w := start(t, allowBoth)
	w.Zone.Set("other.test", allowedAddrs...)
	w.Guest.Resolve("allowed.test")
	w.Guest.Resolve("other.test")
	stop := w.keepTalking(allowedAddrs)
	w.service.SetPolicy("allow other.test\n")
	w.wantReachable(allowedAddrs...)
	stop()
	w.service.SetPolicy("allow third.test\n")
	w.wantBlocked(allowedAddrs...)
}

func TestRuleRemovedWhileItsLookupIsInFlight(t *testing.T) {
	w := startLabserve(t, allowBoth)
	arrived, removed := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	w.Upstream.Edit(func(_, _ *dns.Msg) {
		arrive()
		<-removed
	})
	conn := &dns.Conn{Conn: w.open(w.Guest, "udp", w.Resolver)}
	must(t, conn.WriteMsg(lab.Question("other.test", dns.TypeA)))
	select {
	case <-arrived:
	case <-time.After(lab.Patience):
		t.Fatal("the lookup never reached the upstream")
	}
	w.service.SetPolicy(allowOne)
	close(removed)

	must(t, conn.SetDeadline(patiently()))
	reply, err := conn.ReadMsg()
	must(t, err)
	w.wantAnswer(reply, dns.RcodeNameError)
	w.wantBlocked(otherAddrs...)
}

// knock has every host keep trying to reach blocked.test, by name and by
// address. It is for wantNoTrace to say whether that ever worked.
func (w *world) knock() (stop func()) {
	return repeat(w.t, "trying blocked.test", func(n int) error {
		targets := usable(w.Lab, blockedAddrs)
		h, to := w.hosts[n%len(w.hosts)], targets[n/2%len(targets)]
		query, err := lab.Question("blocked.test", dns.TypeA).Pack()
		if err != nil {
			return err
		}
		for _, server := range []netip.AddrPort{at(to, echoPort), w.Upstream.Addr} {
			if conn, err := h.Dial("udp", server); err == nil {
				_, _ = conn.Write(query)
				conn.Close()
			}
		}
		if err := probe(h, "tcp", at(to, echoPort)); !lab.Refused(err) {
			return fmt.Errorf("%v should be refused %v, but got: %w", h.Addr4, to, err)
		}
		return nil
	})
}

// visit looks a name up, once, and connects to its address.
func visit(h *lab.Host, server netip.AddrPort, name string) error {
	reply, err := h.Exchange("udp", server, lab.Question(name, dns.TypeA))
	if err != nil {
		return err
	}
	addrs := lab.Addresses(reply)
	if len(addrs) == 0 {
		return fmt.Errorf("%s got %s and no address", name, dns.RcodeToString[reply.Rcode])
	}
	return probe(h, "tcp", at(addrs[0], echoPort))
}

func TestManyPolicyChangesUnderLoad(t *testing.T) {
	w := startLabserve(t, allowOne)
	stops := []func(){w.keepTalking(w.Guest.Resolve("allowed.test")), w.knock()}
	for i, h := range w.hosts {
		server := h.Nameserver()
		stops = append(stops, repeat(t, "visiting allowed names", func(n int) error { return visit(h, server, poolName(n%1000*2+i)) }))
	}
	extras := []string{"allow other.test\n", "allow other.test:7\ndeny 203.0.113.128/25\n", "allow 198.51.100.20\n", ""}
	for n := range scale(100, 1000) {
		extra := extras[n%len(extras)]
		w.service.SetPolicy(allowOne + extra)
		w.Guest.Query("other.test", dns.TypeA)
		if err := probe(w.Guest, "tcp", at(otherAddrs[0], echoPort)); (err == nil) != (extra != "") {
			t.Fatalf("change %d, to %q: reaching other.test gave: %v", n, extra, err)
		}
	}
	for _, stop := range stops {
		stop()
	}
	w.wantNoTrace()
	if repairs := w.service.Status().Counters.Repairs; repairs > 0 {
		t.Errorf("the service took %d of its own changes for damage", repairs)
	}
}
