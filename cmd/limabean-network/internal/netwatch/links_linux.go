// Package netwatch follows the parts of the guest's network that the service
// depends on: container bridges, the gateway and the upstream DNS servers.
package netwatch

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Links describes the interfaces at one moment. Its lists are sorted.
type Links struct {
	// Bridges are the indexes of container bridges: those with no default route and no port to the outside.
	Bridges []int
	// Subnets are the ranges on those bridges.
	Subnets []netip.Prefix
	// Inside are the bridges' addresses, and ::1 if there is one. Link-local ones have their index as zone.
	Inside []netip.Addr
	// Own are all the guest's addresses.
	Own []netip.Addr
	// Gateways are the default routes' next hops.
	Gateways []netip.Addr
	// Host is what leads to the host's loopback: the gateways, and the site-local
	// range on the way there, all of which QEMU maps to ::1.
	Host []netip.Prefix
}

var siteLocal = netip.MustParsePrefix("fec0::/10")

// ReadLinks lists the interfaces.
func ReadLinks() (Links, error) {
	for tries := 1; ; tries++ {
		links, linkErr := netlink.LinkList()
		addrs, addrErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
		routes, routeErr := netlink.RouteList(nil, netlink.FAMILY_ALL)
		if err := errors.Join(linkErr, addrErr, routeErr); !errors.Is(err, netlink.ErrDumpInterrupted) || tries == 10 {
			return describe(links, addrs, routes), err
		}
	}
}

func describe(links []netlink.Link, addrs []netlink.Addr, routes []netlink.Route) (l Links) {
	outward := map[int]bool{}
	for _, hop := range defaultHops(routes) {
		outward[hop.LinkIndex] = true
		if gateway := toAddr(hop.Gw); gateway.IsValid() {
			l.Gateways = append(l.Gateways, gateway)
			l.Host = append(l.Host, netip.PrefixFrom(gateway, gateway.BitLen()))
		}
	}
	for _, link := range links {
		if kind := link.Type(); kind != "veth" && kind != "tuntap" {
			outward[link.Attrs().MasterIndex] = true
		}
	}
	for _, link := range links {
		if index := link.Attrs().Index; link.Type() == "bridge" && !outward[index] {
			l.Bridges = append(l.Bridges, index)
		}
	}
	for _, a := range addrs {
		addr := toAddr(a.IP)
		bits, _ := a.Mask.Size()
		subnet := netip.PrefixFrom(addr, bits).Masked()
		l.Own = append(l.Own, addr)
		switch inside := slices.Contains(l.Bridges, a.LinkIndex); {
		case inside && addr.Is6() && addr.IsLinkLocalUnicast():
			l.Inside = append(l.Inside, addr.WithZone(strconv.Itoa(a.LinkIndex)))
		case inside:
			l.Inside, l.Subnets = append(l.Inside, addr), append(l.Subnets, subnet)
		case addr == netip.IPv6Loopback():
			l.Inside = append(l.Inside, addr)
		case outward[a.LinkIndex] && siteLocal.Contains(addr):
			l.Host = append(l.Host, subnet)
		}
	}
	slices.Sort(l.Bridges)
	for _, list := range []*[]netip.Addr{&l.Inside, &l.Own, &l.Gateways} {
		slices.SortFunc(*list, netip.Addr.Compare)
		*list = slices.Compact(*list)
	}
	slices.SortFunc(l.Subnets, netip.Prefix.Compare)
	slices.SortFunc(l.Host, netip.Prefix.Compare)
	return l
}

func defaultHops(routes []netlink.Route) (hops []*netlink.NexthopInfo) {
	for _, r := range routes {
		if r.Dst != nil {
			if bits, _ := r.Dst.Mask.Size(); bits > 0 {
				continue
			}
		}
		hops = append(append(hops, &netlink.NexthopInfo{LinkIndex: r.LinkIndex, Gw: r.Gw}), r.MultiPath...)
	}
	return hops
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// FollowLinks calls changed whenever ReadLinks may give something new, until ctx ends.
// After any error, such as an overflow or a lack of descriptors, events may have
// been missed, so it starts afresh.
func FollowLinks(ctx context.Context, changed func() error) {
	for ctx.Err() == nil {
		followUntilError(ctx, changed)
		select {
		case <-ctx.Done():
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func followUntilError(ctx context.Context, changed func() error) {
	events, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK,
		unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE)
	if err != nil {
		return
	}
	stop := context.AfterFunc(ctx, events.Close)
	for err == nil {
		if err = changed(); err == nil {
			_, _, err = events.Receive()
		}
	}
	if stop() {
		events.Close()
	}
}
