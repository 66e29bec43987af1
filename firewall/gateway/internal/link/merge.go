package link

import (
	"bytes"
	"math"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// A merger joins consecutive TCP segments of one connection, because the stack's
// cost is for each segment and not for each byte. Its slices point into the
// batch that is being received.
type merger struct {
	last     header.IPv4 // The merged segment has this packet's headers. It is nil when there is none.
	sequence uint32      // of the first payload
	payloads [][]byte
	size     int // of the payloads
}

func (l *Link) receiveTCP(ip header.IPv4) {
	tcp := header.TCP(ip.Payload())
	if len(tcp) < header.TCPMinimumSize || tcp.DataOffset() < header.TCPMinimumSize || int(tcp.DataOffset()) > len(tcp) {
		return
	}
	m := &l.merged
	if !m.continuedBy(ip, tcp) {
		l.flushMerged()
		m.sequence = tcp.SequenceNumber()
	}
	m.last = ip
	if payload := tcp.Payload(); len(payload) > 0 {
		m.payloads, m.size = append(m.payloads, payload), m.size+len(payload)
	}
}

// continuedBy reports whether the stack would learn as much from the merged
// segment as from both. A duplicate ACK signals loss, so it is never merged.
func (m *merger) continuedBy(ip header.IPv4, tcp header.TCP) bool {
	if m.last == nil {
		return false
	}
	last := header.TCP(m.last.Payload())
	newlyAcked := int32(tcp.AckNumber() - last.AckNumber())
	return bytes.Equal(ip.DestinationAddressSlice(), m.last.DestinationAddressSlice()) &&
		tcp.SourcePort() == last.SourcePort() && tcp.DestinationPort() == last.DestinationPort() &&
		last.Flags()&^header.TCPFlagPsh == header.TCPFlagAck &&
		tcp.Flags()&^(header.TCPFlagPsh|header.TCPFlagFin) == header.TCPFlagAck &&
		tcp.DataOffset() == last.DataOffset() &&
		tcp.SequenceNumber() == m.sequence+uint32(m.size) &&
		(newlyAcked > 0 || newlyAcked == 0 && len(tcp.Payload()) > 0) &&
		m.size+len(ip) <= math.MaxUint16
}

// flushMerged delivers the merged segment. The stack would keep all of a segment
// that begins inside a connection's window, so what exceeds the window is cut off.
func (l *Link) flushMerged() {
	m := &l.merged
	if m.last == nil {
		return
	}
	tcp := header.TCP(m.last.Payload())
	id := stack.TransportEndpointID{
		LocalAddress: m.last.DestinationAddress(), LocalPort: tcp.DestinationPort(),
		RemoteAddress: m.last.SourceAddress(), RemotePort: tcp.SourcePort(),
	}
	room, established := MinWindow, true
	if m.size > 0 || tcp.Flags().Contains(header.TCPFlagFin) {
		room, established = l.cfg.Window(id, m.sequence, m.size)
	}
	size := min(m.size, room)
	if size < m.size {
		tcp.SetFlags(uint8(tcp.Flags() &^ header.TCPFlagFin))
	}
	headers := m.last[:header.IPv4MinimumSize+tcp.DataOffset()]
	tcp.SetSequenceNumber(m.sequence)
	if flags := tcp.Flags(); !established && flags&^(header.TCPFlagPsh|header.TCPFlagFin) == header.TCPFlagAck {
		// If the segment that completes a handshake brings more than its ACK, the
		// stack charges it to the receive buffer twice and credits it once. A small
		// window then never opens again. So the ACK goes first, by itself.
		tcp.SetFlags(uint8(header.TCPFlagAck))
		headers.SetTotalLength(uint16(len(headers)))
		l.deliver(buffer.MakeWithData(headers))
		tcp.SetFlags(uint8(flags))
	}
	headers.SetTotalLength(uint16(len(headers) + size))

	// With its payload in the same view, the stack would copy it all to read a header.
	packet := buffer.MakeWithData(headers)
	if size > 0 {
		payload := buffer.NewView(size)
		for _, part := range m.payloads {
			_, _ = payload.Write(part[:min(len(part), size-payload.Size())]) // There is room.
		}
		rest := buffer.MakeWithView(payload)
		packet.Merge(&rest)
	}
	*m = merger{payloads: m.payloads[:0]}
	if l.deliver(packet); size >= room/2 {
		l.cfg.Filled(id)
	}
}
