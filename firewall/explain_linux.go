package firewall

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/internal/nft"
	"github.com/limabean/limabean/policy"
)

var protocols = map[uint8]policy.Protocol{
	unix.IPPROTO_TCP: policy.TCP, unix.IPPROTO_UDP: policy.UDP, unix.IPPROTO_ICMP: policy.ICMP, unix.IPPROTO_ICMPV6: policy.ICMP,
}

// explain reports a logged packet, with the reason for its verdict.
func (f *Firewall) explain(packet nft.Packet) {
	addr := packet.To.Addr()
	if addr.IsMulticast() || addr == netip.AddrFrom4([4]byte{255, 255, 255, 255}) {
		return // The system sends these by itself, and no rule would allow them.
	}
	protocol, known := protocols[packet.Protocol]
	if !known {
		protocol = policy.OtherProtocol
	}
	if packet.Label == labelSeen {
		f.learned(policy.Connection{Client: packet.From, Dest: packet.To, Protocol: protocol, Names: f.ledger.Names(addr)})
		return
	}
	p, flow := f.flow(protocol, packet.To)
	d := p.Decide(flow)
	r := policy.Refusal{Client: packet.From, Dest: packet.To, Protocol: protocol, Name: f.ledger.NameFor(addr, d.Verdict), Reason: d.Reason, Rule: d.Rule}
	if d.Allowed || d.Reason == policy.ServiceDNS {
		r.Reason = policy.BypassedService
	}
	f.refused(r)
}
