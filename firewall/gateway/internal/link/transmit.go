package link

import (
	"context"
	"sync"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

const (
	// maxQueued bounds the memory of what waits for a guest that isn't reading.
	// Past it packets are dropped, so that such a guest can't block the stack.
	maxQueued = 8 << 20
	// queuedOverhead is about what a queued packet takes beside its bytes.
	queuedOverhead = 512
)

// An outgoing is a packet of the stack's, or else frames that the link built.
type outgoing struct {
	packet *stack.PacketBuffer
	batch  []byte
}

type queue struct {
	wake chan struct{}

	mu    sync.Mutex
	items []outgoing
	size  int
}

// WritePackets queues the stack's packets, or writes them to a tap. It never blocks.
func (l *Link) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	to, d := l.guestMAC.Load(), l.device.Load()
	if to == nil {
		l.askForGuest()
		return packets.Len(), nil
	}
	for _, p := range packets.AsSlice() {
		if d != nil && d.virtio != nil && p.GSOOptions.NeedsCsum {
			d.writeTap(*to, p)
		} else if !l.enqueue(outgoing{packet: p.IncRef()}) {
			p.DecRef()
		}
	}
	return packets.Len(), nil
}

// enqueue reports whether there was room.
func (l *Link) enqueue(item outgoing) bool {
	size := queuedOverhead + cap(item.batch)
	if item.packet != nil {
		size += item.packet.Size()
	}
	q := &l.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.size+size > maxQueued {
		return false
	}
	q.items, q.size = append(q.items, item), q.size+size
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return true
}

// take returns the queued items, and reuses the memory of empty for the next.
func (q *queue) take(empty []outgoing) []outgoing {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items, q.size = empty, 0
	return items
}

// transmit writes the queue to the device, in as few calls as it can, until ctx ends.
func (l *Link) transmit(ctx context.Context, d *Device) {
	var items []outgoing
	var batch []byte
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.queue.wake:
		}
		items = l.queue.take(items[:0])
		to := l.guestMAC.Load()
		for i, item := range items {
			batch = append(batch, item.batch...)
			if item.packet != nil {
				if to != nil {
					batch = appendPacket(batch, *to, item.packet)
				}
				item.packet.DecRef()
			}
			if len(batch) >= batchSize || i == len(items)-1 {
				d.write(batch)
				batch = batch[:0]
			}
		}
		clear(items)
	}
}

// appendPacket adds the frames of a packet to a batch. The stack leaves it to
// the link to split a TCP segment at the MSS, and to checksum it.
func appendPacket(batch []byte, to mac, p *stack.PacketBuffer) []byte {
	views, skip := p.AsViewList()
	source := cursor{view: views.Front()}
	source.skip(skip)
	var frame []byte
	if !p.GSOOptions.NeedsCsum {
		batch, frame = appendFrame(batch, to, header.IPv4ProtocolNumber, p.Size())
		source.read(frame)
		return batch
	}

	var room [header.IPv4MinimumSize + header.TCPHeaderMaximumSize]byte
	left := p.Data().Size()
	headers := header.IPv4(room[:p.Size()-left])
	source.read(headers)
	pseudoHeader := header.PseudoHeaderChecksum(header.TCPProtocolNumber, headers.SourceAddress(), headers.DestinationAddress(), 0)
	mss := int(p.GSOOptions.MSS)
	if mss == 0 {
		mss = left
	}
	for sent := 0; sent == 0 || left > 0; sent += max(mss, 1) {
		size := min(left, mss)
		left -= size
		batch, frame = appendFrame(batch, to, header.IPv4ProtocolNumber, len(headers)+size)
		source.read(frame[copy(frame, headers):])

		ip, tcp := header.IPv4(frame), header.TCP(frame[header.IPv4MinimumSize:])
		ip.SetTotalLength(uint16(len(ip)))
		ip.SetChecksum(0)
		ip.SetChecksum(^ip.CalculateChecksum())
		tcp.SetSequenceNumber(tcp.SequenceNumber() + uint32(sent))
		if left > 0 {
			tcp.SetFlags(uint8(tcp.Flags() &^ (header.TCPFlagPsh | header.TCPFlagFin)))
		}
		tcp.SetChecksum(0)
		tcp.SetChecksum(^checksum.Checksum(tcp, checksum.Combine(pseudoHeader, uint16(len(tcp)))))
	}
	return batch
}

// A cursor reads a packet's bytes from its views without changing them.
type cursor struct {
	view   *buffer.View
	offset int
}

// next returns up to n of the bytes that are left, of which there must be some.
func (c *cursor) next(n int) []byte {
	for c.offset == c.view.Size() {
		c.view, c.offset = c.view.Next(), 0
	}
	rest := c.view.AsSlice()[c.offset:]
	n = min(n, len(rest))
	c.offset += n
	return rest[:n]
}

func (c *cursor) skip(n int) {
	for n > 0 {
		n -= len(c.next(n))
	}
}

func (c *cursor) read(b []byte) {
	for len(b) > 0 {
		b = b[copy(b, c.next(len(b))):]
	}
}
