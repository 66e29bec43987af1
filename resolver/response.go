package resolver

import (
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

// An rcodeError is a response code with which a server declined to answer. The
// next server is asked, and if none answers, the client gets the last code.
type rcodeError int

func (e rcodeError) Error() string {
	return fmt.Sprintf("response code %d %s", int(e), dns.RcodeToString[int(e)])
}

// A response is what one upstream message says about a question.
type response struct {
	Answer
	// alias is set if the CNAME chain ends at a name that the message says
	// nothing about.
	alias policy.Name
}

// readResponse keeps the records at the end of q's CNAME chain, in whatever
// order they come, and drops all others.
func readResponse(q question, m *dns.Msg) (response, error) {
	if m.Rcode == dns.RcodeNameError {
		return response{Answer: Answer{Rcode: m.Rcode}}, nil
	}
	if m.Rcode != dns.RcodeSuccess {
		return response{}, rcodeError(m.Rcode)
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

// addrSize returns the data size of an address type, and 0 for other types.
func addrSize(qtype uint16) int {
	switch qtype {
	case dns.TypeA:
		return 4
	case dns.TypeAAAA:
		return 16
	}
	return 0
}
