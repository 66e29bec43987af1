package link

import (
	"net/netip"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// receive handles a batch of the guest's frames, which may hold any bytes.
func (l *Link) receive(batch []byte) {
	l.watched.Store(false)
	l.receiving.Store(true)
	defer l.receiving.Store(false)
	for frame := range frames(batch) {
		if len(frame) < header.EthernetMinimumSize {
			continue
		}
		from, payload := mac(frame[6:]), frame[header.EthernetMinimumSize:]
		switch header.Ethernet(frame).Type() {
		case header.ARPProtocolNumber:
			l.receiveARP(from, payload)
		case header.IPv4ProtocolNumber:
			l.receiveIP(from, payload)
		}
	}
	l.flushMerged()
}

// receiveARP answers for every address but the guest's, so that a connection to
// a neighbour gets its verdict at once.
func (l *Link) receiveARP(from mac, arp header.ARP) {
	if !arp.IsValid() || netip.AddrFrom4([4]byte(arp.ProtocolAddressSender())) != l.guest {
		return
	}
	l.noteGuest(from)
	if target := netip.AddrFrom4([4]byte(arp.ProtocolAddressTarget())); arp.Op() == header.ARPRequest && target != l.guest {
		l.sendARP(header.ARPReply, from, target)
	}
}

func (l *Link) noteGuest(from mac) {
	if known := l.guestMAC.Load(); known == nil || *known != from {
		l.guestMAC.Store(new(from))
		l.cfg.Heard()
	}
}

func (l *Link) receiveIP(from mac, ip header.IPv4) {
	// The gateway has no use for IP options, and the stack would act on them.
	if !ip.IsValid(len(ip)) || ip.HeaderLength() != header.IPv4MinimumSize {
		return
	}
	ip = ip[:ip.TotalLength()]
	source, dest := netip.AddrFrom4([4]byte(ip.SourceAddressSlice())), netip.AddrFrom4([4]byte(ip.DestinationAddressSlice()))
	protocol, fragment := ip.TransportProtocol(), ip.More() || ip.FragmentOffset() != 0
	if protocol == header.UDPProtocolNumber && !fragment && l.isDHCP(dest, ip.Payload()) {
		l.receiveDHCP(from, ip.Payload()[header.UDPMinimumSize:])
		return
	}
	if source != l.guest || !l.routable(dest) {
		return
	}
	l.noteGuest(from)
	switch {
	case protocol == header.UDPProtocolNumber:
		l.flushMerged()
		l.deliver(buffer.MakeWithData(ip))
	case fragment:
		// TCP never needs fragments, and they would get round Config.Window.
	case protocol == header.TCPProtocolNumber:
		l.receiveTCP(ip)
	case protocol == header.ICMPv4ProtocolNumber:
		l.receiveICMP(dest, ip)
	default:
		l.cfg.Unsupported(dest)
		l.sendUnreachable(header.ICMPv4AdminProhibited, ip)
	}
}

// routable reports whether a router would forward a packet to dest.
func (l *Link) routable(dest netip.Addr) bool {
	return (dest.IsGlobalUnicast() || dest.IsLinkLocalUnicast()) && dest.As4()[0] != 0 && dest != l.guest
}

// receiveICMP drops all but pings. The guest's errors could only shrink or end its own connections.
func (l *Link) receiveICMP(dest netip.Addr, ip header.IPv4) {
	icmp := header.ICMPv4(ip.Payload())
	switch {
	case len(icmp) < header.ICMPv4MinimumSize || icmp.Type() != header.ICMPv4Echo || icmp.Code() != 0:
	case dest == l.cfg.Router:
		l.sendICMP(dest, header.ICMPv4EchoReply, 0, icmp[4:])
	case !l.cfg.Ping(dest, icmp.Ident(), icmp):
		l.sendUnreachable(header.ICMPv4AdminProhibited, ip)
	}
}

// deliver gives the stack an IP packet, and takes over its buffer.
func (l *Link) deliver(packet buffer.Buffer) {
	p := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: packet})
	l.dispatcher.DeliverNetworkPacket(header.IPv4ProtocolNumber, p)
	p.DecRef()
}
