package resolver

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

// maxAliases bounds the CNAME chain in one response, and so ends a loop.
const maxAliases = 16

var errAliasLoop = errors.New("CNAME chain loops or is too long")

// readGeneral reads any message that has a header, and marks those that are no
// usable query with the rcode that RFC 8906 section 3 asks for.
func (req *request) readGeneral(packet []byte) {
	m := new(dns.Msg)
	req.msg = m
	err := m.Unpack(packet)
	if err != nil {
		*m = dns.Msg{MsgHdr: m.MsgHdr}
	}
	opts := 0
	var version uint8
	for _, rr := range m.Extra {
		if opt, ok := rr.(*dns.OPT); ok {
			opts++
			req.edns, req.udpSize, req.dnssecOK, version = true, opt.UDPSize(), opt.Do(), opt.Version()
		}
	}
	if len(m.Question) != 1 {
		m.Question = nil
	}
	m.Answer, m.Ns, m.Extra = nil, nil, nil

	switch {
	case m.Opcode != dns.OpcodeQuery:
		req.invalid = dns.RcodeNotImplemented
	case m.Question == nil || m.Question[0].Qclass == 0 || opts > 1:
		// Unpack gives class 0 for a question that is cut short.
		req.invalid = dns.RcodeFormatError
	case version != 0:
		req.invalid = dns.RcodeBadVers
	case m.Question[0].Qclass != dns.ClassINET:
		req.invalid = dns.RcodeRefused
	default:
		req.question = question{nameOf(m.Question[0].Name), m.Question[0].Qtype}
	}
}

// nameOf converts a name that miekg/dns has unpacked.
func nameOf(fqdn string) policy.Name {
	var wire [maxNameSize]byte
	// What was unpacked can be packed.
	_, _ = dns.PackDomainName(fqdn, wire[:], 0, nil, false)
	name, _ := readName(wire[:])
	return name
}

// appendGeneral is appendReply for a request that readGeneral read.
func (req *request) appendGeneral(dst []byte, a Answer) []byte {
	m := new(dns.Msg).SetRcode(req.msg, a.Rcode)
	m.RecursionAvailable = true
	for i := range a.len() {
		m.Answer = append(m.Answer, &dns.RFC3597{
			Hdr:   dns.RR_Header{Name: m.Question[0].Name, Rrtype: req.qtype, Class: dns.ClassINET, Ttl: a.TTL},
			Rdata: hex.EncodeToString(a.data(i, new([16]byte))),
		})
	}
	if a.negative() {
		// An SOA with a TTL of 0 forbids caching (RFC 2308 section 5), where
		// none at all leaves some stubs to pick a time. What isn't cached
		// can't be applied to names below it either (RFC 8020).
		m.Ns = []dns.RR{&dns.SOA{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeSOA, Class: dns.ClassINET}, Ns: ".", Mbox: "."}}
	}
	if req.edns {
		m.SetEdns0(maxUDPSize, req.dnssecOK)
	}
	m.Truncate(req.maxReply())
	m.Compress = true
	wire, err := m.Pack()
	if err != nil {
		wire = make([]byte, headerSize)
		be.PutUint16(wire, m.Id)
		header{flags: flagResponse | flagRecursionAvailable | dns.RcodeServerFailure}.put(wire)
	}
	return append(dst, wire...)
}

// A response is what one upstream message says about a question.
type response struct {
	Answer
	// alias is set if the CNAME chain ends at a name that the message says
	// nothing about.
	alias policy.Name
}

// readResponse reads a packet for which isResponseTo(query, packet) holds. The
// result doesn't refer to packet.
func readResponse(q question, query, packet []byte) (response, error) {
	if a, ok := readPlainResponse(packet, len(query)-optSize); ok {
		return response{Answer: a}, nil
	}
	return readGeneralResponse(q, packet)
}

// readGeneralResponse keeps the records at the end of q's CNAME chain, in
// whatever order they come, and drops all others.
func readGeneralResponse(q question, packet []byte) (response, error) {
	var m dns.Msg
	if err := m.Unpack(packet); err != nil {
		return response{}, fmt.Errorf("malformed response: %w", err)
	}
	if m.Rcode == dns.RcodeNameError {
		return response{Answer: Answer{Rcode: m.Rcode}}, nil
	}
	if m.Rcode != dns.RcodeSuccess {
		return response{}, fmt.Errorf("response code %d %s", m.Rcode, dns.RcodeToString[m.Rcode])
	}
	sets := make(map[question][]dns.RR)
	for _, rr := range m.Answer {
		if h := rr.Header(); h.Class == dns.ClassINET && h.Rdlength > 0 {
			key := question{nameOf(h.Name), h.Rrtype}
			sets[key] = append(sets[key], rr)
		}
	}

	resp := response{Answer: Answer{TTL: maxCacheTTL}}
	end := q
	for hops := 0; len(sets[end]) == 0; hops++ {
		aliases := sets[question{end.name, dns.TypeCNAME}]
		if len(aliases) == 0 {
			// An SOA says that the target has no such record (RFC 2308 section 2.2).
			if end != q && !slices.ContainsFunc(m.Ns, isSOA) {
				resp.alias = end.name
			}
			return resp, nil
		}
		alias, ok := aliases[0].(*dns.CNAME)
		if !ok || hops == maxAliases {
			return response{}, errAliasLoop
		}
		resp.limitTTL(alias.Hdr.Ttl)
		end.name = nameOf(alias.Target)
	}
	err := resp.addRecords(sets[end])
	return resp, err
}

func isSOA(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeSOA }

// addRecords adds the data of a record set to a, without repeats.
func (a *Answer) addRecords(set []dns.RR) error {
	seen := make(map[string]bool, len(set))
	total := 0
	for _, rr := range set {
		h := rr.Header()
		a.limitTTL(h.Ttl)
		h.Name = "."
		wire := make([]byte, dns.Len(rr)+1)
		end, err := dns.PackRR(rr, wire, 0, nil, false)
		if err != nil {
			return fmt.Errorf("malformed record: %w", err)
		}
		if total += end; total > dns.MaxMsgSize {
			return errors.New("records are too large without compression")
		}
		data := wire[1+recordFields : end]
		if seen[string(data)] {
			continue
		}
		seen[string(data)] = true
		if addrSize(h.Rrtype) == 0 {
			a.Data = append(a.Data, data)
		} else if addr, ok := netip.AddrFromSlice(data); ok {
			a.Addrs = append(a.Addrs, addr)
		}
	}
	return nil
}

// limitTTL lowers a's TTL to that of a record it depends on.
func (a *Answer) limitTTL(ttl uint32) {
	if ttl > math.MaxInt32 { // RFC 2181 section 8
		ttl = 0
	}
	a.TTL = min(a.TTL, ttl)
}
