//go:build linux

package lab

import (
	"net/netip"

	"github.com/miekg/dns"
)

// Question makes a query as a stub resolver would.
func Question(name string, qtype uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype)
}

// Exchange sends one query from the host, over "udp" or "tcp", and never repeats it.
func (h *Host) Exchange(network string, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	conn, err := h.Dial(network, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := dns.Client{Timeout: Patience}
	reply, _, err := client.ExchangeWithConn(query, &dns.Conn{Conn: conn})
	return reply, err
}

// Query asks the first server in the host's resolv.conf, over UDP. Getting no
// reply fails the test.
func (h *Host) Query(name string, qtype uint16) *dns.Msg {
	h.t.Helper()
	reply, err := h.Exchange("udp", h.Nameserver(), Question(name, qtype))
	if err != nil {
		h.t.Fatalf("looking up %s: %v", name, err)
	}
	return reply
}

// Nameserver returns the first server in the host's resolv.conf.
func (h *Host) Nameserver() netip.AddrPort {
	h.t.Helper()
	var conf *dns.ClientConfig
	check(h.t, h.onThread(func() (err error) {
		conf, err = dns.ClientConfigFromFile("/etc/resolv.conf")
		return err
	}))
	return netip.AddrPortFrom(netip.MustParseAddr(conf.Servers[0]), 53)
}

// Resolve returns a name's IPv4 and IPv6 addresses, and fails the test if it has none.
func (h *Host) Resolve(name string) []netip.Addr {
	h.t.Helper()
	a := h.Query(name, dns.TypeA)
	addrs := append(Addresses(a), Addresses(h.Query(name, dns.TypeAAAA))...)
	if len(addrs) == 0 {
		h.t.Fatalf("%s has no address: %s", name, dns.RcodeToString[a.Rcode])
	}
	return addrs
}

// Addresses returns the addresses in a reply's answer section.
func Addresses(reply *dns.Msg) (addrs []netip.Addr) {
	for _, rr := range reply.Answer {
		switch rr := rr.(type) {
		case *dns.A:
			addrs = append(addrs, netip.AddrFrom4([4]byte(rr.A.To4())))
		case *dns.AAAA:
			addrs = append(addrs, netip.AddrFrom16([16]byte(rr.AAAA)))
		}
	}
	return addrs
}
