package resolver

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// TestRFC8906 sends the probes of section 8. Where they expect an authority's
// AA flag, a resolver gives RA.
func TestRFC8906(t *testing.T) {
	edns := func(version uint8, flags uint32, options ...dns.EDNS0) func(*dns.Msg) {
		return func(m *dns.Msg) {
			opt := m.SetEdns0(512, false).IsEdns0()
			opt.Hdr.Ttl, opt.Option = uint32(version)<<16|flags, options
		}
	}
	unknown := &dns.EDNS0_LOCAL{Code: 100}
	defined := []dns.EDNS0{
		&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}, &dns.EDNS0_NSID{Code: dns.EDNS0NSID},
		&dns.EDNS0_EXPIRE{Code: dns.EDNS0EXPIRE, Empty: true}, &dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, Address: net.IPv4zero},
	}
	probes := []struct {
		section string
		edit    func(*dns.Msg)
		rcode   int // if not that of the name
	}{
		{"8.1.1 zone", func(*dns.Msg) {}, 0},
		{"8.1.2 unknown type", func(m *dns.Msg) { m.Question[0].Qtype = 1000 }, 0},
		{"8.1.3.1 CD", func(m *dns.Msg) { m.CheckingDisabled = true }, 0},
		{"8.1.3.2 AD", func(m *dns.Msg) { m.AuthenticatedData = true }, 0},
		{"8.1.3.3 reserved bit", func(m *dns.Msg) { m.Zero = true }, 0},
		{"8.1.3.4 RD", func(m *dns.Msg) { m.RecursionDesired = true }, 0},
		{"8.1.4 unknown opcode", func(m *dns.Msg) { m.Opcode, m.Question = 15, nil }, dns.RcodeNotImplemented},
		{"8.1.5 TCP", func(*dns.Msg) {}, 0},
		{"8.2.1 EDNS", edns(0, 0), 0},
		{"8.2.2 unknown version", edns(1, 0), dns.RcodeBadVers},
		{"8.2.3 unknown option", edns(0, 0, unknown), 0},
		{"8.2.4 unknown flag", edns(0, 0x40), 0},
		{"8.2.5 unknown version and flag", edns(1, 0x40), dns.RcodeBadVers},
		{"8.2.6 unknown version and option", edns(1, 0, unknown), dns.RcodeBadVers},
		{"8.2.7 truncation", func(m *dns.Msg) { m.SetEdns0(512, true).Question[0].Qtype = dns.TypeDNSKEY }, 0},
		{"8.2.8 DO", edns(0, ednsDNSSECOK), 0},
		{"8.2.9 unknown version and DO", edns(1, ednsDNSSECOK), dns.RcodeBadVers},
		{"8.2.10 defined options", edns(0, 0, defined...), 0},
	}
	r := newRig(t, allowA, newServer(t, says("@ SOA ns.a.test. x.a.test. 1 1 1 1 60", "@ DNSKEY 256 3 8 "+strings.Repeat("AAAA", 200))))
	for name, rcode := range map[string]int{"a.test": dns.RcodeSuccess, "b.test": dns.RcodeNameError} {
		for _, probe := range probes {
			m := query(name, dns.TypeSOA)
			m.RecursionDesired = false
			probe.edit(m)
			network := "udp"
			if strings.HasSuffix(probe.section, "TCP") {
				network = "tcp"
			}
			reply := r.exchange(network, m)

			want := dns.MsgHdr{
				Id: m.Id, Response: true, Opcode: m.Opcode, RecursionAvailable: true, Rcode: rcode,
				RecursionDesired: m.RecursionDesired, CheckingDisabled: m.CheckingDisabled,
			}
			if probe.rcode != 0 {
				want.Rcode = probe.rcode
			}
			answers, options := 0, 0
			if want.Rcode == dns.RcodeNameError {
				options = 1 // the extended error
			}
			if want.Rcode == dns.RcodeSuccess {
				want.Truncated = m.Question[0].Qtype == dns.TypeDNSKEY
				if m.Question[0].Qtype == dns.TypeSOA {
					answers = 1
				}
			}
			if reply.MsgHdr != want || len(reply.Question) != len(m.Question) || len(reply.Answer) != answers || len(reply.Extra) != len(m.Extra) {
				t.Errorf("%s for %s: got %v\nwant %v", probe.section, name, reply, &want)
			} else if opt := reply.IsEdns0(); opt != nil && (opt.Version() != 0 || opt.Z() != 0 || len(opt.Option) != options || opt.Do() != m.IsEdns0().Do()) {
				t.Errorf("%s for %s: got %v", probe.section, name, opt)
			}
		}
	}
}

func TestUnusableQueries(t *testing.T) {
	up := newServer(t, says(address))
	r := newRig(t, allowA, up)
	edited := func(edit func(*dns.Msg)) []byte {
		m := query("a.test", dns.TypeA)
		edit(m)
		return must(m.Pack())
	}
	plain := edited(func(*dns.Msg) {})
	for name, tc := range map[string]struct {
		packet []byte
		want   string
	}{
		"header only":   {plain[:headerSize], "FORMERR"},
		"half a name":   {plain[:headerSize+3], "FORMERR"},
		"no class":      {plain[:len(plain)-2], "FORMERR"},
		"two questions": {edited(func(m *dns.Msg) { m.Question = append(m.Question, m.Question[0]) }), "FORMERR"},
		"two OPTs":      {edited(func(m *dns.Msg) { m.SetEdns0(512, false).SetEdns0(512, false) }), "FORMERR"},
		"too long": {edited(func(m *dns.Msg) {
			m.SetEdns0(512, false).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_PADDING{Padding: make([]byte, 5000)}}
		}), "FORMERR"},
		"NOTIFY": {edited(func(m *dns.Msg) { m.Opcode = dns.OpcodeNotify }), "NOTIMP"},
		"CHAOS":  {edited(func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS }), "REFUSED"},
	} {
		for _, network := range []string{"udp", "tcp"} {
			conn := r.dial(network)
			must(conn.Write(tc.packet))
			got := summary(r.read(conn))
			r.check(conn.WriteMsg(query("b.test", dns.TypeA)))
			if next := summary(r.read(conn)); got != tc.want || next != "NXDOMAIN" {
				t.Errorf("%s over %s: got %s then %s, want %s then NXDOMAIN", name, network, got, next, tc.want)
			}
		}
	}

	conn := r.dial("udp")
	for _, unanswered := range [][]byte{{}, plain[:headerSize-1], edited(func(m *dns.Msg) { m.Response = true })} {
		must(conn.Write(unanswered))
	}
	r.check(conn.WriteMsg(query("b.test", dns.TypeA)))
	if got := summary(r.read(conn)); got != "NXDOMAIN" {
		t.Errorf("a packet that is no query got %s", got)
	}
	up.wantAsked(t, 0)
}

func TestLargeAnswer(t *testing.T) {
	r := newRig(t, allowA, newServer(t, says(manyAddresses(100)...)))
	for _, tc := range []struct {
		network  string
		edns     uint16
		min, max int
	}{{"udp", 0, 25, 30}, {"udp", 100, 25, 30}, {"udp", 4096, 70, 75}, {"tcp", 0, 100, 100}, {"tcp", 512, 100, 100}} {
		m := query("a.test", dns.TypeA)
		if tc.edns != 0 {
			m.SetEdns0(tc.edns, false)
		}
		reply := r.exchange(tc.network, m)
		if n := len(reply.Answer); n < tc.min || n > tc.max || reply.Truncated != (n < 100) {
			t.Errorf("%+v: %d addresses, truncated %v", tc, n, reply.Truncated)
		}
		if n := len(r.last().Addrs); n != 100 {
			t.Errorf("%+v: %d addresses admitted", tc, n)
		}
	}
}

func TestBurstFromManyClients(t *testing.T) {
	r := newRig(t, allowA, newServer(t, says(address)))
	r.addr, _ = r.listen("::1")
	names := []string{"b.test", "a.test", "new%d.a.test"}
	want := []string{"NXDOMAIN", resolved, resolved}
	var conns []*dns.Conn
	for i := range 3 * batchSize {
		m := query(strings.ReplaceAll(names[i%3], "%d", fmt.Sprint(i)), dns.TypeA)
		m.Id = uint16(i)
		conns = append(conns, r.dial("udp"))
		r.check(conns[i].WriteMsg(m))
	}
	for i, conn := range conns {
		if reply := r.read(conn); int(reply.Id) != i || summary(reply) != want[i%3] {
			t.Errorf("client %d got %v", i, reply)
		}
	}
	if lookups := r.recorded(); len(lookups) != len(conns) || lookups[0].Client != netip.IPv6Loopback() {
		t.Errorf("recorded %d lookups, the first %+v", len(lookups), lookups[0])
	}
}

func TestPipelinedQueriesOutliveHalfClose(t *testing.T) {
	const queries = 300
	r := newRig(t, allowA, newServer(t, says(address, "@ AAAA 2001:db8::1")))
	conn := r.dial("tcp")
	for i := range queries {
		m := query(fmt.Sprint("n", i/2, ".a.test"), []uint16{dns.TypeA, dns.TypeAAAA}[i%2])
		m.Id = uint16(i)
		r.check(conn.WriteMsg(m))
	}
	r.check(conn.Conn.(*net.TCPConn).CloseWrite())
	answered := map[uint16]bool{}
	for range queries {
		reply := r.read(conn)
		answered[reply.Id] = true
		if got, want := summary(reply), []string{resolved, "NOERROR 2001:db8::1"}[reply.Id%2]; got != want {
			t.Errorf("query %d: got %q, want %q", reply.Id, got, want)
		}
	}
	if _, err := conn.ReadMsg(); len(answered) != queries || !errors.Is(err, io.EOF) {
		t.Errorf("%d queries were answered, then %v", len(answered), err)
	}
}

func TestIdleConnectionsMakeWay(t *testing.T) {
	r := newRig(t, allowA, newServer(t, says(address)))
	entered, proceed := make(chan bool, 1), make(chan bool)
	r.with(func() { r.onAdmit = func() (bool, error) { entered <- true; <-proceed; return true, nil } })
	busy := r.dial("tcp")
	r.check(busy.WriteMsg(query("a.test", dns.TypeA)))
	<-entered

	var idle []*dns.Conn
	for range 2 * maxConns {
		idle = append(idle, r.dial("tcp"))
	}
	if got := summary(r.exchange("tcp", query("b.test", dns.TypeA))); got != "NXDOMAIN" {
		t.Errorf("a new client got %s", got)
	}
	r.conns.mu.Lock()
	if n := r.conns.conns.Len(); n > maxConns {
		t.Errorf("%d connections are open, want at most %d", n, maxConns)
	}
	r.conns.mu.Unlock()
	close(proceed)
	if got := summary(r.read(busy)); got != resolved {
		t.Errorf("the client that was owed a reply got %s", got)
	}
	if _, err := idle[0].ReadMsg(); !errors.Is(err, io.EOF) {
		t.Errorf("the longest idle connection got %v, want EOF", err)
	}
}

func TestStopEndsWaitingLookups(t *testing.T) {
	up := newServer(t, silent)
	r := newRig(t, allowA, up)
	for _, network := range []string{"udp", "tcp"} {
		r.check(r.dial(network).WriteMsg(query(network+".a.test", dns.TypeA)))
	}
	eventually(t, "both lookups", func() bool { return r.fetching.total.Load() == 2 })
	r.stop()
	if waiting, recorded := r.fetching.total.Load(), len(r.recorded()); waiting != 0 || recorded != 2 {
		t.Errorf("%d lookups still wait and %d were recorded, want 0 and 2", waiting, recorded)
	}
	must(net.ListenPacket("udp", r.addr)).Close()
}
