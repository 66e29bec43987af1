package firewall

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/internal/nft"
	"github.com/limabean/limabean/policy"
)

// A Connection is one that the rules refused or, while learning, one that they would refuse later.
type Connection struct {
	Client  netip.Addr
	Dest    netip.AddrPort // with port 0 unless TCP or UDP
	Allowed bool
	Reason  policy.Reason
	// Name is the latest name that gave the address, or "" if there is none or an address rule decided.
	Name policy.Name
}

// reasonBypass explains the refusal of a packet that NAT should have brought to the service.
const reasonBypass policy.Reason = "bypassed the service"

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
	f.mu.Lock()
	p := f.policy
	f.mu.Unlock()
	flow := f.flow(p, protocol, packet.To)
	d := p.Decide(flow)
	c := Connection{Client: packet.From, Dest: packet.To, Allowed: packet.Label == labelSeen, Reason: d.Reason}
	switch {
	case c.Allowed && flow.Admission != policy.NotAdmitted:
		return // Its lookup has been recorded.
	case c.Allowed:
		c.Reason = policy.WhileLearning
	case d.Allowed || d.Reason == policy.ServiceDNS:
		c.Reason = reasonBypass
	}
	c.Name = f.ledger.NameFor(addr, d.Verdict)
	f.report(c)
}
