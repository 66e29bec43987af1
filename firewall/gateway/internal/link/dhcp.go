package link

import (
	"math"
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

const (
	// foreverLease is DHCP's infinity (RFC 2131, section 3.3), so that no jump
	// of the guest's clock costs it its address.
	foreverLease = math.MaxUint32 * time.Second
	maxDHCPSize  = 1500
)

var broadcastAddr = netip.AddrFrom4([4]byte{255, 255, 255, 255})

func (l *Link) isDHCP(dest netip.Addr, udp header.UDP) bool {
	return len(udp) >= header.UDPMinimumSize && (dest == broadcastAddr || dest == l.cfg.Router) &&
		udp.SourcePort() == dhcpv4.ClientPort && udp.DestinationPort() == dhcpv4.ServerPort
}

// receiveDHCP offers every client the guest's address. The server has no state,
// so it needs none restored after a restart.
func (l *Link) receiveDHCP(from mac, message []byte) {
	if len(message) > maxDHCPSize {
		return
	}
	request, err := dhcpv4.FromBytes(message)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest {
		return
	}
	guest, router := net.IP(l.guest.AsSlice()), net.IP(l.cfg.Router.AsSlice())
	wanted := request.RequestedIPAddress()
	if wanted == nil {
		wanted = request.ClientIPAddr
	}
	var kind dhcpv4.MessageType
	switch asked := request.MessageType(); {
	case asked == dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case asked != dhcpv4.MessageTypeRequest:
		return
	case wanted.Equal(guest):
		kind = dhcpv4.MessageTypeAck
		l.noteGuest(from)
	default:
		kind = dhcpv4.MessageTypeNak
	}
	options := []dhcpv4.Modifier{dhcpv4.WithMessageType(kind), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(router))}
	if kind != dhcpv4.MessageTypeNak {
		options = append(options,
			dhcpv4.WithYourIP(guest), dhcpv4.WithNetmask(net.CIDRMask(l.cfg.Guest.Bits(), 32)),
			dhcpv4.WithRouter(router), dhcpv4.WithDNS(router),
			dhcpv4.WithOption(dhcpv4.OptIPAddressLeaseTime(foreverLease)),
			dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, dhcpv4.Uint16(l.MTU()).ToBytes()))
	}
	reply, err := dhcpv4.NewReplyFromRequest(request, options...)
	if err != nil {
		return
	}
	to := broadcastAddr
	if request.ClientIPAddr.Equal(guest) && kind != dhcpv4.MessageTypeNak {
		to = l.guest // The client is renewing (RFC 2131, section 4.1).
	}
	source, dest := netip.AddrPortFrom(l.cfg.Router, dhcpv4.ServerPort), netip.AddrPortFrom(to, dhcpv4.ClientPort)
	l.sendIP(from, header.UDPProtocolNumber, source.Addr(), to, udpDatagram(source, dest, reply.ToBytes()))
}
