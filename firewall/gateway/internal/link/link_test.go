package link

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"pgregory.net/rapid"
)

var (
	guest  = netip.MustParseAddr("192.168.5.15")
	router = netip.MustParseAddr("192.168.5.2")
	server = netip.MustParseAddr("198.51.100.10")
)

const window = 10_000

// A fixture is a link whose stack only keeps what it is given.
type fixture struct {
	stack.NetworkDispatcher
	link      *Link
	delivered []header.IPv4
}

func newFixture() *fixture {
	f := new(fixture)
	f.link = New(Config{
		Guest: netip.PrefixFrom(guest, 24), Router: router, Unsupported: func(netip.Addr) {},
		Window: func(stack.TransportEndpointID, uint32, int) (int, bool) { return window, true }, Heard: func() {},
		Filled: func(stack.TransportEndpointID) {},
		Ping: func(dest netip.Addr, id uint16, message []byte) bool {
			f.link.SendEchoReply(dest, id, message[header.ICMPv4MinimumSize:]) // A server's reply may be any bytes too.
			return id%2 == 0
		},
	})
	f.link.Attach(f)
	return f
}

func (f *fixture) DeliverNetworkPacket(_ tcpip.NetworkProtocolNumber, p *stack.PacketBuffer) {
	f.delivered = append(f.delivered, p.Data().AsRange().ToSlice())
}

// sent returns the frames that the link has queued for the guest.
func (f *fixture) sent() (sent [][]byte) {
	for _, item := range f.link.queue.take(nil) {
		sent = slices.AppendSeq(sent, frames(item.batch))
	}
	return sent
}

// packet returns a batch of one IP packet.
func packet(protocol tcpip.TransportProtocolNumber, from, to netip.Addr, payload []byte) []byte {
	batch, ip := appendFrame(nil, routerMAC, header.IPv4ProtocolNumber, header.IPv4MinimumSize+len(payload))
	encodeIP(ip, header.IPv4Fields{TotalLength: uint16(len(ip)), Protocol: uint8(protocol)}, from, to)
	copy(ip[header.IPv4MinimumSize:], payload)
	return batch
}

func segment(sequence, ack uint32, flags header.TCPFlags, payload []byte) []byte {
	tcp := make(header.TCP, header.TCPMinimumSize)
	tcp.Encode(&header.TCPFields{SrcPort: 40000, DstPort: 443, SeqNum: sequence, AckNum: ack, DataOffset: header.TCPMinimumSize, Flags: flags})
	return packet(header.TCPProtocolNumber, guest, server, append(tcp, payload...))
}

func dhcp(t testing.TB, modifiers ...dhcpv4.Modifier) []byte {
	message, err := dhcpv4.New(modifiers...)
	if err != nil {
		t.Fatal(err)
	}
	none := netip.IPv4Unspecified()
	return packet(header.UDPProtocolNumber, none, broadcastAddr, udpDatagram(netip.AddrPortFrom(none, 68), netip.AddrPortFrom(broadcastAddr, 67), message.ToBytes()))
}

// FuzzReceive checks what the gateway relies on of the packets that reach the stack.
func FuzzReceive(f *testing.F) {
	const ack = header.TCPFlagAck
	f.Add(slices.Concat(segment(1, 1, ack, []byte("one")), segment(4, 1, ack|header.TCPFlagFin, []byte("two"))))
	f.Add(dhcp(f, dhcpv4.WithMessageType(dhcpv4.MessageTypeDiscover)))
	f.Add(packet(header.UDPProtocolNumber, guest, server, udpDatagram(netip.AddrPortFrom(guest, 1), netip.AddrPortFrom(server, 53), []byte("query"))))
	f.Add(packet(header.ICMPv4ProtocolNumber, guest, server, []byte{8, 0, 0, 0, 0, 1, 0, 1, 0x45, 0, 0, 0}))
	arp := newFixture()
	arp.link.sendARP(header.ARPRequest, broadcastMAC, guest)
	f.Add(arp.link.queue.items[0].batch)
	f.Fuzz(func(t *testing.T, stream []byte) {
		whole, _ := wholeFrames(stream)
		fx := newFixture()
		fx.link.receive(slices.Clone(stream[:whole]))
		for _, ip := range fx.delivered {
			dest := netip.AddrFrom4(ip.DestinationAddress().As4())
			isTCP := ip.TransportProtocol() == header.TCPProtocolNumber
			switch {
			case !ip.IsValid(len(ip)), int(ip.TotalLength()) != len(ip), ip.HeaderLength() != header.IPv4MinimumSize,
				ip.SourceAddress() != Address(guest), dest.IsLoopback(), dest.IsUnspecified(), dest.IsMulticast(), dest == broadcastAddr,
				!isTCP && ip.TransportProtocol() != header.UDPProtocolNumber,
				isTCP && (ip.More() || ip.FragmentOffset() != 0 || len(header.TCP(ip.Payload()).Payload()) > window):
				t.Errorf("the stack was given %x", []byte(ip))
			}
		}
		for _, frame := range fx.sent() {
			if len(frame) > header.EthernetMinimumSize+int(fx.link.MTU()) {
				t.Errorf("the guest was sent a frame of %d bytes", len(frame))
			}
		}
	})
}

func TestMerging(t *testing.T) {
	const ack, fin = header.TCPFlagAck, header.TCPFlagAck | header.TCPFlagFin
	a, b, long := []byte("aa"), []byte("bb"), bytes.Repeat(a2z, window)[:window+1]
	for name, c := range map[string]struct{ in, want [][]byte }{
		"consecutive":     {[][]byte{segment(1, 5, ack, a), segment(3, 6, fin, b)}, [][]byte{segment(1, 6, fin, []byte("aabb"))}},
		"advancing ACKs":  {[][]byte{segment(1, 5, ack, nil), segment(1, 9, ack, nil)}, [][]byte{segment(1, 9, ack, nil)}},
		"over the window": {[][]byte{segment(1, 5, fin, long)}, [][]byte{segment(1, 5, ack, long[:window])}},
		"duplicate ACKs":  {in: [][]byte{segment(1, 5, ack, nil), segment(1, 5, ack, nil)}},
		"a gap":           {in: [][]byte{segment(1, 5, ack, a), segment(4, 5, ack, b)}},
		"after a FIN":     {in: [][]byte{segment(1, 5, fin, a), segment(3, 5, ack, b)}},
		"a reset":         {in: [][]byte{segment(1, 5, ack, a), segment(3, 6, ack|header.TCPFlagRst, nil)}},
	} {
		if c.want == nil {
			c.want = c.in
		}
		f := newFixture()
		f.link.receive(slices.Concat(c.in...))
		const toTCP = lengthSize + header.EthernetMinimumSize + header.IPv4MinimumSize
		if !slices.EqualFunc(f.delivered, c.want, func(ip header.IPv4, want []byte) bool { return bytes.Equal(ip.Payload(), want[toTCP:]) }) {
			t.Errorf("%s: the stack was given %.60x", name, f.delivered)
		}
	}
}

var a2z = []byte("abcdefghijklmnopqrstuvwxyz")

func TestSplittingKeepsEveryByteAndChecksum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		payload := bytes.Repeat(a2z, 2500)[:rapid.IntRange(0, 65000).Draw(t, "size")]
		mss, cut := rapid.IntRange(48, 65000).Draw(t, "mss"), rapid.IntRange(0, len(payload)).Draw(t, "cut")
		const first, flags = 1<<32 - 100, header.TCPFlagAck | header.TCPFlagFin
		headers := segment(first, 1, flags, nil)[lengthSize+header.EthernetMinimumSize:]
		data, rest := buffer.MakeWithData(payload[:cut]), buffer.MakeWithData(payload[cut:])
		data.Merge(&rest)
		p := stack.NewPacketBuffer(stack.PacketBufferOptions{ReserveHeaderBytes: 100, Payload: data})
		defer p.DecRef()
		copy(p.TransportHeader().Push(header.TCPMinimumSize), headers[header.IPv4MinimumSize:])
		copy(p.NetworkHeader().Push(header.IPv4MinimumSize), headers)
		p.GSOOptions = stack.GSO{Type: stack.GSOTCPv4, NeedsCsum: true, MSS: uint16(mss)}

		var joined []byte
		var last header.TCP
		for frame := range frames(appendPacket(nil, broadcastMAC, p)) {
			ip := header.IPv4(frame[header.EthernetMinimumSize:])
			if last != nil && last.Flags().Contains(header.TCPFlagFin) {
				t.Fatal("a segment follows the FIN")
			}
			last = ip.Payload()
			data := last.Payload()
			if len(data) > mss || last.SequenceNumber() != first+uint32(len(joined)) || !ip.IsChecksumValid() ||
				!last.IsChecksumValid(ip.SourceAddress(), ip.DestinationAddress(), checksum.Checksum(data, 0), uint16(len(data))) {
				t.Fatalf("after %d bytes came %.60x", len(joined), []byte(ip))
			}
			joined = append(joined, data...)
		}
		if !bytes.Equal(joined, payload) || last.Flags() != flags {
			t.Fatalf("%d of %d bytes were sent, and the last flags are %v", len(joined), len(payload), last.Flags())
		}
	})
}

func TestDHCPRefusesAnotherAddress(t *testing.T) {
	for wanted, want := range map[netip.Addr]dhcpv4.MessageType{guest: dhcpv4.MessageTypeAck, server: dhcpv4.MessageTypeNak} {
		f := newFixture()
		f.link.receive(dhcp(t, dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest), dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(net.IP(wanted.AsSlice())))))
		reply, err := dhcpv4.FromBytes(f.sent()[0][header.EthernetMinimumSize+header.IPv4MinimumSize+header.UDPMinimumSize:])
		if err != nil || reply.MessageType() != want || (f.link.GuestMAC() != nil) != (wanted == guest) {
			t.Errorf("asking for %v gave %v and %v, and the lease is %v's", wanted, reply, err, f.link.GuestMAC())
		}
	}
}
