//go:build linux

package e2e

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

var transports = []string{"udp", "tcp"}

func TestUnlistedNamesNeverLeave(t *testing.T) {
	names := []string{
		"blocked.test", "secret.blocked.test", "notallowed.test", "allowed.test.blocked.test",
		`secret\.allowed.test`, `allowed\.test`, `secret\000allowed.test`, "test", ".",
	}
	types := []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT, dns.TypeMX, dns.TypeNS, dns.TypeHTTPS, dns.TypeANY, 1000}
	eachKind(t, allowOne, func(t *testing.T, w *world) {
		for _, h := range w.hosts {
			for _, network := range transports {
				for _, name := range names {
					for _, qtype := range types {
						w.wantAnswer(w.exchange(h, network, h.Nameserver(), lab.Question(name, qtype)), dns.RcodeNameError)
					}
				}
			}
		}
		if seen := w.wire.Seen(); len(seen) > 0 {
			t.Errorf("packets left the guest: %v", seen)
		}
	})
}

func TestOnlyNameAndTypeGoUpstream(t *testing.T) {
	w := start(t, allowOne)
	const queries = 20
	ids, ports := map[uint16]bool{}, map[uint16]bool{}
	for n := range queries {
		query := lab.Question(strings.ToUpper(poolName(n)), dns.TypeA).SetEdns0(1234, true)
		query.Id, query.CheckingDisabled = 7, true
		query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001, Data: []byte("secret")}}
		reply := w.exchange(w.Guest, transports[n%2], w.Resolver, query)
		w.wantAnswer(reply, dns.RcodeSuccess, lab.Nth(n))
		if reply.Question[0] != query.Question[0] {
			t.Errorf("the reply's question is %v, not as asked", reply.Question[0])
		}
	}
	for _, q := range w.Upstream.Queries() {
		opt := q.Msg.IsEdns0()
		if q.Name != strings.ToLower(q.Name) || q.Msg.CheckingDisabled || len(q.Msg.Extra) > 1 ||
			opt != nil && (len(opt.Option) > 0 || opt.UDPSize() == 1234 || opt.Do()) {
			t.Errorf("the client's choices reached the upstream:\n%v", q.Msg)
		}
		ids[q.Msg.Id], ports[q.From.Port()] = true, true
	}
	if len(ids) < queries/2 || len(ports) < queries/2 {
		t.Errorf("%d queries used %d IDs and %d ports", queries, len(ids), len(ports))
	}
}

func TestDNSToAnyServerIsAnswered(t *testing.T) {
	eachKind(t, allowOne, func(t *testing.T, w *world) {
		w.Guest.Resolve("allowed.test") // an admitted address is no way round either
		elsewhere := slices.Concat(allowedAddrs, blockedAddrs)
		servers := usable(w.Lab, append(elsewhere, w.Upstream.Addr.Addr(), lab.Gateway))
		if w.Computer == nil {
			servers = append(servers, w.bridge.Addr4, w.bridge.Addr6)
		}
		for _, h := range w.hosts {
			for _, network := range transports {
				for _, server := range servers {
					w.wantAnswer(w.exchange(h, network, at(server, 53), lab.Question("allowed.test", dns.TypeA)), dns.RcodeSuccess, allowedAddrs[0])
					w.wantAnswer(w.exchange(h, network, at(server, 53), lab.Question("blocked.test", dns.TypeA)), dns.RcodeNameError)
				}
			}
		}
		if n := w.wire.Packets(elsewhere...); n > 0 {
			t.Errorf("%d packets reached the other servers", n)
		}
		w.wantNoTrace()
	})
}

// On QEMU, the upstream's real port is not 53.
func TestOnlyTheServiceReachesUpstream(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.QEMU, allowOne).withContainer().running(lab.Network)
	w.wantEnforcing()
	seen := w.wire.Seen()
	if seen[lab.QEMUListener] == 0 {
		t.Fatalf("the service's queries didn't go to %v: %v", lab.QEMUListener, seen)
	}
	for _, h := range w.hosts {
		for _, network := range transports {
			// A container learns of a refused datagram by ICMP.
			if reply, err := h.Exchange(network, lab.QEMUListener, lab.Question("blocked.test", dns.TypeA)); err == nil {
				t.Errorf("%v got an answer over %s:\n%v", h.Addr4, network, reply)
			}
		}
	}
	// Nor does it help to take over the port of one of the service's queries.
	used := w.Guest.ListenUDP(w.Upstream.Queries()[0].From)
	query, err := lab.Question("blocked.test", dns.TypeA).Pack()
	must(t, err)
	_, _ = used.WriteToUDPAddrPort(query, w.Upstream.Addr)
	_, _ = used.WriteToUDPAddrPort(query, lab.QEMUListener)
	if n := w.wire.Seen()[lab.QEMUListener] - seen[lab.QEMUListener]; n > 0 {
		t.Errorf("%d of the clients' packets reached the upstream", n)
	}
}

func TestServiceAnswersNobodyOutside(t *testing.T) {
	w := start(t, allowOne)
	w.Internet.MustRun("ip", "route", "add", w.bridge.Addr4.String(), "via", w.Guest.Addr4.String())
	w.Internet.MustRun("ip", "route", "add", w.bridge.Addr6.String(), "via", w.Guest.Addr6.String())
	var script strings.Builder
	for _, server := range []netip.Addr{w.Guest.Addr4, w.Guest.Addr6, w.bridge.Addr4, w.bridge.Addr6} {
		for _, option := range []string{"+tcp", "+notcp"} {
			script.WriteString("dig +tries=1 +time=1 " + option + " @" + server.String() + " allowed.test &\n")
		}
	}
	if out := w.Internet.MustRun("sh", "-c", script.String()+"wait"); strings.Contains(out, "status:") {
		t.Errorf("the service answered:\n%s", out)
	}
	if n := w.service.Status().Counters.Lookups; n > 0 {
		t.Errorf("the service took %d lookups", n)
	}
}

func TestOnlyTheNamesOwnChainIsAdmitted(t *testing.T) {
	w := start(t, allowOne)
	w.Zone.Add("www.allowed.test 60 CNAME other.test")
	w.Upstream.Edit(func(_, reply *dns.Msg) {
		stray := func(addr netip.Addr) dns.RR {
			return &dns.A{Hdr: dns.RR_Header{Name: "allowed.test.", Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}, A: addr.AsSlice()}
		}
		reply.Answer = append(reply.Answer, stray(lab.Nth(1)))
		reply.Extra = append(reply.Extra, stray(lab.Nth(2)))
	})
	w.wantAnswer(w.Guest.Query("www.allowed.test", dns.TypeA), dns.RcodeSuccess, otherAddrs[0])
	w.wantReachable(otherAddrs[0])
	w.wantBlocked(lab.Nth(1), lab.Nth(2))
	w.wantAnswer(w.Guest.Query("other.test", dns.TypeA), dns.RcodeNameError)
}

func TestServiceFollowsAnUnfinishedAlias(t *testing.T) {
	w := start(t, allowOne)
	w.Zone.Add("www.allowed.test 60 CNAME other.test")
	w.Upstream.Edit(func(_, reply *dns.Msg) { reply.Answer = reply.Answer[:1] })
	w.wantAnswer(w.Guest.Query("www.allowed.test", dns.TypeA), dns.RcodeSuccess, otherAddrs[0])
	w.wantReachable(otherAddrs[0])
}

func TestAliasesInAnyOrderAndLoops(t *testing.T) {
	w := start(t, allowOne)
	w.Zone.Add("www.allowed.test 60 CNAME edge.cdn.test", "edge.cdn.test 60 CNAME other.test",
		"loop.allowed.test 60 CNAME loop.cdn.test", "loop.cdn.test 60 CNAME loop.allowed.test")
	w.Upstream.Edit(func(_, reply *dns.Msg) { slices.Reverse(reply.Answer) })
	w.wantAnswer(w.Guest.Query("www.allowed.test", dns.TypeA), dns.RcodeSuccess, otherAddrs[0])
	w.wantReachable(otherAddrs[0])
	if out := w.Guest.MustRun("getent", "ahostsv4", "www.allowed.test"); !strings.Contains(out, otherAddrs[0].String()) {
		t.Errorf("getent gave %q", out)
	}
	w.wantAnswer(w.Guest.Query("loop.allowed.test", dns.TypeA), dns.RcodeServerFailure)
}

func TestAAAAForAnIPv4OnlyNameIsEmpty(t *testing.T) {
	eachKind(t, allowOne, func(_ *testing.T, w *world) {
		w.wantAnswer(w.Guest.Query(poolName(1), dns.TypeAAAA), dns.RcodeSuccess)
		w.wantAnswer(w.Guest.Query(poolName(1), dns.TypeA), dns.RcodeSuccess, lab.Nth(1))
	})
}

func TestAddressHintsAreWithheld(t *testing.T) {
	w := start(t, allowOne)
	hints := " 1 . ipv4hint=203.0.113.30 ipv6hint=2001:db8::30"
	w.Zone.Add("allowed.test 60 HTTPS"+hints, "allowed.test 60 SVCB"+hints)
	for _, qtype := range []uint16{dns.TypeHTTPS, dns.TypeSVCB} {
		if reply := w.Guest.Query("allowed.test", qtype); reply.Rcode != dns.RcodeSuccess || len(reply.Answer) > 0 {
			t.Errorf("want an empty answer, got\n%v", reply)
		}
	}
	w.wantBlocked(blockedAddrs...)
}

func TestSpecialNamesAreAnsweredLocally(t *testing.T) {
	for _, policy := range []string{allowOne, "open\n"} {
		t.Run(strings.Fields(policy)[0], func(t *testing.T) {
			w := start(t, policy)
			w.wantAnswer(w.Guest.Query("localhost", dns.TypeA), dns.RcodeSuccess, ip("127.0.0.1"))
			w.wantAnswer(w.Guest.Query("app.localhost", dns.TypeAAAA), dns.RcodeSuccess, ip("::1"))
			w.wantAnswer(w.Guest.Query("nothing.invalid", dns.TypeA), dns.RcodeNameError)
			if policy == allowOne {
				w.wantAnswer(w.Guest.Query("10.100.51.198.in-addr.arpa", dns.TypePTR), dns.RcodeNameError)
			}
			if queries := w.Upstream.Queries(); len(queries) > 0 {
				t.Errorf("the upstream was asked about %s", queries[0].Name)
			}
		})
	}
}

// cachingStub puts dnsmasq between the guest's programs and the service.
func (w *world) cachingStub() {
	stub := at(ip("127.0.0.53"), 53)
	cmd := w.Guest.Command("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--bind-interfaces",
		"--listen-address="+stub.Addr().String(), "--server="+w.Resolver.Addr().String())
	must(w.t, cmd.Start())
	w.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	lab.Eventually(w.t, "dnsmasq", func() bool {
		_, err := w.Guest.Exchange("udp", stub, lab.Question("localhost", dns.TypeA))
		return err == nil
	})
	w.Guest.SetNameservers(stub.Addr())
}

// A stub that cached NXDOMAIN for the parent could deny all below it (RFC 8020).
func TestParentOfAListedName(t *testing.T) {
	w := start(t, "allow pool.allowed.test\n")
	w.cachingStub()
	parent := w.Guest.Query("allowed.test", dns.TypeA)
	cacheable := slices.ContainsFunc(parent.Ns, func(rr dns.RR) bool { return rr.Header().Ttl > 0 })
	if len(parent.Answer) > 0 || cacheable || w.Upstream.Count() > 0 {
		t.Errorf("after %d queries upstream, the parent has an answer that can be cached:\n%v", w.Upstream.Count(), parent)
	}
	w.wantAnswer(w.Guest.Query(poolName(1), dns.TypeA), dns.RcodeSuccess, lab.Nth(1))
}

func TestNameWorksAtOnceAfterItIsAllowed(t *testing.T) {
	w := start(t, allowOne)
	w.cachingStub()
	w.wantAnswer(w.Guest.Query("other.test", dns.TypeA), dns.RcodeNameError)
	w.service.SetPolicy(allowBoth)
	w.wantAnswer(w.Guest.Query("other.test", dns.TypeA), dns.RcodeSuccess, otherAddrs[0])
	w.wantReachable(otherAddrs[0])
}

func TestHundredAddressesInOneAnswer(t *testing.T) {
	eachKind(t, allowOne, func(t *testing.T, w *world) {
		var many []netip.Addr
		for n := range 100 {
			many = append(many, lab.Nth(n))
		}
		w.Zone.Set("many.allowed.test", many...)
		if reply := w.Guest.Query("many.allowed.test", dns.TypeA); !reply.Truncated {
			t.Errorf("over UDP, want TC, got\n%v", reply)
		}
		w.wantAnswer(w.exchange(w.Guest, "tcp", w.Resolver, lab.Question("many.allowed.test", dns.TypeA)), dns.RcodeSuccess, many...)
		w.wantReachable(many...)
	})
}

func TestQueriesBackToBackOnOneConnection(t *testing.T) {
	eachKind(t, allowOne, func(t *testing.T, w *world) {
		conn := &dns.Conn{Conn: w.open(w.Guest, "tcp", w.Resolver)}
		must(t, conn.SetDeadline(patiently()))
		both := new(dns.Msg)
		must(t, conn.WriteMsg(lab.Question("allowed.test", dns.TypeA)))
		must(t, conn.WriteMsg(lab.Question("allowed.test", dns.TypeAAAA)))
		for range 2 {
			reply, err := conn.ReadMsg()
			must(t, err)
			both.Answer = append(both.Answer, reply.Answer...)
		}
		w.wantAnswer(both, dns.RcodeSuccess, allowedAddrs...)
	})
}

func TestMalformedQueriesDoNoHarm(t *testing.T) {
	w := startLabserve(t, allowOne)
	good, err := lab.Question("blocked.test", dns.TypeA).Pack()
	must(t, err)
	udp := w.open(w.Guest, "udp", w.Resolver)
	for cut := range good {
		_, err := udp.Write(good[:cut])
		must(t, err)
		tcp := w.open(w.Guest, "tcp", w.Resolver)
		_, err = tcp.Write(append([]byte{0, byte(cut)}, good[:cut]...))
		must(t, err)
	}
	chaos, notify := lab.Question("allowed.test", dns.TypeA), new(dns.Msg).SetNotify("allowed.test.")
	chaos.Question[0].Qclass = dns.ClassCHAOS
	for _, query := range []*dns.Msg{chaos, notify} {
		if reply := w.exchange(w.Guest, "udp", w.Resolver, query); reply.Rcode == dns.RcodeSuccess {
			t.Errorf("want an error, got\n%v", reply)
		}
	}
	if n := w.Upstream.Count(); n > 0 {
		t.Errorf("%d of them went upstream", n)
	}
	w.wantEnforcing()
}
