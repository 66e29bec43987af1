package resolver

import (
	"bytes"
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
)

// A request is a client's query, with what it takes to reply to it.
type request struct {
	question
	client  netip.Addr
	invalid int // the rcode for a message that is no usable query, else 0

	tcp      bool
	edns     bool
	dnssecOK bool
	udpSize  uint16 // as advertised, if edns

	// One of these is set, by the codec that read the query.
	head []byte   // plain: the header and the question, as sent
	msg  *dns.Msg // general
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

// detach returns a copy of req that outlives the packet it was read from.
func (req *request) detach() request {
	c := *req
	c.head = bytes.Clone(req.head)
	return c
}

// appendReply appends the reply that says a. It may overwrite the packet that
// req was read from.
func (req *request) appendReply(dst []byte, a Answer) []byte {
	if req.msg != nil {
		return req.appendGeneral(dst, a)
	}
	return req.appendPlain(dst, a)
}

// maxReply is the longest reply that the client takes (RFC 6891 section 6.2.3).
func (req *request) maxReply() int {
	if req.tcp {
		return dns.MaxMsgSize
	}
	return min(max(int(req.udpSize), dns.MinMsgSize), maxUDPSize)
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
