//go:build linux

package gateway

import (
	"fmt"
	"testing"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

// startWithoutUpstream leaves the gateway to find the computer's name servers.
func startWithoutUpstream(t *testing.T, policy string) *world {
	t.Parallel()
	w := newWorld(t, lab.Stream, policy)
	w.gateway.Upstreams = nil
	w.gateway.Start()
	return w
}

// summary returns a reply's code and its records' data.
func summary(reply *dns.Msg) string {
	text := dns.RcodeToString[reply.Rcode]
	for _, rr := range reply.Answer {
		text += fmt.Sprint(" ", rr.String()[len(rr.Header().String()):])
	}
	return text
}

func TestEveryTypeAndCodeWithoutUpstream(t *testing.T) {
	w := startWithoutUpstream(t, allowOne)
	w.Zone.Add("r.allowed.test SRV 1 2 5432 db.allowed.test.", `r.allowed.test TXT "one" "two"`, "r.allowed.test MX 10 mail.allowed.test.",
		`r.allowed.test CAA 0 issue "ca.test"`, `r.allowed.test TYPE65280 \# 2 beef`, "r.allowed.test NS ns.allowed.test.")
	codes := map[string]int{"refused.allowed.test.": dns.RcodeRefused, "servfail.allowed.test.": dns.RcodeServerFailure, "notimp.allowed.test.": dns.RcodeNotImplemented}
	w.Upstream.Edit(func(query, reply *dns.Msg) {
		if code, ok := codes[query.Question[0].Name]; ok {
			reply.Rcode = code
		}
	})
	for _, name := range []string{"r", "missing", "refused", "servfail", "notimp"} {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeSRV, dns.TypeTXT, dns.TypeMX, dns.TypeCAA, dns.TypeNS, 65280} {
			direct, through := w.Computer.Query(name+".allowed.test", qtype), w.Guest.Query(name+".allowed.test", qtype)
			if summary(through) != summary(direct) {
				t.Errorf("%s of %s: got %q, and directly %q", dns.Type(qtype), name, summary(through), summary(direct))
			}
		}
	}
	if got := w.Guest.MustRun("dig", "+short", "SRV", "r.allowed.test"); got != "1 2 5432 db.allowed.test.\n" {
		t.Errorf("dig printed %q", got)
	}
}

func TestNameServersAreFollowed(t *testing.T) {
	w := startWithoutUpstream(t, allowOne)
	other := w.Internet.Upstream(lab.Recursive, at(ip("198.51.100.54"), 53))
	other.SetFault(lab.Silent)
	for _, name := range []string{"a", "b", "c"} {
		w.Zone.Set(name+".allowed.test", allowedAddr)
	}
	w.Computer.SetNameservers(other.Addr.Addr(), w.Upstream.Addr.Addr())
	w.Guest.Resolve("a.allowed.test")
	w.Guest.Resolve("b.allowed.test")
	if other.Asked("a.allowed.test") == 0 || other.Asked("b.allowed.test") > 0 {
		t.Errorf("the silent server should be asked first, and then passed over: %+v", other.Queries())
	}

	other.SetFault("")
	w.Upstream.Stop()
	w.Computer.SetNameservers(other.Addr.Addr())
	w.Guest.Resolve("c.allowed.test")
}
