package firewall

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/internal/nft"
)

// survey learns which connections came from outside while no table of ours was
// watching, so that they survive it. After a mere restart the table's own list
// is kept: a fresh look could be fooled by a listener on an outbound connection's port.
func (f *Firewall) survey(old nft.Outline, restarted bool) {
	var err error
	if restarted {
		err = f.recallEarlier(old)
	} else {
		f.earlier = contents{}
		err = errors.Join(f.surveySockets(unix.AF_INET), f.surveySockets(unix.AF_INET6), f.surveyForwarded())
	}
	if err != nil {
		f.log.Warn("connections from outside that predate the rules may be cut", zap.Error(err))
	}
}

func (f *Firewall) recallEarlier(old nft.Outline) error {
	f.earlier = contents{}
	for _, name := range old.Sets {
		base, _, _ := strings.Cut(name, "_g")
		if base != setEarlier+nft.IPv4.Digit && base != setEarlier+nft.IPv6.Digit {
			continue
		}
		keys, err := f.reader.Keys(table.Name, name)
		if err != nil {
			return err
		}
		for key := range keys {
			f.earlier[base] = append(f.earlier[base], []byte(key))
		}
	}
	return nil
}

// firstEphemeralPort is where Linux, by default, starts to pick clients' ports.
const firstEphemeralPort = 32768

// surveySockets finds the guest's accepted TCP connections and its UDP clients.
func (f *Firewall) surveySockets(family uint8) error {
	tcp, tcpErr := netlink.SocketDiagTCP(family)
	listening := map[uint16][]net.IP{}
	for _, s := range tcp {
		if s.State == netlink.TCP_LISTEN {
			listening[s.ID.SourcePort] = append(listening[s.ID.SourcePort], s.ID.Source)
		}
	}
	for _, s := range tcp {
		accepted := s.State != netlink.TCP_LISTEN && slices.ContainsFunc(listening[s.ID.SourcePort], func(ip net.IP) bool {
			return ip.IsUnspecified() || ip.Equal(s.ID.Source)
		})
		if peer, _ := netip.AddrFromSlice(s.ID.Destination); accepted && !peer.IsLoopback() {
			f.earlier.add(setEarlier, peer.Unmap(), s.ID.DestinationPort, s.ID.SourcePort)
		}
	}
	udp, udpErr := netlink.SocketDiagUDP(family)
	for _, s := range udp {
		if s.ID.DestinationPort != 0 || s.ID.SourcePort >= firstEphemeralPort {
			f.seedPorts = append(f.seedPorts, nft.Port(s.ID.SourcePort))
		}
	}
	return errors.Join(tcpErr, udpErr)
}

// surveyForwarded finds the connections to containers' published ports, and their UDP clients.
func (f *Firewall) surveyForwarded() error {
	return f.reader.Flows(flagUpstream|flagInbound, func(flow nft.Flow) {
		inside := func(addr netip.Addr) bool {
			return slices.ContainsFunc(f.network.Subnets, func(p netip.Prefix) bool { return p.Contains(addr) })
		}
		if flow.TCP && flow.To != flow.NATTo && inside(flow.NATTo.Addr()) && !inside(flow.From.Addr()) {
			f.earlier.add(setEarlier, flow.From.Addr(), flow.From.Port(), flow.NATTo.Port())
		}
		if !flow.TCP && inside(flow.From.Addr()) && !inside(flow.NATTo.Addr()) {
			f.seedPorts = append(f.seedPorts, nft.Port(flow.NATFrom.Port()))
		}
	})
}
