//go:build linux

package gateway

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy/setup"
)

// These build frames as root in the guest can. They have no checksums, which the gateway doesn't read.

const (
	ipOffset      = 14
	moreFragments = 0x2000

	flagSYN = 0x02
	flagACK = 0x10
)

var be = binary.BigEndian

func (w *world) ipFrame(protocol byte, from, to netip.Addr, payload []byte) []byte {
	header := []byte{0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol, 0, 0}
	be.PutUint16(header[2:], uint16(20+len(payload)))
	return slices.Concat([]byte{2, 'L', 'B', 0, 0, 2}, w.Card.MAC, []byte{8, 0}, header, from.AsSlice(), to.AsSlice(), payload)
}

// fragment turns a frame into a fragment. The offset is in units of 8 bytes, and may have moreFragments.
func fragment(frame []byte, id, offset uint16) []byte {
	be.PutUint16(frame[ipOffset+4:], id)
	be.PutUint16(frame[ipOffset+6:], offset)
	return frame
}

func udpDatagram(from, to uint16, payload []byte) []byte {
	udp := be.AppendUint16(be.AppendUint16(be.AppendUint16(nil, from), to), uint16(8+len(payload)))
	return slices.Concat(udp, []byte{0, 0}, payload)
}

func tcpSegment(from, to uint16, sequence, ack uint32, flags byte, payload []byte) []byte {
	tcp := be.AppendUint32(be.AppendUint32(be.AppendUint16(be.AppendUint16(nil, from), to), sequence), ack)
	return slices.Concat(tcp, []byte{5 << 4, flags, 0xff, 0xff, 0, 0, 0, 0}, payload)
}

func (w *world) udpFrame(port uint16, to netip.AddrPort, payload []byte) []byte {
	return w.ipFrame(unix.IPPROTO_UDP, setup.GuestAddr, to.Addr(), udpDatagram(port, to.Port(), payload))
}

func (w *world) synFrame(port uint16, to netip.AddrPort) []byte {
	return w.ipFrame(unix.IPPROTO_TCP, setup.GuestAddr, to.Addr(), tcpSegment(port, to.Port(), 1, 0, flagSYN, nil))
}
