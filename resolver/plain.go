package resolver

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/miekg/dns"
)

// This file reads and writes the plainest messages without miekg/dns. Its
// readers accept only what they fully understand, and leave the rest,
// including every error, to general.go.

var be = binary.BigEndian

// Header flags (RFC 1035 section 4.1.1, RFC 4035 section 3.2).
const (
	flagResponse           = 1 << 15
	flagTruncated          = 1 << 9
	flagRecursionDesired   = 1 << 8
	flagRecursionAvailable = 1 << 7
	flagCheckingDisabled   = 1 << 4
	maskOpcode             = 0xf << 11
	maskRcode              = 0xf

	ednsDNSSECOK = 1 << 15
)

const (
	// questionName is a compression pointer to the name in the question.
	questionName = 0xc000 | headerSize
	// recordFields is the size of a record's type, class, TTL and data length.
	recordFields = 10
	// optSize is the size of an OPT record with no options.
	optSize = 1 + recordFields
	// soaSize is the data size of an SOA record whose two names are the root.
	soaSize = 2 + 5*4
)

// A header is the fixed start of a message.
type header struct {
	flags, questions, answers, authorities, extras uint16
}

func readHeader(packet []byte) header {
	return header{be.Uint16(packet[2:]), be.Uint16(packet[4:]), be.Uint16(packet[6:]), be.Uint16(packet[8:]), be.Uint16(packet[10:])}
}

// put writes h after the ID of packet.
func (h header) put(packet []byte) {
	for i, field := range [...]uint16{h.flags, h.questions, h.answers, h.authorities, h.extras} {
		be.PutUint16(packet[2+2*i:], field)
	}
}

// readPlain reads a query that has one question in class IN, and nothing else
// but perhaps an EDNS(0) record without options. If it reports false, req is
// unchanged.
func (req *request) readPlain(packet []byte) bool {
	h := readHeader(packet)
	if h.flags&maskOpcode != 0 || h.questions != 1 || h.answers != 0 || h.authorities != 0 {
		return false
	}
	name, size := readName(packet[headerSize:])
	end := headerSize + size + 4
	if name == "" || end > len(packet) || be.Uint16(packet[end-2:]) != dns.ClassINET {
		return false
	}
	opt := packet[end:]
	if !isPlainTail(opt, h.extras) {
		return false
	}
	req.head = packet[:end]
	req.question = question{name, be.Uint16(packet[end-4:])}
	if req.edns = len(opt) > 0; req.edns {
		req.udpSize = be.Uint16(opt[3:])
		req.dnssecOK = be.Uint16(opt[7:])&ednsDNSSECOK != 0
	}
	return true
}

// isPlainTail reports whether an additional section of count records is empty,
// or is an OPT record with version 0, no extended rcode and no options.
func isPlainTail(tail []byte, count uint16) bool {
	if count == 0 {
		return len(tail) == 0
	}
	return count == 1 && len(tail) == optSize && tail[0] == 0 && be.Uint16(tail[1:]) == dns.TypeOPT &&
		be.Uint16(tail[5:]) == 0 && be.Uint16(tail[9:]) == 0
}

// appendPlain is appendReply for a request that readPlain read.
func (req *request) appendPlain(dst []byte, a Answer) []byte {
	h := header{questions: 1}
	h.flags = be.Uint16(req.head[2:])&(flagRecursionDesired|flagCheckingDisabled) |
		flagResponse | flagRecursionAvailable | uint16(a.Rcode)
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
		dst = appendRecord(append(dst, 0), dns.TypeSOA, dns.ClassINET, 0, make([]byte, soaSize))
		h.authorities = 1
	}
	if req.edns {
		dst = appendOPT(dst, maxUDPSize, req.dnssecOK)
		h.extras = 1
	}
	h.put(dst[start:])
	return dst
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

func appendOPT(dst []byte, udpSize uint16, dnssecOK bool) []byte {
	var flags uint32
	if dnssecOK {
		flags = ednsDNSSECOK
	}
	return appendRecord(append(dst, 0), dns.TypeOPT, udpSize, flags, nil)
}

// appendQuery appends the upstream query for q. Nothing of the client's
// message is in it.
func appendQuery(dst []byte, id uint16, q question, udpSize uint16) ([]byte, error) {
	var wire [headerSize + maxNameSize]byte
	be.PutUint16(wire[:], id)
	header{flags: flagRecursionDesired, questions: 1, extras: 1}.put(wire[:])
	// A Name's escapes are those of a zone file, which miekg/dns reads.
	end, err := dns.PackDomainName(string(q.name)+".", wire[:], headerSize, nil, false)
	if err != nil {
		return nil, err
	}
	if q.name == "" {
		end = headerSize + 1
	}
	dst = append(dst, wire[:end]...)
	dst = be.AppendUint16(dst, q.qtype)
	dst = be.AppendUint16(dst, dns.ClassINET)
	return appendOPT(dst, udpSize, false), nil
}

// isResponseTo reports whether packet has the ID and the question of query,
// which appendQuery made (RFC 5452 section 9.1).
func isResponseTo(query, packet []byte) bool {
	end := len(query) - optSize
	if len(packet) < end || be.Uint16(packet) != be.Uint16(query) {
		return false
	}
	if h := readHeader(packet); h.flags&(flagResponse|maskOpcode) != flagResponse || h.questions != 1 {
		return false
	}
	for i := headerSize; i < end-4; i++ {
		c := packet[i]
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != query[i] {
			return false
		}
	}
	return bytes.Equal(packet[end-4:end], query[end-4:end])
}

// readPlainResponse reads a response that holds nothing but addresses of the
// question's own name, as Lima's do. The question ends at offset end.
func readPlainResponse(packet []byte, end int) (Answer, bool) {
	h, qtype := readHeader(packet), be.Uint16(packet[end-4:])
	size := addrSize(qtype)
	if size == 0 || h.flags&maskRcode != dns.RcodeSuccess || h.authorities != 0 || len(packet) > maxUDPSize {
		return Answer{}, false
	}
	name, rest := packet[headerSize:end-4], packet[end:]
	a := Answer{TTL: maxCacheTTL}
	for range h.answers {
		switch {
		case len(rest) >= 2 && be.Uint16(rest) == questionName:
			rest = rest[2:]
		case bytes.HasPrefix(rest, name):
			rest = rest[len(name):]
		default:
			return Answer{}, false
		}
		if len(rest) < recordFields+size || !bytes.Equal(rest[:4], packet[end-4:end]) || int(be.Uint16(rest[8:])) != size {
			return Answer{}, false
		}
		a.limitTTL(be.Uint32(rest[4:]))
		if addr, _ := netip.AddrFromSlice(rest[recordFields:][:size]); !slices.Contains(a.Addrs, addr) {
			a.Addrs = append(a.Addrs, addr)
		}
		rest = rest[recordFields+size:]
	}
	return a, isPlainTail(rest, h.extras)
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
