package link

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// MaxDatagram is the most that a UDP datagram carries over IPv4.
const MaxDatagram = math.MaxUint16 - header.IPv4MinimumSize - header.UDPMinimumSize

// SendUDP sends a datagram of at most MaxDatagram bytes to a port of the guest.
func (l *Link) SendUDP(from netip.AddrPort, port uint16, payload []byte) {
	l.sendToGuest(header.UDPProtocolNumber, from.Addr(), udpDatagram(from, netip.AddrPortFrom(l.guest, port), payload))
}

// SendEchoReply passes on what a ping socket has read, under the guest's identifier.
func (l *Link) SendEchoReply(from netip.Addr, id uint16, read []byte) {
	icmp := header.ICMPv4(read)
	if header.IPVersion(read) == header.IPv4Version { // macOS leaves the IP header on.
		icmp = read[min(len(read), int(header.IPv4(read).HeaderLength())):]
	}
	if len(icmp) >= header.ICMPv4MinimumSize && icmp.Type() == header.ICMPv4EchoReply {
		icmp.SetIdent(id)
		l.sendICMP(from, header.ICMPv4EchoReply, 0, icmp[4:])
	}
}

// RefuseUDP tells a port of the guest that nothing listens at dest.
func (l *Link) RefuseUDP(dest netip.AddrPort, port uint16) {
	udp := udpDatagram(netip.AddrPortFrom(l.guest, port), dest, nil)
	l.sendUnreachable(header.ICMPv4PortUnreachable, l.guestPacket(header.UDPProtocolNumber, dest.Addr(), udp))
}

// RefuseSYN tells a port of the guest that its SYN, which had that sequence number, can't reach dest.
func (l *Link) RefuseSYN(code header.ICMPv4Code, dest netip.AddrPort, port uint16, sequence uint32) {
	tcp := make(header.TCP, header.TCPMinimumSize)
	tcp.Encode(&header.TCPFields{SrcPort: port, DstPort: dest.Port(), SeqNum: sequence})
	l.sendUnreachable(code, l.guestPacket(header.TCPProtocolNumber, dest.Addr(), tcp))
}

// guestPacket builds a packet like one that the guest sent, for an error to quote.
func (l *Link) guestPacket(protocol tcpip.TransportProtocolNumber, dest netip.Addr, payload []byte) header.IPv4 {
	ip := make(header.IPv4, header.IPv4MinimumSize, header.IPv4MinimumSize+len(payload))
	encodeIP(ip, header.IPv4Fields{TotalLength: uint16(cap(ip)), Protocol: uint8(protocol)}, l.guest, dest)
	return append(ip, payload...)
}

// Challenge sends a SYN-ACK for a connection that the guest may have open. If it
// has, it replies with an ACK that gives the sequence number for a reset (RFC 5961,
// section 4). Unlike a stray ACK, a SYN-ACK also passes the NAT to a container.
func (l *Link) Challenge(from netip.AddrPort, port uint16) {
	tcp := make(header.TCP, header.TCPMinimumSize)
	tcp.Encode(&header.TCPFields{SrcPort: from.Port(), DstPort: port, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn | header.TCPFlagAck})
	tcp.SetChecksum(^tcp.CalculateChecksum(header.PseudoHeaderChecksum(header.TCPProtocolNumber, Address(from.Addr()), Address(l.guest), header.TCPMinimumSize)))
	l.sendToGuest(header.TCPProtocolNumber, from.Addr(), tcp)
}

// sendUnreachable quotes the header and the next 8 bytes of the packet (RFC 792).
func (l *Link) sendUnreachable(code header.ICMPv4Code, ip header.IPv4) {
	quoted := ip[:min(len(ip), header.IPv4MinimumSize+8)]
	l.sendICMP(l.cfg.Router, header.ICMPv4DstUnreachable, code, append(make([]byte, 4), quoted...))
}

// sendICMP sends a message whose rest follows the checksum.
func (l *Link) sendICMP(from netip.Addr, kind header.ICMPv4Type, code header.ICMPv4Code, rest []byte) {
	icmp := header.ICMPv4(append([]byte{byte(kind), byte(code), 0, 0}, rest...))
	icmp.SetChecksum(^checksum.Checksum(icmp, 0))
	l.sendToGuest(header.ICMPv4ProtocolNumber, from, icmp)
}

func udpDatagram(from, to netip.AddrPort, payload []byte) []byte {
	udp := make(header.UDP, header.UDPMinimumSize+len(payload))
	udp.Encode(&header.UDPFields{SrcPort: from.Port(), DstPort: to.Port(), Length: uint16(len(udp))})
	copy(udp.Payload(), payload)
	sum := checksum.Checksum(udp, header.PseudoHeaderChecksum(header.UDPProtocolNumber, Address(from.Addr()), Address(to.Addr()), uint16(len(udp))))
	if sum != math.MaxUint16 { // Its complement would mean that there is no checksum (RFC 768).
		sum = ^sum
	}
	udp.SetChecksum(sum)
	return udp
}

func (l *Link) sendToGuest(protocol tcpip.TransportProtocolNumber, from netip.Addr, payload []byte) {
	if to := l.guestMAC.Load(); to != nil {
		l.sendIP(*to, protocol, from, l.guest, payload)
	}
}

// sendIP sends a packet, in fragments if it exceeds the MTU.
func (l *Link) sendIP(to mac, protocol tcpip.TransportProtocolNumber, source, dest netip.Addr, payload []byte) {
	room := (int(l.MTU()) - header.IPv4MinimumSize) &^ 7
	fields := header.IPv4Fields{ID: uint16(l.nextID.Add(1)), Protocol: uint8(protocol)}
	var batch, ip []byte
	for offset := 0; offset < len(payload); offset += room {
		part := payload[offset:min(offset+room, len(payload))]
		fields.TotalLength, fields.FragmentOffset, fields.Flags = uint16(header.IPv4MinimumSize+len(part)), uint16(offset), 0
		if offset+room < len(payload) {
			fields.Flags = header.IPv4FlagMoreFragments
		}
		batch, ip = appendFrame(batch, to, header.IPv4ProtocolNumber, int(fields.TotalLength))
		encodeIP(ip, fields, source, dest)
		copy(ip[header.IPv4MinimumSize:], part)
	}
	l.enqueue(outgoing{batch: batch})
}

func encodeIP(ip header.IPv4, fields header.IPv4Fields, source, dest netip.Addr) {
	fields.TTL, fields.SrcAddr, fields.DstAddr = 64, Address(source), Address(dest)
	ip.Encode(&fields)
	ip.SetChecksum(^ip.CalculateChecksum())
}

// askForGuest has the guest tell its Ethernet address.
func (l *Link) askForGuest() { l.sendARP(header.ARPRequest, broadcastMAC, l.cfg.Router) }

// sendARP tells the guest that sender is at the router's Ethernet address.
func (l *Link) sendARP(op header.ARPOp, to mac, sender netip.Addr) {
	batch, payload := appendFrame(nil, to, header.ARPProtocolNumber, header.ARPSize)
	arp := header.ARP(payload)
	arp.SetIPv4OverEthernet()
	arp.SetOp(op)
	copy(arp.HardwareAddressSender(), routerMAC[:])
	copy(arp.ProtocolAddressSender(), sender.AsSlice())
	copy(arp.HardwareAddressTarget(), to[:])
	copy(arp.ProtocolAddressTarget(), l.guest.AsSlice())
	l.enqueue(outgoing{batch: batch})
}

// appendFrame adds a frame to a batch, and returns its payload for the caller to fill.
func appendFrame(batch []byte, to mac, protocol tcpip.NetworkProtocolNumber, size int) (longer, payload []byte) {
	batch = slices.Grow(batch, lengthSize+header.EthernetMinimumSize+size)
	batch = binary.BigEndian.AppendUint32(batch, uint32(header.EthernetMinimumSize+size))
	batch = appendEthernet(batch, to, protocol)
	return batch[:len(batch)+size], batch[len(batch) : len(batch)+size]
}

func appendEthernet(b []byte, to mac, protocol tcpip.NetworkProtocolNumber) []byte {
	return binary.BigEndian.AppendUint16(append(append(b, to[:]...), routerMAC[:]...), uint16(protocol))
}

// Address returns the stack's form of an IPv4 address.
func Address(a netip.Addr) tcpip.Address { return tcpip.AddrFrom4(a.As4()) }
