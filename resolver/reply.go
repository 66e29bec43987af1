package resolver

import (
	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

const (
	// questionName is a compression pointer to the name in the question.
	questionName = 0xc000 | headerSize
	// soaSize is the data size of an SOA record whose two names are the root.
	soaSize = 2 + 5*4
)

// appendReply appends the reply that says a. It may overwrite the packet that
// req was read from. The package comment says why miekg/dns doesn't do this.
func (req *request) appendReply(dst []byte, a Answer) []byte {
	query := readHeader(req.head)
	h := header{questions: query.questions}
	h.flags = query.flags&(maskOpcode|flagRecursionDesired|flagCheckingDisabled) |
		flagResponse | flagRecursionAvailable | uint16(a.Rcode&maskRcode)
	start := len(dst)
	end := start + req.maxReply()
	if req.edns {
		end -= optSize
	}

	dst = append(dst, req.head...)
	for i := range a.len() {
		var scratch [16]byte
		data := a.data(i, &scratch)
		if len(dst)+2+recordFields+len(data) > end {
			h.flags |= flagTruncated
			break
		}
		dst = appendRecord(be.AppendUint16(dst, questionName), req.qtype, dns.ClassINET, a.TTL, data)
		h.answers++
	}
	if a.negative() {
		// An SOA with a TTL of 0 forbids caching (RFC 2308 section 5), where
		// none at all leaves some stubs to pick a time. What isn't cached
		// can't be applied to names below it either (RFC 8020).
		dst = appendRecord(append(dst, 0), dns.TypeSOA, dns.ClassINET, 0, make([]byte, soaSize))
		h.authorities = 1
	}
	if req.edns {
		// The TTL field holds the rcode's upper bits, and flags (RFC 6891 section 6.1.3).
		flags := uint32(a.Rcode>>4) << 24
		if req.dnssecOK {
			flags |= ednsDNSSECOK
		}
		dst = appendRecord(append(dst, 0), dns.TypeOPT, maxUDPSize, flags, appendExtendedError(make([]byte, 0, 128), a.blocked))
		h.extras = 1
	}
	for i, field := range [...]uint16{h.flags, h.questions, h.answers, h.authorities, h.extras} {
		be.PutUint16(dst[start+2+2*i:], field)
	}
	return dst
}

// appendExtendedError appends the EDNS option that explains a block (RFC 8914),
// if there was one. Beside the longest question it still fits in 512 bytes.
func appendExtendedError(dst []byte, why policy.Reason) []byte {
	const before, after = "blocked by limabean (", "); to request it, run: limabean ask DOMAIN"
	if why == "" {
		return dst
	}
	dst = be.AppendUint16(dst, dns.EDNS0EDE)
	dst = be.AppendUint16(dst, uint16(2+len(before)+len(why)+len(after)))
	dst = be.AppendUint16(dst, dns.ExtendedErrorCodeBlocked)
	return append(append(append(dst, before...), why...), after...)
}

// maxReply is the longest reply that the client takes (RFC 6891 section 6.2.3).
func (req *request) maxReply() int {
	if req.tcp {
		return dns.MaxMsgSize
	}
	return min(max(int(req.udpSize), dns.MinMsgSize), maxUDPSize)
}

// data returns the data of the i'th record, in scratch if it is an address.
func (a Answer) data(i int, scratch *[16]byte) []byte {
	if len(a.Addrs) == 0 {
		return a.Data[i]
	}
	*scratch = a.Addrs[i].As16()
	return scratch[16-a.Addrs[i].BitLen()/8:]
}

// appendRecord appends the part of a record that follows its name.
func appendRecord(dst []byte, rtype, class uint16, ttl uint32, data []byte) []byte {
	dst = be.AppendUint16(dst, rtype)
	dst = be.AppendUint16(dst, class)
	dst = be.AppendUint32(dst, ttl)
	dst = be.AppendUint16(dst, uint16(len(data)))
	return append(dst, data...)
}
