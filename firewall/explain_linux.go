package firewall

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/internal/ledger"
	"github.com/limabean/limabean/firewall/internal/nft"
	"github.com/limabean/limabean/policy"
)

// A Connection is one that the rules refused or, while learning, one that they would refuse later.
type Connection struct {
	Client  netip.Addr
	Dest    netip.AddrPort // with port 0 unless TCP or UDP
	Allowed bool
	Reason  policy.Reason
}

// The reasons for a refusal that aren't the policy's own.
const (
	reasonNoLookup policy.Reason = "no allowed lookup gave this address"
	reasonNotTCP   policy.Reason = "only TCP can be checked while locked"
	reasonBypass   policy.Reason = "bypassed the service"
)

// explain reports a logged packet, with the reason for its fate.
func (f *Firewall) explain(packet nft.Packet) {
	addr := packet.To.Addr()
	if addr.IsMulticast() || addr == netip.AddrFrom4([4]byte{255, 255, 255, 255}) {
		return // the system's own chatter, which no rule would allow
	}
	f.mu.Lock()
	p := f.policy
	ports, lookedUp := f.ledger.Ports(addr)
	f.mu.Unlock()

	c := Connection{Client: packet.From, Dest: packet.To, Allowed: packet.Label == labelSeen}
	switch verdict := p.Address(addr, packet.To.Port()); {
	case c.Allowed && lookedUp:
		return
	case c.Allowed:
		c.Reason = policy.WhileLearning
	case !verdict.Allowed && (verdict.Rule != nil || !lookedUp && verdict.Reason != policy.NotListed):
		c.Reason = verdict.Reason
	case packet.To.Port() == DNSPort:
		c.Reason = reasonBypass
	case !lookedUp:
		c.Reason = reasonNoLookup
	case !ledger.Covers(ports, packet.To.Port()):
		c.Reason = policy.PortNotAllowed
	case packet.Protocol != unix.IPPROTO_TCP:
		c.Reason = reasonNotTCP
	default:
		c.Reason = reasonBypass
	}
	f.report(c)
}
