package gateway

import (
	"net/netip"

	"github.com/limabean/limabean/policy"
)

// A peer is an address that flows are open to.
type peer struct {
	flows int
	own   bool // It belonged to the computer when a flow was opened.
}

// decide gives the policy's verdict on a destination.
func (g *Gateway) decide(protocol policy.Protocol, dest netip.AddrPort, own bool) policy.Decision {
	p, f := g.flow(protocol, dest, own)
	return p.Decide(f)
}

// flow returns the policy in force, and a flow as its Decide needs it.
func (g *Gateway) flow(protocol policy.Protocol, dest netip.AddrPort, own bool) (*policy.Policy, policy.Flow) {
	p, f := g.ledger.Flow(protocol, dest)
	f.CheckNames, f.Gateway, f.OwnAddr = true, true, own
	return p, f
}

// openFlow returns the facts of a TCP connection that is already counted in g.peers.
func (g *Gateway) openFlow(dest netip.AddrPort) (*policy.Policy, policy.Flow) {
	return g.flow(policy.TCP, dest, g.knownOwn(dest.Addr()))
}

func (g *Gateway) knownOwn(addr netip.Addr) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	p := g.peers[addr]
	return p != nil && p.own
}

// permit decides on a new flow, and reports what must be recorded.
func (g *Gateway) permit(protocol policy.Protocol, dest netip.AddrPort, own bool) bool {
	d := g.decide(protocol, dest, own)
	switch {
	case !d.Allowed:
		g.refuse(protocol, dest, g.ledger.NameFor(dest.Addr(), d.Verdict), d.Verdict)
	case d.Reason == policy.WhileLearning:
		g.cfg.Learned(policy.Connection{Client: g.cfg.Guest.Addr(), Dest: dest, Protocol: protocol, Names: g.ledger.Names(dest.Addr())})
	}
	return d.Allowed
}

func (g *Gateway) refuse(protocol policy.Protocol, dest netip.AddrPort, name policy.Name, v policy.Verdict) {
	g.cfg.Refused(policy.Refusal{Name: name, Dest: dest, Protocol: protocol, Client: g.cfg.Guest.Addr(), Reason: v.Reason, Rule: v.Rule})
}

// unsupported records a packet of another protocol, which no rule lets through.
func (g *Gateway) unsupported(dest netip.Addr) {
	g.refuse(policy.OtherProtocol, netip.AddrPortFrom(dest, 0), "", policy.Verdict{Reason: policy.UnsupportedProtocol})
}

// addPeer counts a flow to addr. The caller holds g.mu.
func (g *Gateway) addPeer(addr netip.Addr, own bool) {
	p := g.peers[addr]
	if p == nil {
		p = new(peer)
		g.peers[addr] = p
	}
	p.flows++
	p.own = p.own || own
}

// removePeer undoes addPeer. The caller holds g.mu.
func (g *Gateway) removePeer(addr netip.Addr) {
	if p := g.peers[addr]; p.flows > 1 {
		p.flows--
	} else {
		delete(g.peers, addr)
	}
}

func (g *Gateway) inUse() map[netip.Addr]bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	addrs := make(map[netip.Addr]bool, len(g.peers))
	for addr := range g.peers {
		addrs[addr] = true
	}
	return addrs
}
