package nft

import (
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Flow is a connection that conntrack knows.
type Flow struct {
	TCP bool
	// From and To are as the first packet had them. NATFrom and NATTo are the same after NAT.
	From, To, NATFrom, NATTo netip.AddrPort
}

const (
	ctaMarkMask  = 21
	tcpLastAlive = 5 // TCP_CONNTRACK_CLOSE_WAIT; later states carry no more data
)

// Flows calls each for the live flows whose conntrack mark has none of the given bits.
func (r *Reader) Flows(without uint32, each func(Flow)) error {
	return r.ask(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, &nl.Nfgenmsg{}, func(a attributes) {
		if a.get(nl.CTA_PROTOINFO).get(nl.CTA_PROTOINFO_TCP).number(nl.CTA_PROTOINFO_TCP_STATE) > tcpLastAlive {
			return
		}
		original := a.get(nl.CTA_TUPLE_ORIG)
		flow := Flow{TCP: original.get(nl.CTA_TUPLE_PROTO).number(nl.CTA_PROTO_NUM) == unix.IPPROTO_TCP}
		flow.From, flow.To = ends(original)
		flow.NATTo, flow.NATFrom = ends(a.get(nl.CTA_TUPLE_REPLY))
		each(flow)
	}, nl.NewRtAttr(nl.CTA_MARK, nl.BEUint32Attr(0)), nl.NewRtAttr(ctaMarkMask, nl.BEUint32Attr(without)))
}

func ends(tuple attributes) (from, to netip.AddrPort) {
	var src, dst netip.Addr
	for kind, value := range tuple.get(nl.CTA_TUPLE_IP).all() {
		switch kind {
		case nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC:
			src, _ = netip.AddrFromSlice(value)
		case nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST:
			dst, _ = netip.AddrFromSlice(value)
		}
	}
	ports := tuple.get(nl.CTA_TUPLE_PROTO)
	return netip.AddrPortFrom(src, uint16(ports.number(nl.CTA_PROTO_SRC_PORT))),
		netip.AddrPortFrom(dst, uint16(ports.number(nl.CTA_PROTO_DST_PORT)))
}
