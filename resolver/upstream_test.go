package resolver

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

// lies answers with a forged address, in a message that edit has changed.
func lies(edit func(*dns.Msg)) dns.HandlerFunc {
	return func(w dns.ResponseWriter, m *dns.Msg) {
		reply := replyTo(m, "@ 60 A 203.0.113.66")
		edit(reply)
		_ = w.WriteMsg(reply)
	}
}

// impostors send packets that are no response to the query.
var impostors = map[string]dns.HandlerFunc{
	"wrong ID":     lies(func(m *dns.Msg) { m.Id++ }),
	"wrong name":   lies(func(m *dns.Msg) { m.Question[0].Name = "b.test." }),
	"wrong type":   lies(func(m *dns.Msg) { m.Question[0].Qtype += 'a' - 'A' }),
	"wrong class":  lies(func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS }),
	"wrong opcode": lies(func(m *dns.Msg) { m.Opcode = dns.OpcodeNotify }),
	"no question":  lies(func(m *dns.Msg) { m.Question = nil }),
	"a query":      lies(func(m *dns.Msg) { m.Response = false }),
	"empty":        func(w dns.ResponseWriter, _ *dns.Msg) { _, _ = w.Write(nil) },
	"wrong source": func(w dns.ResponseWriter, m *dns.Msg) {
		other := must(net.Dial("udp", w.RemoteAddr().String()))
		defer other.Close()
		_, _ = other.Write(must(replyTo(m, "@ 60 A 203.0.113.66").Pack()))
	},
}

func TestImpostorsAreIgnored(t *testing.T) {
	r := newRig(t, allowA, newServer(t, func(w dns.ResponseWriter, m *dns.Msg) {
		for _, impostor := range impostors {
			impostor(w, m)
		}
		says(address)(w, m)
	}))
	r.want("a.test", dns.TypeA, resolved)
}

func TestFailover(t *testing.T) {
	for name, handle := range map[string]dns.HandlerFunc{
		"closed":   silent,
		"silent":   silent,
		"lying":    impostors["wrong ID"],
		"SERVFAIL": fails(dns.RcodeServerFailure),
		"REFUSED":  fails(dns.RcodeRefused),
		"cut short": func(w dns.ResponseWriter, m *dns.Msg) {
			wire := must(replyTo(m, address).Pack())
			_, _ = w.Write(wire[:len(wire)-1])
		},
		"lying over TCP": func(w dns.ResponseWriter, m *dns.Msg) {
			lies(func(m *dns.Msg) {
				if m.Truncated = w.LocalAddr().Network() == "udp"; !m.Truncated {
					m.Id++
				}
			})(w, m)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bad := newServer(t, handle)
			if name == "closed" {
				bad.close()
			}
			r := newRig(t, allowA, bad, newServerAt(t, "::1", says(address)))
			r.want("a.test", dns.TypeA, resolved)
			r.want("next.a.test", dns.TypeA, resolved)
			for _, m := range bad.asked() {
				if m.Question[0].Name != "a.test." {
					t.Errorf("the bad server was asked again: %v", m.Question)
				}
			}
		})
	}
}

func TestSlowServerIsStillHeard(t *testing.T) {
	t.Parallel()
	var first atomic.Bool
	handle, release := held(says(address))
	defer release()
	slow := newServer(t, func(w dns.ResponseWriter, m *dns.Msg) {
		if !first.Swap(true) {
			handle(w, m)
		}
	})
	dead := newServer(t, func(dns.ResponseWriter, *dns.Msg) { release() })
	newRig(t, allowA, slow, dead).want("a.test", dns.TypeA, resolved)
}

func TestLostQueryIsRepeated(t *testing.T) {
	t.Parallel()
	var lost atomic.Bool
	newRig(t, allowA, newServer(t, func(w dns.ResponseWriter, m *dns.Msg) {
		if lost.Swap(true) {
			says(address)(w, m)
		}
	})).want("a.test", dns.TypeA, resolved)
}

func TestDeadUpstreamDelaysNothingElse(t *testing.T) {
	t.Parallel()
	r := newRig(t, allowA, newServer(t, func(w dns.ResponseWriter, m *dns.Msg) {
		if m.Question[0].Name == "a.test." {
			says(address)(w, m)
		}
	}))
	r.want("a.test", dns.TypeA, resolved)
	conns := []*dns.Conn{r.dial("udp"), r.dial("tcp")}
	for _, conn := range conns {
		for _, name := range []string{"dead.a.test", "b.test", "a.test"} {
			r.check(conn.WriteMsg(query(name, dns.TypeA)))
		}
	}
	for _, conn := range conns {
		got := []string{summary(r.read(conn)), summary(r.read(conn)), summary(r.read(conn))}
		if slices.Sort(got[:2]); !slices.Equal(got, []string{resolved, "NXDOMAIN", "SERVFAIL"}) {
			t.Errorf("got %q, want SERVFAIL last", got)
		}
	}
	if l := r.last(); !l.Allowed || !l.Failed || l.Reason != policy.NoUpstream {
		t.Errorf("recorded %+v", l)
	}
}

func TestNoUpstream(t *testing.T) {
	newRig(t, allowA).want("a.test", dns.TypeA, "SERVFAIL")
}

func TestIDsAndPortsAreRandom(t *testing.T) {
	const lookups = 200
	up := newServer(t, says("@ 0 A 198.51.100.1"))
	r := newRig(t, allowA, up)
	for range lookups {
		m := query("a.test", dns.TypeA)
		m.Id = 7
		r.exchange("udp", m)
	}
	// Counting distinct steps rules out counters as well as constants.
	idSteps, portSteps, queries := map[uint16]bool{}, map[uint16]bool{}, up.asked()
	for i := 1; i < lookups; i++ {
		idSteps[queries[i].Id-queries[i-1].Id] = true
		portSteps[up.ports[i]-up.ports[i-1]] = true
	}
	if len(idSteps) < lookups*9/10 || len(portSteps) < lookups*9/10 {
		t.Errorf("%d lookups had %d distinct steps between IDs and %d between ports", lookups, len(idSteps), len(portSteps))
	}
}

func TestEqualQuestionsShareOneQuery(t *testing.T) {
	const clients = 50
	handle, release := held(says("@ 0 A 198.51.100.1"))
	defer release()
	up := newServer(t, handle)
	r := newRig(t, allowA, up)
	conn := r.dial("udp")
	for range clients {
		r.check(conn.WriteMsg(query("a.test", dns.TypeA)))
	}
	eventually(t, "a repeat of the query", func() bool { return len(up.asked()) > 1 })
	release()
	for range clients {
		if got := summary(r.read(conn)); got != resolved {
			t.Fatal(got)
		}
	}
	if asked, recorded := len(up.asked()), len(r.recorded()); asked > 3 || recorded != clients {
		t.Errorf("%d clients made %d upstream queries and %d records", clients, asked, recorded)
	}
}

func TestEverySocketIsPrepared(t *testing.T) {
	up := newServer(t, says(manyAddresses(100)...))
	var calls int
	var refusal error
	r := New(Config{Control: func(uintptr) error { calls++; return refusal }})
	defer r.Close()
	r.SetUpstreams([]netip.AddrPort{up.addr})
	lookup := func() error {
		_, err := r.upstream.Load().Resolve(t.Context(), "a.test", dns.TypeA)
		return err
	}

	refusal = errors.New("can't mark")
	if err := lookup(); !errors.Is(err, refusal) {
		t.Errorf("got %v, want %v", err, refusal)
	}
	up.wantAsked(t, 0)

	calls, refusal = 0, nil
	if err := lookup(); err != nil || calls != 2 {
		t.Errorf("got %v after %d calls, want one for UDP and one for TCP", err, calls)
	}
}

// anyPacketConn hides that a socket is a *net.UDPConn.
type anyPacketConn struct{ net.PacketConn }

func TestIPv4GuestAndFixedHosts(t *testing.T) {
	up := newServer(t, func(w dns.ResponseWriter, m *dns.Msg) {
		reply := replyTo(m)
		switch q := m.Question[0]; {
		case q.Name == "missing.a.test.":
			reply.Rcode = dns.RcodeNameError
		case q.Name == "broken.a.test.":
			reply.Rcode = dns.RcodeServerFailure
		case q.Qtype == dns.TypeA:
			reply = replyTo(m, address, address)
		case q.Name == "a.test.":
			reply = replyTo(m, "@ AAAA 2001:db8::1")
		}
		reply.RecursionAvailable = true
		_ = w.WriteMsg(reply)
	})
	for ipv4Only, wantAAAA := range map[bool]string{false: "NOERROR 2001:db8::1", true: "NOERROR"} {
		w := &world{admitted: map[string]bool{}}
		hosts := map[policy.Name]netip.Addr{"fixed.a.test": netip.MustParseAddr("198.51.100.9"), "b.test": netip.MustParseAddr("198.51.100.9")}
		r := &rig{Resolver: New(Config{Admitter: w, Recorder: w, IPv4Only: ipv4Only, Hosts: hosts}), world: w, t: t}
		r.SetPolicy(compile(allowA))
		r.use(up)
		t.Cleanup(r.Close)
		conn := must(net.ListenPacket("udp", "127.0.0.1:0"))
		r.addr = conn.LocalAddr().String()
		var serving sync.WaitGroup
		serving.Go(func() { _ = r.ServePacket(t.Context(), anyPacketConn{conn}) })
		t.Cleanup(serving.Wait)

		r.want("a.test", dns.TypeA, resolved)
		r.want("a.test", dns.TypeAAAA, wantAAAA)
		r.want("a.test", dns.TypeMX, "NOERROR")
		r.want("v4.a.test", dns.TypeAAAA, "NOERROR")
		r.want("missing.a.test", dns.TypeA, "NXDOMAIN")
		r.want("broken.a.test", dns.TypeA, "SERVFAIL")
		r.want("fixed.a.test", dns.TypeA, "NOERROR 198.51.100.9")
		r.want("fixed.a.test", dns.TypeAAAA, "NOERROR")
		r.want("b.test", dns.TypeA, "NXDOMAIN")
		r.want("b.test", dns.TypeAAAA, "NXDOMAIN")
		if got := r.open(); !strings.Contains(got, "a.test 198.51.100.1") || !strings.Contains(got, "fixed.a.test 198.51.100.9") {
			t.Errorf("admitted %q", got)
		}
	}
	for _, m := range up.asked() {
		if name := m.Question[0].Name; !strings.HasSuffix(name, "a.test.") || strings.HasPrefix(name, "fixed.") {
			t.Errorf("%s went upstream", name)
		}
	}
}

func TestFloodOfOneDomainLeavesRoom(t *testing.T) {
	up := newServer(t, says(address))
	r := newRig(t, allowA+"allow b.test\n", up)
	r.want("cached.a.test", dns.TypeA, resolved)
	maxWaiting := int(r.fetching.max)
	r.with(func() { clear(r.admitted) })
	var waiting []*pending
	flood := func(domain func(i int) string) {
		for i := range 2 * maxWaiting {
			req := request{question: question{nameOf(fmt.Sprint("n", i, ".", domain(i), ".")), dns.TypeA}}
			if _, l := r.begin(&req, time.Time{}); l != nil {
				waiting = append(waiting, l)
			}
		}
	}

	flood(func(int) string { return "a.test" })
	if len(waiting) != maxWaiting/2 {
		t.Errorf("%d lookups of one domain are waiting, want %d", len(waiting), maxWaiting/2)
	}
	r.want("new.a.test", dns.TypeA, "SERVFAIL")
	if l := r.last(); !l.Failed || l.Reason != policy.TooManyLookups {
		t.Errorf("recorded %+v", l)
	}

	r.SetPolicy(compile("open\n"))
	flood(func(i int) string { return fmt.Sprint("d", i, ".test") })
	if len(waiting) != maxWaiting {
		t.Errorf("%d lookups are waiting, want %d", len(waiting), maxWaiting)
	}
	r.want("cached.a.test", dns.TypeA, resolved)

	for _, l := range waiting {
		l.slot.release()
	}
	r.want("new.a.test", dns.TypeA, resolved)
}

func TestTCPExchangesAreBounded(t *testing.T) {
	const lookups = maxTCPExchanges + 10
	var overUDP, overTCP atomic.Int32
	handle, release := held(says(address))
	defer release()
	r := newRig(t, allowA, newServer(t, func(w dns.ResponseWriter, m *dns.Msg) {
		if w.LocalAddr().Network() == "tcp" {
			overTCP.Add(1)
			handle(w, m)
			return
		}
		lies(func(m *dns.Msg) { m.Truncated = true })(w, m)
		overUDP.Add(1)
	}))
	conn := r.dial("udp")
	for i := range lookups {
		r.check(conn.WriteMsg(query(fmt.Sprint("n", i, ".a.test"), dns.TypeA)))
	}
	eventually(t, "the queries", func() bool { return overUDP.Load() >= lookups && overTCP.Load() >= maxTCPExchanges })
	if n := overTCP.Load(); n != maxTCPExchanges {
		t.Errorf("%d queries over TCP at once, want %d", n, maxTCPExchanges)
	}
	release()
	for range lookups {
		if got := summary(r.read(conn)); got != resolved {
			t.Fatal(got)
		}
	}
}
