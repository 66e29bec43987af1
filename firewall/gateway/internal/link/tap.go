package link

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// On a tap device, each frame follows a struct virtio_net_hdr. All zeros mean a complete frame.
const (
	virtioSize        = 10
	virtioNeedsCsum   = 1 // in the first byte
	virtioSegmentsTCP = 1 // in the second
)

// NewTap returns the device for a tap that was opened with IFF_VNET_HDR.
func NewTap(f *os.File, mtu int) *Device {
	d := NewPackets(f, mtu)
	d.virtio = make([]byte, virtioSize)
	return d
}

// writeTap sends a TCP packet from the stack's own buffers, and leaves its
// checksum and segmentation to the kernel, which skips both for a local socket.
// A tap never blocks a writer, so the packet needs no queue.
func (d *Device) writeTap(to mac, p *stack.PacketBuffer) {
	const tcpStart = header.EthernetMinimumSize + header.IPv4MinimumSize
	head := append(make([]byte, 0, virtioSize+header.EthernetMinimumSize), virtioNeedsCsum, 0)
	if p.Data().Size() > int(p.GSOOptions.MSS) {
		head[1] = virtioSegmentsTCP
	}
	for _, field := range []int{tcpStart + len(p.TransportHeader().Slice()), int(p.GSOOptions.MSS), tcpStart, header.TCPChecksumOffset} {
		head = binary.NativeEndian.AppendUint16(head, uint16(field))
	}
	d.writev(append([][]byte{appendEthernet(head, to, header.IPv4ProtocolNumber)}, p.AsSlices()...))
}

func (d *Device) writev(parts [][]byte) {
	_ = d.raw.Control(func(fd uintptr) { _, _ = unix.Writev(int(fd), parts) }) // Like any link, it may lose a frame.
}
