//go:build linux

package lab

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
)

// Addresses that are the same in every lab, and as in a Lima VM.
var (
	Gateway  = netip.MustParseAddr("192.168.5.2") // host.lima.internal
	Gateway6 = netip.MustParseAddr("fec0::2")     // QEMU's other address for the host; the next hop is fe80::2
	// QEMUListener is where the guest's nat rule sends queries for a [QEMU] upstream.
	QEMUListener = netip.AddrPortFrom(Gateway, 40053)
	// Resolver is where the service answers the guest.
	Resolver = netip.MustParseAddrPort("127.0.0.2:53")
)

// The public ranges are those set aside for documentation and benchmarks.
var internetRanges = []string{
	"198.51.100.0/24", "203.0.113.0/24", "198.18.0.0/15", "2001:db8::/32",
	"10.99.0.0/16", "fd99::/64", // a company's private network
}

// An Internet is a host that owns every address of the lab's public and
// private ranges, and the names that its upstream servers know.
type Internet struct {
	*Host
	Zone *Zone
}

// NewInternet makes an internet with no guest. Programs run in it reach its
// servers directly.
func NewInternet(t T) *Internet {
	t.Helper()
	in := &Internet{Host: NewHost(t), Zone: newZone(t)}
	in.Sysctl("net/ipv6/ip_nonlocal_bind", "1")
	for _, r := range internetRanges {
		in.MustRun("ip", "route", "add", "local", r, "dev", "lo")
	}
	// Programs ask for a family's addresses only if the host has one itself.
	in.addAddresses("lo", "198.51.100.1/32", "2001:db8::1/128")
	return in
}

// A Lab is a guest joined to an internet.
type Lab struct {
	Guest    *Host
	Internet *Internet
	Zone     *Zone          // the internet's
	Resolver netip.AddrPort // where the guest sends its queries
	Upstream *Upstream      // the one that services use unless told otherwise
	// Computer runs the gateway, and Card is the guest's link to it. Both are nil
	// unless the lab is from [NewBehindGateway].
	Computer *Host
	Card     *Card

	t     T
	veths atomic.Int32
}

// New makes a lab whose upstream server behaves as kind does. The guest's
// resolv.conf names [Resolver]. Unless kind is QEMU, the guest has no nftables
// rules, and so no connection tracking, until it gets a bridge.
func New(t T, kind Kind) *Lab {
	t.Helper()
	l := &Lab{Guest: NewHost(t), Internet: NewInternet(t), Resolver: Resolver, t: t}
	l.Zone = l.Internet.Zone
	l.Guest.Addr4, l.Guest.Addr6 = netip.MustParseAddr("192.168.5.15"), netip.MustParseAddr("fd00:5::15")
	l.Internet.join("wire", l.Guest)
	l.Internet.addAddresses("wire", "192.168.5.2/24", "fe80::2/64", "fec0::2/64", "fd00:5::2/64")
	// With only QEMU's site-local address, the kernel would prefer a bridge's as the source.
	l.Guest.addAddresses("eth0", "192.168.5.15/24", "fec0::15/64", "fd00:5::15/64")
	l.Guest.routeVia(Gateway, netip.MustParseAddr("fe80::2"))
	l.Guest.SetFile("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n192.168.5.2 host.lima.internal\n")
	l.Guest.SetNameservers(Resolver.Addr())
	l.Guest.awaitIPv6(Gateway6)
	l.Upstream = l.startUpstream(kind)
	return l
}

func (l *Lab) startUpstream(kind Kind) *Upstream {
	switch kind {
	case QEMU:
		u := l.Internet.Upstream(kind, QEMUListener)
		u.Addr = netip.MustParseAddrPort("192.168.5.3:53")
		l.Guest.Nft(`table ip nat {
			chain LIMADNS { ip daddr 192.168.5.3 meta l4proto { tcp, udp } th dport 53 dnat to ` + QEMUListener.String() + `; }
			chain PREROUTING { type nat hook prerouting priority -100; jump LIMADNS; }
			chain OUTPUT { type nat hook output priority -100; jump LIMADNS; }
		}`)
		return u
	case VZ:
		return l.Internet.Upstream(kind, netip.AddrPortFrom(Gateway, 53))
	default:
		return l.Internet.Upstream(kind, netip.MustParseAddrPort("198.51.100.53:53"))
	}
}

// A Bridge is a container network in the guest.
type Bridge struct {
	Addr4, Addr6 netip.Addr // the guest's addresses on it

	lab          *Lab
	name         string
	last4, last6 netip.Prefix // the latest addresses given out
}

// Docker adds the bridge docker0, on 172.17.0.0/16 and fd17::/64.
func (l *Lab) Docker() *Bridge {
	l.t.Helper()
	return l.Bridge("docker0", "172.17.0.1/16", "fd17::1/64")
}

// Bridge adds a bridge with the given addresses to the guest, and forwards and
// masquerades its traffic as Docker does.
func (l *Lab) Bridge(name, prefix4, prefix6 string) *Bridge {
	l.t.Helper()
	b := &Bridge{lab: l, name: name, last4: netip.MustParsePrefix(prefix4), last6: netip.MustParsePrefix(prefix6)}
	b.Addr4, b.Addr6 = b.last4.Addr(), b.last6.Addr()
	// A fixed hardware address keeps the bridge from changing it as containers come and go.
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr = name, append(net.HardwareAddr{2, 0x42}, b.Addr4.AsSlice()...)
	check(l.t, l.Guest.Netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}))
	l.Guest.addAddresses(name, prefix4, prefix6)
	l.Guest.Sysctl("net/ipv4/ip_forward", "1")
	l.Guest.Sysctl("net/ipv6/conf/all/forwarding", "1")
	l.Guest.Nft(fmt.Sprintf(`table inet docker { chain postrouting {
		type nat hook postrouting priority 100;
		ip saddr %v oifname != %q masquerade
		ip6 saddr %v oifname != %[2]q masquerade
	}; }`, b.last4.Masked(), name, b.last6.Masked()))
	return b
}

// Container adds a container to the bridge. As on Docker's default network,
// its resolv.conf names the guest's upstream server.
func (b *Bridge) Container() *Host {
	t, guest := b.lab.t, b.lab.Guest
	t.Helper()
	b.last4 = netip.PrefixFrom(b.last4.Addr().Next(), b.last4.Bits())
	b.last6 = netip.PrefixFrom(b.last6.Addr().Next(), b.last6.Bits())
	c := NewHost(t)
	c.Addr4, c.Addr6 = b.last4.Addr(), b.last6.Addr()
	veth := fmt.Sprint("veth", b.lab.veths.Add(1))
	guest.join(veth, c)
	check(t, guest.Netlink.LinkSetMaster(guest.link(veth), guest.link(b.name)))
	guest.addAddresses(veth)
	c.addAddresses("eth0", b.last4.String(), b.last6.String())
	c.routeVia(b.Addr4, b.Addr6)
	c.SetNameservers(b.lab.Upstream.Addr.Addr())
	if b.lab.Computer != nil {
		c.SetNameservers(Gateway)
	}
	c.awaitIPv6(b.Addr6)
	return c
}

// Remove deletes the bridge, which cuts its containers off.
func (b *Bridge) Remove() {
	b.lab.t.Helper()
	check(b.lab.t, b.lab.Guest.Netlink.LinkDel(b.lab.Guest.link(b.name)))
}

func (h *Host) link(name string) netlink.Link {
	h.t.Helper()
	link, err := h.Netlink.LinkByName(name)
	check(h.t, err)
	return link
}

// join wires a new interface of h to a new eth0 of peer.
func (h *Host) join(name string, peer *Host) {
	h.t.Helper()
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsFd(peer.net)
	check(h.t, h.Netlink.LinkAdd(veth))
}

// addAddresses brings an interface up with the given addresses.
func (h *Host) addAddresses(name string, prefixes ...string) {
	h.t.Helper()
	link := h.link(name)
	check(h.t, h.Netlink.LinkSetUp(link))
	for _, p := range prefixes {
		addr, err := netlink.ParseAddr(p)
		check(h.t, err)
		check(h.t, h.Netlink.AddrAdd(link, addr))
	}
}

func (h *Host) routeVia(gateways ...netip.Addr) {
	h.t.Helper()
	for _, gw := range gateways {
		check(h.t, h.Netlink.RouteAdd(&netlink.Route{LinkIndex: h.link("eth0").Attrs().Index, Gw: gw.AsSlice()}))
	}
}

// awaitIPv6 waits until a neighbour refuses a connection to a closed port. The
// kernel brings IPv6 up a moment after the link.
func (h *Host) awaitIPv6(neighbour netip.Addr) {
	h.t.Helper()
	Eventually(h.t, "IPv6 on a new link", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_, err := h.DialContext(ctx, "tcp", netip.AddrPortFrom(neighbour, 1).String())
		return Refused(err)
	})
}
