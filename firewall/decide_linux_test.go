package firewall

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy"
)

// An outcome is where the kernel sent a flow's first packet.
type outcome string

const (
	nowhere     outcome = "nowhere"
	toServer    outcome = "to the server"
	toNameCheck outcome = "to the name check"
	toResolver  outcome = "to the resolver"
)

// A wire is the namespace's default route, a veth pair whose far end discards
// everything, with a packet socket that sees what any interface sends.
type wire struct {
	*fixture
	tap      int
	lastPort int
}

func newWire(f *fixture) *wire {
	near := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "near"}, PeerName: "far"}
	f.must(netlink.LinkAdd(near))
	f.t.Cleanup(func() { f.must(netlink.LinkDel(near)) })
	f.must(netlink.LinkSetARPOff(near))
	for _, name := range []string{"lo", "far", "near"} {
		f.must(netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}))
	}
	for own, all := range map[string]string{"192.0.2.15/24": "0.0.0.0/0", "2001:db8:f::15/64": "::/0"} {
		addr, err := netlink.ParseAddr(own)
		f.must(err)
		addr.Flags = unix.IFA_F_NODAD
		f.must(netlink.AddrAdd(near, addr))
		dst, err := netlink.ParseIPNet(all)
		f.must(err)
		f.must(netlink.RouteAdd(&netlink.Route{LinkIndex: near.Index, Dst: dst}))
	}
	everyProtocol := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	tap, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, int(everyProtocol))
	f.must(err)
	f.t.Cleanup(func() { _ = unix.Close(tap) })
	return &wire{fixture: f, tap: tap, lastPort: 10000}
}

// send sends one packet. The kernel has filtered it, and the tap has its copy,
// by the time that the system call returns.
func (w *wire) send(protocol policy.Protocol, dest netip.AddrPort, fromNameCheck bool) outcome {
	w.lastPort++ // Conntrack would treat a reused port as the earlier flow.
	family, icmp, echo := unix.AF_INET6, unix.IPPROTO_ICMPV6, byte(128)
	var from, to unix.Sockaddr = &unix.SockaddrInet6{Port: w.lastPort}, &unix.SockaddrInet6{Addr: dest.Addr().As16(), Port: int(dest.Port())}
	if dest.Addr().Is4() {
		family, icmp, echo = unix.AF_INET, unix.IPPROTO_ICMP, 8
		from, to = &unix.SockaddrInet4{Port: w.lastPort}, &unix.SockaddrInet4{Addr: dest.Addr().As4(), Port: int(dest.Port())}
	}
	const experimental = 253 // RFC 3692
	kind := map[policy.Protocol][2]int{
		policy.TCP: {unix.SOCK_STREAM}, policy.UDP: {unix.SOCK_DGRAM},
		policy.ICMP: {unix.SOCK_RAW, icmp}, policy.OtherProtocol: {unix.SOCK_RAW, experimental},
	}[protocol]
	fd, err := unix.Socket(family, kind[0]|unix.SOCK_NONBLOCK, kind[1])
	w.must(err)
	defer unix.Close(fd)
	w.must(unix.Bind(fd, from))
	if fromNameCheck {
		w.must(MarkChecked(uintptr(fd)))
	}
	// An error here is the firewall's refusal, which the tap confirms.
	if _ = unix.Connect(fd, to); protocol != policy.TCP {
		_, _ = unix.Write(fd, []byte{echo, 0, 0, 0, 0, 0, 0, 0})
	}
	return w.seen(dest)
}

func (w *wire) seen(dest netip.AddrPort) outcome {
	result := nowhere
	for b := make([]byte, 128); ; {
		n, _, err := unix.Recvfrom(w.tap, b, 0)
		if err != nil {
			return result
		}
		addr, port := netip.AddrFrom16([16]byte(b[24:])), binary.BigEndian.Uint16(b[42:])
		if b[0]>>4 == 4 {
			addr, port = netip.AddrFrom4([4]byte(b[16:])), binary.BigEndian.Uint16(b[22:])
		}
		switch {
		case n < 28 || result == toServer:
		case addr == dest.Addr():
			result = toServer
		case addr.IsLoopback() && port == CheckPort:
			result = toNameCheck
		case addr.IsLoopback() && port == DNSPort:
			result = toResolver
		}
	}
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func randomPolicy(r *rand.Rand) string {
	lines := []string{pick(r, "", "locked"), pick(r, "", "", "", "", "learn")}
	for range 2 + r.IntN(9) {
		target := pick(r, "a.test", "a.test", "www.a.test", "w*.a.test", "b.test", "b.test", string(policy.Host),
			"198.51.100.1", "198.51.100.0/30", "10.9.0.0/16", "[2001:db8::1]", "[2001:db8::/126]")
		lines = append(lines, pick(r, "allow ", "allow ", "allow ", "deny ")+target+pick(r, "", "", "", ":22", ":53", ":443", ":3478",
			":20-443", ":3000-65535", ":3472-3487", ":256-4095"))
	}
	if r.IntN(4) == 0 {
		start := pick(r, "allow a.test:", "allow b.test\ndeny b.test:")
		for i := range longList {
			lines = append(lines, start+strconv.Itoa(3478+2*i))
		}
	}
	return strings.Join(lines, "\n") + "\n# seeded\n"
}

func TestTheKernelFollowsDecide(t *testing.T) {
	w, r := newWire(newFixture(t, "open")), rand.New(rand.NewPCG(1, 2))
	host := netip.MustParsePrefix("192.0.2.2/32")
	addrs := []netip.Addr{host.Addr()}
	for _, s := range strings.Fields("198.51.100.1 198.51.100.2 198.51.100.9 10.9.0.1 2001:db8::1 2001:db8::9") {
		addrs = append(addrs, netip.MustParseAddr(s))
	}
	outcomes := map[outcome]int{}
	for range 60 {
		text := randomPolicy(r)
		file, err := policy.Parse([]byte(text))
		w.must(err)
		p := file.At(time.Now(), host)
		w.must(w.Enforce(p, Network{}))
		for range 8 {
			_, err := w.Admit(pick[policy.Name](r, "a.test", "www.a.test", "b.test"), []netip.Addr{pick(r, addrs...)})
			w.must(err)
		}
		for range 150 {
			protocol, port := pick(r, policy.TCP, policy.TCP, policy.UDP, policy.UDP, policy.ICMP, policy.OtherProtocol), uint16(0)
			if protocol == policy.TCP || protocol == policy.UDP {
				port = pick[uint16](r, 22, 53, 80, 443, 444, 3478, 3488, 4096, 65535)
			}
			dest := netip.AddrPortFrom(pick(r, addrs...), port)
			_, flow := w.flow(protocol, dest)
			d, want := p.Decide(flow), nowhere
			fromNameCheck := protocol == policy.TCP && port != DNSPort && r.IntN(3) == 0
			switch {
			case d.Reason == policy.ServiceDNS:
				want = toResolver
			case d.Inspect && !fromNameCheck:
				want = toNameCheck
			case d.Allowed:
				want = toServer
			}
			got := w.send(protocol, dest, fromNameCheck)
			if outcomes[got]++; got != want {
				t.Fatalf("%s\n%+v (from the name check: %v) went %s, want %s (%s)", text, flow, fromNameCheck, got, want, d.Reason)
			}
		}
	}
	if len(outcomes) != 4 {
		t.Errorf("some outcome never occurred: %v", outcomes)
	}
}
