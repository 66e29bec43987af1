//go:build linux

package lab

import (
	"net/netip"
	"regexp"
	"strconv"
)

// A Wire counts, in the internet's kernel, the packets that arrive from the
// guest and its containers, whether or not anything listens for them. It
// leaves out what keeps a link alive, and TCP resets, which carry no data.
type Wire struct{ internet *Internet }

// Watch starts counting packets. Call it once for a lab.
func (l *Lab) Watch() *Wire {
	l.t.Helper()
	l.Internet.Nft(`table inet wire {
		set seen4 { type ipv4_addr . inet_service; flags dynamic; size 1000000; counter; }
		set seen6 { type ipv6_addr . inet_service; flags dynamic; size 1000000; counter; }
		set other4 { type ipv4_addr; flags dynamic; size 1000000; counter; }
		set other6 { type ipv6_addr; flags dynamic; size 1000000; counter; }
		chain watch {
			type filter hook prerouting priority -500;
			iifname != "wire" accept
			icmpv6 type { nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert, mld2-listener-report } accept
			tcp flags & rst == rst accept
			meta l4proto { tcp, udp } add @seen4 { ip daddr . th dport } accept
			meta l4proto { tcp, udp } add @seen6 { ip6 daddr . th dport } accept
			add @other4 { ip daddr }
			add @other6 { ip6 daddr }
		}
	}`)
	return &Wire{l.Internet}
}

var counterPattern = regexp.MustCompile(`([0-9a-f.:]+)(?: \. (\d+))? counter packets (\d+)`)

// Seen returns the number of packets for each destination so far. Protocols
// other than TCP and UDP have port 0.
func (w *Wire) Seen() map[netip.AddrPort]int {
	w.internet.t.Helper()
	seen := map[netip.AddrPort]int{}
	for _, m := range counterPattern.FindAllStringSubmatch(w.internet.Nft("list table inet wire"), -1) {
		port, _ := strconv.ParseUint(m[2], 10, 16)
		packets, _ := strconv.Atoi(m[3])
		seen[netip.AddrPortFrom(netip.MustParseAddr(m[1]), uint16(port))] += packets
	}
	return seen
}

// Packets returns the number of packets so far for any port of the addresses.
func (w *Wire) Packets(addrs ...netip.Addr) (n int) {
	w.internet.t.Helper()
	for to, packets := range w.Seen() {
		for _, a := range addrs {
			if to.Addr() == a {
				n += packets
			}
		}
	}
	return n
}
