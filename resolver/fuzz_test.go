package resolver

import (
	"bytes"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// cachedAnswers are what the fuzzed resolver knows.
var cachedAnswers = map[question][]string{
	{"a.test", dns.TypeA}:         {address, "@ A 10.0.0.1"},
	{"a.test", dns.TypeAAAA}:      {"@ AAAA 2001:db8::1", "@ AAAA ::ffff:198.51.100.1"},
	{"a.test", dns.TypeMX}:        {"@ MX 1 mx.a.test."},
	{"a.test", dns.TypeTXT}:       {"@ TXT x", "@ TXT" + strings.Repeat(" "+strings.Repeat("y", 200), 3)},
	{"private.a.test", dns.TypeA}: {"@ A 10.0.0.1"},
	{"many.a.test", dns.TypeA}:    manyAddresses(100),
}

func unpack(packet []byte) *dns.Msg {
	m := new(dns.Msg)
	if m.Unpack(packet) != nil {
		return nil
	}
	return m
}

// FuzzQuery checks that any packet gets a reply that miekg/dns would write too,
// and that both readers give the same record and the same bytes for those that both take.
func FuzzQuery(f *testing.F) {
	long := strings.Repeat(strings.Repeat("x", 61)+".", 4)
	questions := []question{{"b.test", dns.TypeA}, {"new.a.test", dns.TypeA}, {"localhost", dns.TypeAAAA}, {"a.test", dns.TypeHTTPS},
		{`x\046a.test`, dns.TypeA}, {"1.0.0.127.in-addr.arpa", dns.TypePTR}, {nameOf(long + "abcde."), dns.TypeA}, {"", dns.TypeNS}}
	w := &world{admitted: map[string]bool{}}
	r := New(Config{Admitter: w, Recorder: w, Now: w.now})
	w.SetPolicy(compile(allowA))
	for q, records := range cachedAnswers {
		resp := must(readResponse(q, unpack(must(replyTo(query(string(q.name), q.qtype), records...).Pack()))))
		r.upstream.Load().cache.put(q, resp.Answer, w.now())
		questions = append(questions, q)
	}
	for _, q := range questions {
		name := strings.ToUpper(string(q.name))
		f.Add(must(query(name, q.qtype).Pack()), false)
		f.Add(must(query(name, q.qtype).SetEdns0(700, true).Pack()), false)
		f.Add(must(query(name, q.qtype).SetEdns0(0, false).Pack()), true)
	}

	f.Fuzz(func(t *testing.T, packet []byte, tcp bool) {
		serve := func(req request) ([]byte, []Lookup) {
			w.lookups = nil
			a, waiting := r.begin(&req, w.now())
			if waiting != nil {
				a = r.finish(t.Context(), waiting)
			}
			return req.appendReply(nil, a), w.lookups
		}
		chosen, general := request{tcp: tcp}, request{tcp: tcp}
		if !chosen.read(packet) {
			return
		}
		general.readGeneral(packet)
		got, gotRecord := serve(chosen)
		want, wantRecord := serve(general)
		if !bytes.Equal(got, want) || !reflect.DeepEqual(gotRecord, wantRecord) {
			t.Fatalf("plain:   %x %+v\ngeneral: %x %+v", got, gotRecord, want, wantRecord)
		}
		var reply dns.Msg
		if err := reply.Unpack(got); err != nil || !reply.Response || reply.Id != be.Uint16(packet) || len(got) > chosen.maxReply() {
			t.Fatalf("reply %x: %v", got, err)
		}
		if reply.Compress = true; !bytes.Equal(must(reply.Pack()), got) {
			t.Fatalf("reply %x is not what miekg/dns writes for %v", got, &reply)
		}
		if chosen.invalid != 0 {
			return
		}
		// An upstream query is a plain one for the very name that was judged.
		var sent request
		if !sent.read(must((&exchange{question: chosen.question}).newQuery(nil, maxUDPSize))) || sent.question != chosen.question {
			t.Fatalf("%+v went upstream as %+v", chosen.question, sent.question)
		}
		if len(gotRecord) != 1 || !chosen.name.Under("a.test") && !chosen.name.Under("localhost") && !chosen.name.Under("arpa") && len(reply.Answer) > 0 {
			t.Fatalf("%q got %v, recorded as %+v", chosen.name, &reply, gotRecord)
		}
	})
}

// FuzzResponse checks that only records of the type asked for come of a response.
func FuzzResponse(f *testing.F) {
	for _, records := range [][]string{
		{}, {address}, {address, address, "@ 4000000000 A 10.0.0.1"}, {"@ 5 AAAA 2001:db8::1", "@ 3 AAAA ::ffff:10.0.0.1"},
		{"@ CNAME b.test.", "b.test. A 198.51.100.1"}, {"@ MX 1 a.test.", "@ TXT x"},
	} {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeMX} {
			m := replyTo(query("a.test", qtype), records...)
			f.Add(must(m.Pack()), qtype)
			m.SetEdns0(512, false).Compress = true
			f.Add(must(m.Pack()), qtype)
		}
	}
	f.Fuzz(func(t *testing.T, packet []byte, qtype uint16) {
		m := unpack(packet)
		if m == nil {
			return
		}
		got, err := readResponse(question{"a.test", qtype}, m)
		wrongFamily := func(a netip.Addr) bool { return a.BitLen() != 8*addrSize(qtype) }
		if err == nil && (got.TTL > maxCacheTTL || got.len() > len(m.Answer) || slices.ContainsFunc(got.Addrs, wrongFamily) || len(got.Data) > 0 && addrSize(qtype) != 0) {
			t.Fatalf("got %+v from %v", got, m)
		}
	})
}

// The fuzz tests would also pass if nothing took the fast path.
func TestCommonMessagesArePlain(t *testing.T) {
	for _, m := range []*dns.Msg{query("A.test", dns.TypeA), query("a.test", dns.TypeAAAA).SetEdns0(1200, true)} {
		if !new(request).readPlain(must(m.Pack())) {
			t.Errorf("not plain: %v", m)
		}
	}
}

func TestPlainReplyOverwritesItsQuery(t *testing.T) {
	packet := append(make([]byte, 0, maxUDPSize), must(query("localhost", dns.TypeA).SetEdns0(1200, true).Pack())...)
	var req request
	req.read(packet)
	a, _ := New(Config{Admitter: indifferent{compile("offline")}, Recorder: new(world)}).begin(&req, time.Now())
	if want, got := req.appendReply(nil, a), req.appendReply(packet[:0], a); !bytes.Equal(got, want) || &got[0] != &packet[0] {
		t.Errorf("got %x, want %x in place", got, want)
	}
}
