//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

// The lab's programs are root, so these tests also show that root has no exemption.

func TestEveryOtherPacketIsRefused(t *testing.T) {
	w := start(t, allowOne)
	for _, h := range w.hosts {
		for _, a := range append(blockedAddrs, lab.Gateway, lab.Gateway6) {
			within(t, 500*time.Millisecond, "refusing a connection", func() {
				if _, err := h.Dial("tcp", at(a, 443)); !errors.Is(err, unix.ECONNREFUSED) {
					t.Fatalf("from %v to %v, want a reset, got: %v", h.Addr4, a, err)
				}
			})
			for _, port := range []uint16{echoPort, 67, 123, 443, 547, 853, 5353} {
				_, _ = w.open(h, "udp", at(a, port)).Write([]byte("secret"))
			}
			for _, protocol := range []int{unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6, unix.IPPROTO_GRE, unix.IPPROTO_SCTP} {
				must(t, h.Do(func() error { return sendRaw(protocol, a) }))
			}
		}
	}
	for _, group := range []string{"224.0.0.251", "192.168.5.255", "ff02::fb%2"} {
		_, _ = w.open(w.Guest, "udp", at(ip(group), 5353)).Write([]byte("secret"))
	}
	if seen := w.wire.Seen(); len(seen) > 0 {
		t.Errorf("packets left the guest: %v", seen)
	}
}

// sendRaw sends one packet of an IP protocol. A refusal is no error.
func sendRaw(protocol int, to netip.Addr) error {
	conn, err := net.DialIP(fmt.Sprint("ip:", protocol), nil, &net.IPAddr{IP: to.AsSlice()})
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write([]byte("a secret of more than a header's length")); !lab.Refused(err) {
		return err
	}
	return nil
}

func TestLocalTrafficKeepsWorking(t *testing.T) {
	w := start(t, "offline\n")
	hosts := append(w.hosts, w.bridge.Container())
	for _, h := range hosts {
		h.TCP(at(netip.IPv6Unspecified(), echoPort), lab.Echo)
	}
	for _, from := range hosts {
		targets := []netip.Addr{ip("127.0.0.1"), ip("::1"), w.bridge.Addr4, w.bridge.Addr6}
		for _, to := range hosts {
			targets = append(targets, to.Addr4, to.Addr6)
		}
		for _, a := range targets {
			if err := probe(from, "tcp", at(a, echoPort)); err != nil {
				t.Errorf("from %v: %v", from.Addr4, err)
			}
		}
	}
}

func TestDHCPAndNeighbourDiscoveryKeepWorking(t *testing.T) {
	w := start(t, allowOne)
	server := w.Internet.ListenUDP(at(netip.IPv4Unspecified(), 67))
	client := w.Guest.ListenUDP(at(w.Guest.Addr4, 68))
	must(t, errors.Join(server.SetDeadline(patiently()), client.SetDeadline(patiently())))
	for _, to := range []netip.Addr{ip("255.255.255.255"), lab.Gateway} {
		_, err := client.WriteToUDPAddrPort([]byte("renew"), at(to, 67))
		must(t, err)
		_, from, err := server.ReadFromUDPAddrPort(make([]byte, 16))
		must(t, err)
		_, err = server.WriteToUDPAddrPort([]byte("granted"), from)
		must(t, err)
		_, err = client.Read(make([]byte, 16))
		must(t, err)
	}
	_, _ = client.WriteToUDPAddrPort([]byte("secret"), at(blockedAddrs[0], 67))

	for _, h := range append(w.hosts, w.Internet.Host) {
		h.MustRun("ip", "neighbour", "flush", "all")
	}
	w.wantEnforcing()
	w.wantNoTrace()
}

// publish makes the container's echo server reachable at the guest's port 8007, as `docker run -p` does.
func (w *world) publish() {
	container := w.hosts[1]
	container.TCP(at(netip.IPv6Unspecified(), echoPort), lab.Echo)
	w.Guest.Nft(fmt.Sprintf(`table inet docker { chain prerouting {
		type nat hook prerouting priority -100;
		tcp dport 8007 dnat ip to %v
		tcp dport 8007 dnat ip6 to %v
	}; }`, at(container.Addr4, echoPort), at(container.Addr6, echoPort)))
}

func TestConnectionsFromOutsideAreAnswered(t *testing.T) {
	w := start(t, "offline\n")
	w.publish()
	for _, a := range []netip.Addr{w.Guest.Addr4, w.Guest.Addr6} {
		must(t, probe(w.Internet.Host, "tcp", w.Guest.TCP(at(a, 22), lab.Echo).Addr))
		must(t, probe(w.Internet.Host, "udp", w.Guest.UDP(at(a, 5000)).Addr))
		must(t, probe(w.Internet.Host, "tcp", at(a, 8007)))
		w.Internet.MustRun("busybox", "ping", "-c1", a.String())
	}
}

// The guest has no connection tracking until the service starts, and either end may speak next.
func TestEarlierConnectionFromOutsideSurvives(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.VZ, allowOne)
	sshd := w.Guest.Listen(at(netip.IPv6Unspecified(), 22))
	var speakers, listeners []net.Conn
	for _, a := range []netip.Addr{w.Guest.Addr4, w.Guest.Addr6} {
		for _, guestFirst := range []bool{false, true} {
			first := w.open(w.Internet.Host, "tcp", at(a, 22))
			second, err := sshd.Accept()
			must(t, err)
			defer second.Close()
			if guestFirst {
				first, second = second, first
			}
			speakers, listeners = append(speakers, first), append(listeners, second)
		}
	}
	for i := range listeners {
		go lab.Echo(listeners[i])
	}
	for _, step := range []func(){
		w.service.Start,
		func() { w.service.SetPolicy("locked\n" + allowBoth) },
		func() { w.service.Kill(); w.service.Start() },
		func() { w.Guest.Nft("flush ruleset"); w.awaitRepair(1) },
	} {
		step()
		for _, conn := range speakers {
			must(t, echo(conn))
		}
	}
}

func TestEarlierConnectionToAPublishedPortSurvives(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.VZ, allowOne).withContainer()
	w.publish()
	conns := []net.Conn{w.open(w.Internet.Host, "tcp", at(w.Guest.Addr4, 8007)), w.open(w.Internet.Host, "tcp", at(w.Guest.Addr6, 8007))}
	w.service.Start()
	for _, conn := range conns {
		must(t, echo(conn))
	}
}

func TestEarlierOutboundConnectionIsCut(t *testing.T) {
	t.Parallel()
	for _, tracked := range []bool{false, true} {
		t.Run(fmt.Sprint("tracked=", tracked), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, lab.VZ, allowOne)
			if tracked {
				w.withContainer()
			}
			talks := w.converse(blockedAddrs)
			w.service.Start()
			talks.wantCut()
		})
	}
}

func TestBridgesComeAndGo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.QEMU, allowOne).running(lab.Labserve)
	for _, b := range []struct{ name, v4, v6 string }{
		{"docker0", "172.17.0.1/16", "fd17::1/64"},
		{"docker0", "172.17.0.1/16", "fd17::1/64"},
		{"docker0", "10.200.0.1/24", "fd18::1/64"},
		{"br-5f3a", "192.0.2.1/24", "fd19::1/64"},
	} {
		bridge := w.Bridge(b.name, b.v4, b.v6)
		w.hosts = []*lab.Host{bridge.Container()}
		lab.Eventually(t, "the service to listen on "+b.v4, func() bool {
			listeners := w.service.Status().Listeners
			return slices.Contains(listeners, at(bridge.Addr4, 53).String()) && slices.Contains(listeners, at(bridge.Addr6, 53).String())
		})
		w.wantEnforcing()
		bridge.Remove()
		lab.Eventually(t, "the listener to close", func() bool {
			return !slices.Contains(w.service.Status().Listeners, at(bridge.Addr4, 53).String())
		})
	}
	w.wantNoTrace()
}

func TestUnknownBridgeIsClosed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.QEMU, allowOne).running(lab.Network)
	w.service.Kill()
	w.withContainer().wantBlocked(blockedAddrs...)
	if r := w.hosts[1].Run("dig", "+tries=1", "+time=1", "blocked.test"); r.Code == 0 {
		t.Errorf("the container got an answer: %v", r)
	}
	w.wantNoTrace()
}

func TestOtherTablesAreLeftAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.QEMU, allowOne).withContainer()
	list := func() string { return w.Guest.Nft("list table ip nat") + w.Guest.Nft("list table inet docker") }
	before := list()
	w.running(lab.Network).wantEnforcing()
	w.service.SetPolicy("open\n")
	w.service.Stop()
	if after := list(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
	if tables := w.Guest.Nft("list tables"); strings.Count(tables, "\n") != 3 || !strings.Contains(tables, "table inet limabean\n") {
		t.Errorf("the tables are:\n%s", tables)
	}
}
