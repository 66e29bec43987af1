package netwatch

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"
)

func TestOnlyBridgesWithNoWayOutAreInside(t *testing.T) {
	at := func(index, master int) netlink.LinkAttrs { return netlink.LinkAttrs{Index: index, MasterIndex: master} }
	addr := func(index int, cidr string) netlink.Addr {
		network, err := netlink.ParseIPNet(cidr)
		if err != nil {
			t.Fatal(err)
		}
		return netlink.Addr{LinkIndex: index, IPNet: network}
	}
	l := describe(
		[]netlink.Link{
			&netlink.Bridge{LinkAttrs: at(2, 0)}, // has the default routes
			&netlink.Bridge{LinkAttrs: at(3, 0)}, &netlink.Veth{LinkAttrs: at(4, 3)},
			&netlink.Bridge{LinkAttrs: at(5, 0)}, &netlink.Device{LinkAttrs: at(6, 5)},
		},
		[]netlink.Addr{addr(1, "::1/128"), addr(2, "fec0::15/64"), addr(3, "172.17.0.1/16"), addr(3, "fe80::1/64"), addr(5, "10.0.0.1/24")},
		[]netlink.Route{{LinkIndex: 2, Gw: net.ParseIP("192.168.5.2")}, {MultiPath: []*netlink.NexthopInfo{{LinkIndex: 2, Gw: net.ParseIP("fe80::2")}}}},
	)
	const want = "[3] [172.17.0.1 ::1 fe80::1%3] [172.17.0.0/16] [192.168.5.2/32 fe80::2/128 fec0::/64]"
	if got := fmt.Sprint(l.Bridges, l.Inside, l.Subnets, l.Host); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestUpstreamsAreNeverInsideTheGuest(t *testing.T) {
	const resolved = "nameserver 127.0.0.2\nnameserver 192.168.5.3\n"
	for first, want := range map[string]string{
		"nameserver 192.0.2.1\nnameserver 2001:db8::1\n": "[192.0.2.1:53 [2001:db8::1]:53] []",
		"nameserver 127.0.0.53\nsearch Corp.Test .\n":    "[192.168.5.3:53] [corp.test]",
		"nameserver 172.17.0.1\nnameserver 0.0.0.0\n":    "[192.168.5.3:53] []",
	} {
		dir := t.TempDir()
		files := []string{filepath.Join(dir, "missing"), filepath.Join(dir, "first"), filepath.Join(dir, "second")}
		for i, text := range []string{first, resolved} {
			if err := os.WriteFile(files[i+1], []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		servers, search, err := ReadServers(files, []netip.Addr{netip.MustParseAddr("172.17.0.1")})
		if got := fmt.Sprint(servers, search); got != want || err != nil {
			t.Errorf("%q gave %s, want %s", first, got, want)
		}
	}
}
