package resolver

import (
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/miekg/dns"
)

// This is in the form that macOS prints. It was not taken from a Mac.
const scutilWithVPN = `DNS configuration

resolver #1
  search domain[0] : corp.a.test
  nameserver[0] : 192.0.2.1
  nameserver[1] : fe80::1%en0
  if_index : 14 (en0)
  flags    : Request A records, Request AAAA records
  reach    : 0x00020002 (Reachable,Directly Reachable Address)

resolver #2
  domain   : local
  options  : mdns
  timeout  : 5
  order    : 300000

resolver #3
  domain   : Corp.A.test.
  nameserver[0] : 10.0.0.53
  port     : 5353
  flags    : Supplemental, Request A records

DNS configuration (for scoped queries)

resolver #1
  nameserver[0] : 192.0.2.99
`

func TestParseScutil(t *testing.T) {
	for out, want := range map[string]string{
		scutilWithVPN:                      "map[:[192.0.2.1:53 [fe80::1%en0]:53] corp.a.test:[10.0.0.53:5353] local:[]]",
		"No DNS configuration available\n": "map[]",
	} {
		if got := fmt.Sprint(parseScutil(out)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// The library stands in for macOS's, which asks the VPN and may filter names.
func TestSystemWithAVPN(t *testing.T) {
	public := newServer(t, says("@ 60 A 198.51.100.2", `@ 60 TXT "public"`))
	vpn := newServer(t, says("@ 60 MX 1 mail.a.test."))
	library := newServer(t, func(w dns.ResponseWriter, m *dns.Msg) {
		reply := replyTo(m, address)
		if m.Question[0].Name != "db.corp.a.test." {
			reply = replyTo(m)
			reply.Rcode = dns.RcodeNameError
		}
		reply.RecursionAvailable = true
		_ = w.WriteMsg(reply)
	})
	r := newRig(t, allowA)
	r.SetUpstream(&system{
		dialer: r.dialer, complete: true,
		library: &net.Resolver{PreferGo: true, Dial: func(_ context.Context, network, _ string) (net.Conn, error) {
			return net.Dial(network, library.addr.String())
		}},
		read: func(context.Context) (nameServers, error) {
			return nameServers{"": {public.addr}, "corp.a.test": {vpn.addr}, "mdns.a.test": nil}, nil
		},
	})
	r.want("db.corp.a.test", dns.TypeA, resolved)
	r.want("corp.a.test", dns.TypeA, "NOERROR") // It has only an MX record.
	r.want("corp.a.test", dns.TypeMX, "NOERROR 1 mail.a.test.")
	r.want("printer.mdns.a.test", dns.TypeA, "NXDOMAIN")
	public.wantAsked(t, 0)
	r.want("notcorp.a.test", dns.TypeTXT, `NOERROR "public"`)
	r.want("filtered.a.test", dns.TypeA, "NXDOMAIN")
}
