package resolver

import (
	"bytes"
	"net/netip"
	"reflect"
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

// FuzzQuery checks that any packet gets a well-formed reply, and that both
// codecs give the same record and the same bytes for those that both take.
func FuzzQuery(f *testing.F) {
	long := strings.Repeat(strings.Repeat("x", 61)+".", 4)
	questions := []question{{"b.test", dns.TypeA}, {"new.a.test", dns.TypeA}, {"localhost", dns.TypeAAAA}, {"a.test", dns.TypeHTTPS},
		{`x\046a.test`, dns.TypeA}, {"1.0.0.127.in-addr.arpa", dns.TypePTR}, {nameOf(long + "abcde."), dns.TypeA}, {"", dns.TypeNS}}
	w := &world{admitted: map[string]bool{}}
	r := New(Config{Admitter: w, Recorder: w, Now: w.now})
	r.SetPolicy(compile(allowA))
	for q, records := range cachedAnswers {
		resp := must(readGeneralResponse(q, must(replyTo(query(string(q.name), q.qtype), records...).Pack())))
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
		if chosen.invalid != 0 {
			return
		}
		// An upstream query is a plain one for the very name that was judged.
		var sent request
		if !sent.read(must(appendQuery(nil, 1, chosen.question, maxUDPSize))) || sent.question != chosen.question {
			t.Fatalf("%+v went upstream as %+v", chosen.question, sent.question)
		}
		if len(gotRecord) != 1 || !chosen.name.Under("a.test") && !chosen.name.Under("localhost") && !chosen.name.Under("arpa") && len(reply.Answer) > 0 {
			t.Fatalf("%q got %v, recorded as %+v", chosen.name, &reply, gotRecord)
		}
	})
}

// FuzzResponse checks that both codecs read the same from upstream's responses.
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
		if len(packet) < 2 {
			return
		}
		q := question{"a.test", qtype}
		sent := must(appendQuery(nil, be.Uint16(packet), q, maxUDPSize))
		if !isResponseTo(sent, packet) {
			return
		}
		got, gotErr := readResponse(q, sent, packet)
		want, wantErr := readGeneralResponse(q, packet)
		if !reflect.DeepEqual(got, want) || (gotErr == nil) != (wantErr == nil) {
			t.Fatalf("plain:   %+v, %v\ngeneral: %+v, %v", got, gotErr, want, wantErr)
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
	for _, compress := range []bool{false, true} {
		m := query("a.test", dns.TypeA)
		reply := replyTo(m, address, "@ A 198.51.100.2")
		reply.Compress = compress
		a, ok := readPlainResponse(must(reply.Pack()), m.Len())
		if !ok || a.TTL != 60 || len(a.Addrs) != 2 || a.Addrs[1] != netip.MustParseAddr("198.51.100.2") {
			t.Errorf("got %+v, %v for %v", a, ok, reply)
		}
	}
}

func TestPlainReplyOverwritesItsQuery(t *testing.T) {
	packet := append(make([]byte, 0, maxUDPSize), must(query("localhost", dns.TypeA).SetEdns0(1200, true).Pack())...)
	var req request
	req.read(packet)
	a, _ := New(Config{Recorder: new(world)}).begin(&req, time.Now())
	if want, got := req.appendReply(nil, a), req.appendReply(packet[:0], a); !bytes.Equal(got, want) || &got[0] != &packet[0] {
		t.Errorf("got %x, want %x in place", got, want)
	}
}
