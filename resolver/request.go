package resolver

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

const (
	headerSize = 12
	// maxUDPSize is the longest datagram that needs no fragments on any
	// link. It also bounds queries over TCP: a real one is far shorter.
	maxUDPSize = 1232
	// maxNameSize is the longest name in wire form (RFC 1035 section 3.1).
	maxNameSize = 255
	// recordFields is the size of a record's type, class, TTL and data length.
	recordFields = 10
	// optSize is the size of an OPT record with no options.
	optSize = 1 + recordFields
)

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

var be = binary.BigEndian

// A header is the fixed start of a message.
type header struct {
	flags, questions, answers, authorities, extras uint16
}

func readHeader(packet []byte) header {
	return header{be.Uint16(packet[2:]), be.Uint16(packet[4:]), be.Uint16(packet[6:]), be.Uint16(packet[8:]), be.Uint16(packet[10:])}
}

// A request is a client's query, with what it takes to reply to it.
type request struct {
	question
	client  netip.Addr
	invalid int // the rcode for a message that is no usable query, else 0

	tcp      bool
	edns     bool
	dnssecOK bool
	udpSize  uint16 // as advertised, if edns

	head []byte // the header and the question, with which the reply begins
}

// read fills in req from packet, which it goes on referring to. It reports
// false for a packet that must not be answered.
func (req *request) read(packet []byte) bool {
	if len(packet) < headerSize || be.Uint16(packet[2:])&flagResponse != 0 {
		return false
	}
	if !req.readPlain(packet) {
		req.readGeneral(packet)
	}
	return true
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

// readGeneral reads any message that has a header, and marks those that are no
// usable query with the rcode that RFC 8906 section 3 asks for.
func (req *request) readGeneral(packet []byte) {
	var m dns.Msg
	if m.Unpack(packet) != nil {
		m = dns.Msg{MsgHdr: m.MsgHdr}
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
	// The question is packed anew, since its name may point elsewhere in packet.
	head := dns.Msg{MsgHdr: m.MsgHdr, Question: m.Question}
	head.Rcode = 0
	req.head, _ = head.Pack() // what was unpacked can be packed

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

// detach returns a copy of req that outlives the packet it was read from.
func (req *request) detach() request {
	c := *req
	c.head = bytes.Clone(req.head)
	return c
}

// readName reads the uncompressed name at the start of wire, and returns it
// with its size there. The size is 0 if there is no such name.
func readName(wire []byte) (policy.Name, int) {
	wire = wire[:min(len(wire), maxNameSize)]
	name := make([]byte, 0, maxNameSize)
	for i := 0; i < len(wire); {
		size := int(wire[i])
		i++
		if size == 0 {
			return policy.Name(name), i
		}
		if size > 63 || i+size > len(wire) {
			break
		}
		name = policy.AppendLabel(name, wire[i:i+size])
		i += size
	}
	return "", 0
}
