//go:build linux

package lab

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/miekg/dns"
)

// A Kind is a real DNS server whose habits an [Upstream] copies.
type Kind string

const (
	// Recursive is an ordinary resolver, which keeps TTLs and CNAME chains.
	Recursive Kind = "recursive"
	// QEMU is Lima's on that driver: TTL 5, aliases flattened, one query for
	// each TCP connection. A guest reaches it through a nat rule.
	QEMU Kind = "qemu"
	// VZ is Lima's on macOS, from its source: TTL 0, aliases flattened, and
	// TCP answers cut to the query's EDNS size.
	VZ Kind = "vz"
)

// Kinds lists every kind of upstream.
var Kinds = []Kind{Recursive, QEMU, VZ}

// A Fault is a way for an [Upstream] to misbehave.
type Fault string

// The three Wrong faults answer with [Forged].
const (
	Healthy       Fault = ""
	Silent        Fault = "silent"  // takes queries and never answers
	Failing       Fault = "failing" // SERVFAIL
	Offline       Fault = "offline" // as its kind when the computer has no network
	Garbage       Fault = "garbage" // bytes that are not DNS
	WrongID       Fault = "wrong ID"
	WrongQuestion Fault = "wrong question"
	WrongSource   Fault = "wrong source" // UDP answers come from another port; TCP is silent
)

// Forged is the address in a lying upstream's answers.
var Forged = netip.MustParseAddr("203.0.113.66")

// A Query is a message that reached an [Upstream].
type Query struct {
	Name string // as sent, with its final dot
	Type uint16
	TCP  bool
	From netip.AddrPort
	Msg  *dns.Msg
}

// An Upstream is a DNS server for the internet's zone, on UDP and TCP.
type Upstream struct {
	Addr netip.AddrPort // where clients send their queries

	internet *Internet
	kind     Kind
	listen   netip.AddrPort
	stray    *net.UDPConn // the wrong source
	stop     func()

	mu      sync.Mutex
	fault   Fault
	edit    func(query, reply *dns.Msg)
	quiet   bool
	count   int
	queries []Query
}

// Upstream starts a DNS server at an address of the internet.
func (in *Internet) Upstream(kind Kind, at netip.AddrPort) *Upstream {
	in.t.Helper()
	u := &Upstream{Addr: at, internet: in, kind: kind, listen: at, stray: in.ListenUDP(netip.AddrPortFrom(at.Addr(), 0))}
	u.Start()
	return u
}

// Start opens the server's ports again after Stop.
func (u *Upstream) Start() {
	u.internet.t.Helper()
	udp, tcp := u.internet.ListenUDP(u.listen), u.internet.TCP(u.listen, u.serveTCP)
	check(u.internet.t, udp.SetReadBuffer(4<<20))
	go u.serveUDP(udp)
	u.stop = func() {
		udp.Close()
		tcp.Close()
	}
}

// Stop closes the server's ports, so that queries are refused.
func (u *Upstream) Stop() { u.stop() }

// SetFault changes how later queries are answered.
func (u *Upstream) SetFault(f Fault) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.fault = f
}

// Edit has f see, and perhaps change, each reply before it is sent. It may
// block to delay that one reply. Nil removes it.
func (u *Upstream) Edit(f func(query, reply *dns.Msg)) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.edit = f
}

// SetRecording turns the keeping of queries off, for floods and benchmarks, or on again.
func (u *Upstream) SetRecording(on bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.quiet = !on
}

// Count returns how many queries have arrived, recorded or not.
func (u *Upstream) Count() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.count
}

// Queries returns the recorded queries, oldest first.
func (u *Upstream) Queries() []Query {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.queries)
}

// Asked returns how many recorded queries were for domain or a name under it.
func (u *Upstream) Asked(domain string) (n int) {
	for _, q := range u.Queries() {
		if dns.IsSubDomain(dns.Fqdn(domain), q.Name) {
			n++
		}
	}
	return n
}

func (u *Upstream) serveUDP(conn *net.UDPConn) {
	buf := make([]byte, dns.MaxMsgSize)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}
		x := u.receive(buf[:n], from, false)
		send := func() {
			source := conn
			if x.fault == WrongSource {
				source = u.stray
			}
			if reply := u.reply(x); reply != nil {
				_, _ = source.WriteToUDPAddrPort(reply, from)
			}
		}
		if x.edit != nil {
			go send()
		} else {
			send()
		}
	}
}

func (u *Upstream) serveTCP(c net.Conn) {
	conn := &dns.Conn{Conn: c}
	for {
		wire, err := conn.ReadMsgHeader(nil)
		if err != nil {
			return
		}
		x := u.receive(wire, c.RemoteAddr().(*net.TCPAddr).AddrPort(), true)
		reply := u.reply(x)
		if reply == nil || x.fault == WrongSource {
			_, _ = io.Copy(io.Discard, c)
			return
		}
		if _, err := conn.Write(reply); err != nil || u.kind == QEMU {
			return
		}
	}
}

// An exchange is a query with the server's settings at its arrival.
type exchange struct {
	Query
	fault Fault
	edit  func(query, reply *dns.Msg)
}

// receive records a message. One that is no query is recorded without a name.
func (u *Upstream) receive(wire []byte, from netip.AddrPort, tcp bool) exchange {
	q := Query{TCP: tcp, From: from, Msg: new(dns.Msg)}
	if q.Msg.Unpack(wire) == nil && len(q.Msg.Question) > 0 {
		q.Name, q.Type = q.Msg.Question[0].Name, q.Msg.Question[0].Qtype
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count++
	if !u.quiet {
		u.queries = append(u.queries, q)
	}
	return exchange{q, u.fault, u.edit}
}

// reply returns the bytes to send, or nil for none.
func (u *Upstream) reply(x exchange) []byte {
	if x.Name == "" || x.fault == Silent {
		return nil
	}
	if x.fault == Garbage {
		return append([]byte{byte(x.Msg.Id >> 8), byte(x.Msg.Id)}, "\x81\x80 these bytes are no DNS message"...)
	}
	m := u.answer(x.Query)
	u.spoil(m, x.fault)
	if x.edit != nil {
		x.edit(x.Msg, m)
	}
	size := dns.MinMsgSize
	if opt := x.Msg.IsEdns0(); opt != nil {
		size = int(opt.UDPSize())
		m.SetEdns0(dns.DefaultMsgSize, false)
	}
	if !x.TCP || u.kind == VZ {
		m.Truncate(size)
	}
	wire, err := m.Pack()
	if err != nil {
		u.internet.t.Errorf("lab: packing the answer for %s: %v", x.Name, err)
	}
	return wire
}

func (u *Upstream) answer(q Query) *dns.Msg {
	m := new(dns.Msg).SetReply(q.Msg)
	m.RecursionAvailable = true
	var exists bool
	if m.Answer, exists = u.internet.Zone.resolve(q.Name, q.Type); !exists {
		m.Rcode = dns.RcodeNameError
	}
	switch {
	case u.kind == QEMU:
		m.Answer = flatten(m.Answer, q, 5)
	case u.kind == VZ:
		m.Answer = flatten(m.Answer, q, 0)
	case len(m.Answer) == 0:
		header := dns.RR_Header{Name: ".", Rrtype: dns.TypeSOA, Class: dns.ClassINET, Ttl: zoneTTL}
		m.Ns = []dns.RR{&dns.SOA{Hdr: header, Ns: "ns.test.", Mbox: "lab.test.", Minttl: zoneTTL}}
	}
	return m
}

func flatten(answer []dns.RR, q Query, ttl uint32) []dns.RR {
	answer = slices.DeleteFunc(answer, func(rr dns.RR) bool { return rr.Header().Rrtype != q.Type })
	for _, rr := range answer {
		rr.Header().Name, rr.Header().Ttl = q.Name, ttl
	}
	return answer
}

func (u *Upstream) spoil(m *dns.Msg, fault Fault) {
	if fault == Healthy {
		return
	}
	m.Rcode, m.Ns = dns.RcodeSuccess, nil
	m.Answer = addressRecords(m.Question[0].Name, []netip.Addr{Forged})
	switch fault {
	case WrongID:
		m.Id++
	case WrongQuestion:
		m.Question[0].Name = "another.test."
	case Failing:
		m.Answer, m.Rcode = nil, dns.RcodeServerFailure
	case Offline:
		m.Answer = nil
		m.Rcode = map[Kind]int{Recursive: dns.RcodeServerFailure, QEMU: dns.RcodeSuccess, VZ: dns.RcodeNameError}[u.kind]
	}
}
