package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_log.h.
const (
	logGroup = 0x4c42

	logMsgConfig  = 1
	logCfgCommand = 1
	logCfgMode    = 2
	logCmdBind    = 1
	logCopyPacket = 2
	logPayload    = 9
	logPrefix     = 10

	headerBytes = 64 // enough for the ports after an IPv4 header of any length
)

// A Packet is the head of a packet that a Log statement reported.
type Packet struct {
	Label    string
	Protocol uint8
	From     netip.Addr
	To       netip.AddrPort // with port 0 unless TCP or UDP
}

// A PacketLog receives what Log statements report.
type PacketLog struct{ *Reader }

// OpenPacketLog subscribes to the log. A network namespace can have one subscriber.
func OpenPacketLog() (*PacketLog, error) {
	r, err := NewReader()
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		r.handle.Socket.SetReceiveBufferSize(1<<20, false),
		r.ask(unix.NFNL_SUBSYS_ULOG<<8|logMsgConfig, unix.NLM_F_ACK, &nl.Nfgenmsg{ResId: nl.Swap16(logGroup)}, func(attributes) {},
			nl.NewRtAttr(logCfgCommand, []byte{logCmdBind}),
			nl.NewRtAttr(logCfgMode, append(nl.BEUint32Attr(headerBytes), logCopyPacket, 0))),
	)
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("subscribing to netfilter's log: %w", err)
	}
	return &PacketLog{r}, nil
}

// Receive passes packets to each until the log is closed or fails.
// Packets that come faster than that are dropped, and lost is called.
func (l *PacketLog) Receive(each func(Packet), lost func()) error {
	for {
		messages, _, err := l.handle.Socket.Receive()
		if errors.Is(err, unix.ENOBUFS) {
			lost()
		} else if err != nil {
			return err
		}
		for _, m := range messages {
			if m.Header.Type != unix.NFNL_SUBSYS_ULOG<<8 {
				continue
			}
			a := attributes(m.Data[nl.SizeofNfgenmsg:])
			if packet, ok := parsePacket(a.get(logPayload)); ok {
				packet.Label = a.text(logPrefix)
				each(packet)
			}
		}
	}
}

func parsePacket(b []byte) (p Packet, ok bool) {
	var to netip.Addr
	switch {
	case len(b) >= 20 && b[0]>>4 == 4:
		p.Protocol, p.From, to = b[9], netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
		b = b[min(len(b), 4*int(b[0]&0xf)):]
	case len(b) >= 40 && b[0]>>4 == 6:
		p.Protocol, p.From, to = b[6], netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
		b = b[40:]
	default:
		return p, false
	}
	var port uint16
	if len(b) >= 4 && (p.Protocol == unix.IPPROTO_TCP || p.Protocol == unix.IPPROTO_UDP) {
		port = binary.BigEndian.Uint16(b[2:])
	}
	p.To = netip.AddrPortFrom(to, port)
	return p, true
}
