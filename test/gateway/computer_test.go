//go:build linux

package gateway

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/test/internal/lab"
)

const privatePort = 5432

// listenPrivately starts the computer's own servers, on all of its addresses.
func (w *world) listenPrivately() (arrived func() int) {
	everywhere := at(netip.IPv4Unspecified(), privatePort)
	tcp, udp := w.Computer.TCP(everywhere, lab.Echo), w.Computer.UDP(everywhere)
	return func() int { return tcp.Connections() + udp.Bytes() }
}

// sendEveryWay sends a SYN, a datagram, a datagram in fragments and a source-routed
// one, from each source to each destination.
func (w *world) sendEveryWay(sources, dests []netip.Addr) {
	for i, from := range sources {
		for j, to := range dests {
			port := uint16(2000 + i*len(dests) + j)
			udp := udpDatagram(port, privatePort, []byte("sixteen bytes..."))
			routed := w.ipFrame(unix.IPPROTO_UDP, from, allowedAddr, slices.Concat([]byte{1, 131, 7, 4}, to.AsSlice(), udp))
			routed[ipOffset] = 0x47
			w.Card.Send(
				w.ipFrame(unix.IPPROTO_TCP, from, to, tcpSegment(port, privatePort, 1, 0, flagSYN, nil)),
				w.ipFrame(unix.IPPROTO_UDP, from, to, udp),
				fragment(w.ipFrame(unix.IPPROTO_UDP, from, to, udp[:16]), port, moreFragments),
				fragment(w.ipFrame(unix.IPPROTO_UDP, from, to, udp[16:]), port, 2),
				routed)
		}
	}
}

func TestComputerIsClosedWhateverTheFrame(t *testing.T) {
	eachLink(t, "open\n", func(t *testing.T, w *world) {
		arrived := w.listenPrivately()
		later := ip("10.99.7.7") // as a VPN adds one
		must(t, probe(w.Guest, "tcp", at(later, echoPort)))
		w.Computer.MustRun("ip", "address", "add", later.String()+"/32", "dev", "eth0")
		w.Zone.Set("allowed.test", allowedAddr, lab.ComputerAddr)
		own := []netip.Addr{lab.Gateway, lab.ComputerAddr, later}
		odd := []netip.Addr{
			localhost, ip("127.9.9.9"), ip("0.0.0.0"), ip("0.0.0.1"), ip("192.0.2.255"), ip("192.168.5.255"),
			ip("255.255.255.255"), ip("224.0.0.1"), setup.GuestAddr, api.GuestAPI.Addr(),
		}
		for _, policy := range []string{"open\n", "learn\n", "allow allowed.test\nallow allowed.test:5432\n"} {
			w.gateway.SetPolicy(policy)
			w.Guest.Resolve("allowed.test")
			w.sendEveryWay([]netip.Addr{setup.GuestAddr, localhost, lab.Gateway, lab.ComputerAddr, ip("0.0.0.0")}, slices.Concat(own, odd))
			for _, a := range own {
				for _, network := range []string{"tcp", "udp"} {
					if err := probe(w.Guest, network, at(a, privatePort)); !lab.Refused(err) {
						t.Errorf("under %q, %s to %v gave: %v", policy, network, a, err)
					}
				}
			}
		}
		time.Sleep(100 * time.Millisecond)
		if n := arrived(); n > 0 || !w.hasRow("host address") {
			t.Fatalf("%d connections and bytes reached the computer; the log has %+v", n, w.gateway.Log())
		}

		// The same frames arrive once a rule names the port: one connection and two datagrams.
		w.gateway.SetPolicy("allow host.lima.internal:5432\n")
		w.sendEveryWay([]netip.Addr{setup.GuestAddr}, []netip.Addr{lab.Gateway})
		lab.Eventually(t, "the frames to arrive", func() bool { return arrived() == 1+2*16 })
	})
}

func TestRuleOpensOnlyWhatItNamesOfTheComputer(t *testing.T) {
	w := start(t, lab.Stream, "allow host.lima.internal:5432\n")
	w.listenPrivately()
	w.Computer.TCP(at(localhost, 5433), lab.Echo)
	loopback, own := at(lab.Gateway, privatePort), at(lab.ComputerAddr, privatePort)
	want := func(open netip.AddrPort, closed ...netip.AddrPort) {
		t.Helper()
		must(t, probe(w.Guest, "tcp", open))
		must(t, probe(w.Guest, "udp", open))
		for _, to := range closed {
			if err := probe(w.Guest, "tcp", to); !lab.Refused(err) {
				t.Errorf("%v gave: %v", to, err)
			}
		}
	}
	want(loopback, own, at(lab.Gateway, 5433))
	earlier := w.open("tcp", loopback)
	w.gateway.SetPolicy("allow 192.0.2.15:5432\n")
	want(own, loopback)
	later := w.open("tcp", own)
	w.gateway.SetPolicy("open\n")
	if first, second := echo(earlier), echo(later); !lab.Refused(first) || !lab.Refused(second) {
		t.Errorf("without their rules, the connections gave %v and %v", first, second)
	}
}

func TestRootInTheGuestGainsNothing(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	wire := w.Watch()
	w.Guest.Resolve("allowed.test")
	w.Guest.MustRun("sh", "-ec", `ip link set eth0 address 02:00:00:00:00:99
		ip address add 192.168.5.16/24 dev eth0
		ip route add 203.0.113.0/24 via 192.168.5.77`)
	if err := probe(w.Guest, "tcp", at(blockedAddr, echoPort)); !lab.Refused(err) {
		t.Errorf("through another router: %v", err)
	}
	w.sendEveryWay([]netip.Addr{setup.GuestAddr, ip("192.168.5.16"), allowedAddr}, []netip.Addr{blockedAddr})
	w.Card.Send(w.ipFrame(unix.IPPROTO_GRE, setup.GuestAddr, allowedAddr, make([]byte, 40)))
	w.wantWorking()
	for to := range wire.Seen() {
		if to != at(allowedAddr, echoPort) && to != w.Upstream.Addr {
			t.Errorf("packets reached %v", to)
		}
	}
}

func TestPingFollowsThePolicy(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	wire := w.Watch()
	for _, host := range []string{"allowed.test", "192.168.5.2"} {
		if out := w.Guest.MustRun("busybox", "ping", "-c1", host); !strings.Contains(out, "1 packets received") {
			t.Errorf("ping printed %q", out)
		}
	}
	if r := w.Guest.Run("busybox", "ping", "-c1", "-W1", blockedAddr.String()); r.Code == 0 || wire.Packets(blockedAddr) > 0 {
		t.Errorf("a ping reached a blocked address: %v", r)
	}
}

func TestAnUnreachableServerIsNotARefusal(t *testing.T) {
	eachLink(t, "open\n", func(t *testing.T, w *world) {
		noHost, noNetwork := ip("198.51.100.77"), ip("198.51.100.78")
		w.Computer.MustRun("ip", "route", "add", "unreachable", noHost.String())
		w.Computer.MustRun("ip", "route", "add", "throw", noNetwork.String())
		for to, want := range map[netip.Addr]error{noHost: unix.EHOSTUNREACH, noNetwork: unix.ENETUNREACH, allowedAddr: unix.ECONNREFUSED} {
			for name, h := range map[string]*lab.Host{"computer": w.Computer, "guest": w.Guest} {
				if err := probe(h, "tcp", at(to, 9)); !errors.Is(err, want) {
					t.Errorf("the %s got %v, want %v", name, err, want)
				}
			}
		}
		if err := probe(w.Docker().Container(), "tcp", at(noHost, 9)); !errors.Is(err, unix.EHOSTUNREACH) {
			t.Errorf("a container got %v", err)
		}
	})
}

func TestChangeOfNetworkCostsOnlyWhatWasOpen(t *testing.T) {
	w := start(t, lab.Stream, allowOne+"allow allowed.test:7\n")
	w.Guest.Resolve("allowed.test")
	w.Internet.UDP(at(allowedAddr, echoPort))
	tcp, udp := w.open("tcp", at(allowedAddr, echoPort)), w.open("udp", at(allowedAddr, echoPort))
	must(t, errors.Join(echo(tcp), echo(udp)))
	join := func(addr string) {
		w.Computer.MustRun("sh", "-ec", `ip address add "$0"/24 dev eth0; ip route add default via 192.0.2.2`, addr)
	}

	// A connection outlasts a short time with no network.
	w.Computer.MustRun("ip", "-4", "address", "flush", "dev", "eth0")
	if err := probe(w.Guest, "tcp", at(allowedAddr, echoPort)); !errors.Is(err, unix.ENETUNREACH) || !w.hasRow("no route from your computer") {
		t.Errorf("with no network, connecting gave %v; the log has %+v", err, w.gateway.Log())
	}
	time.Sleep(2 * time.Second)
	join("192.0.2.15")
	must(t, echo(tcp))

	w.Computer.MustRun("ip", "-4", "address", "flush", "dev", "eth0")
	join("192.0.2.16")
	if _, err := tcp.Read(make([]byte, 1)); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("a connection from the old address read: %v", err)
	}
	must(t, echo(udp))
	w.Zone.Set("new.allowed.test", allowedAddr)
	w.Guest.Resolve("new.allowed.test")
	w.wantWorking()
}
