//go:build linux

package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/miekg/dns"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/test/internal/lab"
)

// The differential test sends the same seeded traffic by each route, and compares
// what both ends see with what they see directly.

// An observation is what the client and the server saw of one lookup, connection or request.
type observation struct {
	Case string
	DNS  *dns.Msg
	// ToServer and ToClient are all the bytes that each end read, and then how its reading ended.
	ToServer, ToClient string
	Request, Response  *message
}

// A difference is an intended one. erase removes it from an observation, and nothing else.
type difference struct {
	text    string // as docs/dev/gateway.md has it
	proxied bool   // It is only at read hosts and secrets' hosts.
	erase   func(*observation)
}

var differences = []difference{
	{"An answer has only the records that were asked for, under the name that was asked, with a TTL of at most 5 s.", false, func(o *observation) {
		if m := o.DNS; m != nil {
			q := m.Question[0]
			m.Ns, m.Extra, m.Answer = nil, nil, slices.DeleteFunc(m.Answer, func(rr dns.RR) bool { return rr.Header().Rrtype != q.Qtype })
			for _, rr := range m.Answer {
				rr.Header().Name, rr.Header().Ttl = q.Name, min(rr.Header().Ttl, 5)
				if q.Qtype == dns.TypeCNAME {
					rr.Header().Ttl = 0
				}
			}
		}
	}},
	{"HTTPS, SVCB and ANY lookups get an empty answer, and so does AAAA behind a gateway.", false, func(o *observation) {
		if m := o.DNS; m != nil && slices.Contains([]uint16{dns.TypeHTTPS, dns.TypeSVCB, dns.TypeANY, dns.TypeAAAA}, m.Question[0].Qtype) {
			m.Answer, m.Rcode = nil, dns.RcodeSuccess
		}
	}},
	{"A message is written anew, so the case and order of its fields' names, its reason phrase and its chunks may change.", true, func(o *observation) {
		o.ToServer, o.ToClient = "", "" // The parsed messages are still compared.
	}},
	{"Hop-by-hop fields, `Forwarded`, `X-Forwarded-Host` and `Sec-WebSocket-Extensions` are dropped.", true, func(o *observation) {
		for _, name := range []string{"Connection", "Keep-Alive", "Forwarded", "X-Forwarded-Host", "Sec-WebSocket-Extensions"} {
			o.Request.Header.Del(name)
			o.Response.Header.Del(name)
		}
	}},
	{"A reply that fails before its head has been passed on becomes a 502.", true, func(o *observation) {
		if o.Response.Line == "502" {
			o.Response = &message{Failed: true} // The test's server never sends that status.
		}
	}},
}

func TestTheDocsListTheIntendedDifferences(t *testing.T) {
	page, err := os.ReadFile("../../docs/dev/gateway.md")
	must(t, err)
	var documented, tested []string
	for _, row := range regexp.MustCompile(`(?m)^\| (?:Everywhere|In the HTTP proxy) \| (.*?) \|`).FindAllSubmatch(page, -1) {
		documented = append(documented, string(row[1]))
	}
	for _, d := range differences {
		tested = append(tested, d.text)
	}
	if diff := cmp.Diff(tested, documented); diff != "" {
		t.Error(diff)
	}
}

// A route is a guest and the way by which it reaches allowed.test.
type route struct {
	*lab.Lab
	t   *testing.T
	tls *tls.Config
	// proxied says that the HTTP proxy reads the traffic, and readOnly that it takes no uploads.
	proxied, readOnly bool
}

func directRoute(t *testing.T) route {
	l := lab.New(t, lab.Recursive)
	l.Guest.SetNameservers(l.Upstream.Addr.Addr())
	return route{Lab: l, t: t, tls: lab.ClientTLS(t, "allowed.test")}
}

func serviceRoute(t *testing.T) route {
	l := lab.New(t, lab.Recursive)
	s := l.NewService("locked\n" + allowOne)
	s.Program = lab.PlainNetwork
	s.Start()
	return route{Lab: l, t: t, tls: lab.ClientTLS(t, "allowed.test")}
}

// installSecrets gives the gateway an authority and the secrets, and lets other credentials pass.
func (w *world) installSecrets(secrets ...string) *control.SecretsFile {
	parsed, err := control.ParseSecrets(secrets)
	must(w.t, err)
	f, err := control.NewSecretsFile(parsed, true, nil)
	must(w.t, err)
	data, err := json.Marshal(f)
	must(w.t, err)
	must(w.t, os.WriteFile(filepath.Join(w.gateway.StateDir, control.SecretsName), data, 0o600))
	return f
}

func gatewayRoute(t *testing.T, link lab.Link, policy string, secrets ...string) route {
	w := newWorld(t, link, policy)
	f := w.installSecrets(secrets...)
	w.gateway.Upstreams, w.gateway.Env = nil, []string{"TOKEN=" + token}
	w.gateway.Start()
	r := route{Lab: w.Lab, t: t, tls: lab.ClientTLS(t, "allowed.test"), readOnly: strings.HasPrefix(policy, "read")}
	if r.proxied = r.readOnly || len(secrets) > 0; r.proxied {
		r.tls.RootCAs = x509.NewCertPool()
		r.tls.RootCAs.AppendCertsFromPEM([]byte(f.Certificate))
	}
	return r
}

func TestEveryRouteIsLikeNone(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) route{
		"the guest's service": serviceRoute,
		"relayed, QEMU":       func(t *testing.T) route { return gatewayRoute(t, lab.Stream, allowOne) },
		"relayed, vz":         func(t *testing.T) route { return gatewayRoute(t, lab.Datagram, allowOne) },
		"read":                func(t *testing.T) route { return gatewayRoute(t, lab.Stream, "read allowed.test\n") },
		"secret":              func(t *testing.T) route { return gatewayRoute(t, lab.Stream, allowOne, "TOKEN@allowed.test=env:TOKEN") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			through, direct := open(t), directRoute(t)
			direct.proxied, direct.readOnly = through.proxied, through.readOnly // so that it sends the same
			got, want := through.observe(), direct.observe()
			for i := range want {
				if diff := cmp.Diff(want[i], got[i], cmp.Transformer("text", dnsText)); diff != "" {
					t.Errorf("%s (-direct +through):\n%.1500s", want[i].Case, diff)
				}
			}
		})
	}
}

func dnsText(m *dns.Msg) (lines []string) {
	if m == nil {
		return nil
	}
	for _, rr := range slices.Concat(m.Answer, m.Ns, m.Extra) {
		lines = append(lines, rr.String())
	}
	return append(lines, dns.RcodeToString[m.Rcode])
}

// observe sends all the traffic that the route takes, and erases the intended differences.
func (r route) observe() []observation {
	all := r.lookups()
	if !r.proxied {
		all = append(all, r.streams()...)
	}
	all = append(all, r.requests()...)
	for i := range all {
		for _, d := range differences {
			if !d.proxied || r.proxied && all[i].Request != nil {
				d.erase(&all[i])
			}
		}
	}
	return all
}
