package policy

import (
	"net/netip"
	"testing"
)

func TestDecide(t *testing.T) {
	const rules = "allow a.test\ndeny a.test:25\nallow b.test:443\nallow b.test:3478\nallow 203.0.113.9:22\ndeny 203.0.113.7\nallow host.lima.internal:8080\n"
	at := netip.MustParseAddr
	site, host, own := at("198.51.100.1"), gateway.Addr(), at("10.0.0.5")
	const blocked, allowed, inspected = "blocked", "allowed", "inspected"
	for _, c := range []struct {
		text   string
		flow   Flow
		want   string
		reason Reason
	}{
		{rules, Flow{Name: "www.a.test"}, allowed, Listed},
		{rules, Flow{Name: "a.test", Port: 25}, blocked, Denied},
		{rules, Flow{Name: "app.localhost"}, allowed, Loopback},
		{rules, Flow{Name: Host, Port: 8080, CheckNames: true}, allowed, Listed},
		{rules, Flow{Name: Host, Port: 22}, blocked, PortNotAllowed},
		{rules, Flow{Name: "b.test", Port: 3478, Protocol: UDP, CheckNames: true}, allowed, Listed},
		{rules, Flow{Name: "a.test", Port: 3478, Protocol: UDP, CheckNames: true}, blocked, NotTCP},
		{rules, Flow{Name: "b.test", Port: 443, Protocol: UDP, CheckNames: true}, blocked, NotTCP},
		{rules, Flow{Addr: site, Port: 443}, blocked, NotListed},
		{rules, Flow{Addr: site, Port: 443, Name: "a.test", Admission: NotAdmitted}, blocked, NoLookup},
		{rules, Flow{Addr: site, Port: 25, Admission: AdmittedElsewhere}, blocked, PortNotAllowed},
		{rules, Flow{Addr: site, Port: 443, Name: "c.test", Admission: AdmittedAnyPort}, allowed, Listed},
		{rules, Flow{Addr: site, Port: 443, Admission: AdmittedAnyPort, CheckNames: true}, inspected, Listed},
		{rules, Flow{Addr: site, Port: 443, Name: "a.test", Admission: AdmittedAnyPort, CheckNames: true}, inspected, Listed},
		{rules, Flow{Addr: site, Port: 443, Name: "c.test", Admission: AdmittedAnyPort, CheckNames: true}, blocked, NotListed},
		{rules, Flow{Addr: site, Port: 443, Nameless: true, Admission: AdmittedAnyPort, CheckNames: true}, blocked, NotWeb},
		{rules, Flow{Addr: site, Port: 443, Nameless: true, Admission: AdmittedOnThisPort, CheckNames: true}, inspected, Listed},
		{rules, Flow{Addr: site, Port: 22, Nameless: true, Admission: AdmittedAnyPort, CheckNames: true}, inspected, Listed},
		{rules, Flow{Addr: at("203.0.113.9"), Port: 22, Name: "c.test", CheckNames: true}, allowed, Listed},
		{rules, Flow{Addr: at("203.0.113.9"), Protocol: ICMP, Admission: NotAdmitted}, blocked, NoLookup},
		{rules, Flow{Addr: at("::ffff:203.0.113.7"), Port: 443, Admission: AdmittedAnyPort}, blocked, Denied},
		{"allow 203.0.113.9", Flow{Addr: at("203.0.113.9"), Port: 53}, blocked, ServiceDNS},
		{"open", Flow{Addr: site, Port: 443, Name: "c.test", CheckNames: true}, allowed, WhileOpen},
		{"open", Flow{Addr: host, Port: 8080}, allowed, WhileOpen},
		{"open", Flow{Addr: host, Port: 8080, Gateway: true}, blocked, HostAddress},
		{"open", Flow{Addr: own, Port: 8080, Gateway: true, OwnAddr: true}, blocked, HostAddress},
		{"allow 0.0.0.0/0", Flow{Addr: at("127.0.0.1"), Port: 8080, Gateway: true}, blocked, ReservedAddress},
		{"open", Flow{Addr: at("0.0.0.0"), Port: 8080, Gateway: true}, blocked, ReservedAddress},
		{"open", Flow{Addr: at("169.254.169.254"), Port: 80, Gateway: true}, blocked, ReservedAddress},
		{rules + "learn", Flow{Addr: host, Port: 8080, Gateway: true}, allowed, Listed},
		{rules + "learn", Flow{Name: Host, Port: 22, Gateway: true}, blocked, HostAddress},
		{rules, Flow{Addr: own, Port: 80, Admission: AdmittedAnyPort, Gateway: true, OwnAddr: true}, blocked, HostAddress},
		{"allow 192.168.0.0/16", Flow{Addr: host, Port: 80, Gateway: true}, blocked, HostAddress},
		{"allow 192.168.0.0/16\nallow 192.168.5.2:80", Flow{Addr: host, Port: 80, Gateway: true}, allowed, Listed},
		{"allow 0.0.0.0/0\nallow host.lima.internal", Flow{Addr: host, Port: 80, Gateway: true}, allowed, Listed},
		{"allow 10.0.0.5:80", Flow{Addr: own, Port: 80, Gateway: true, OwnAddr: true}, allowed, Listed},
	} {
		d := compile(t, c.text).Decide(c.flow)
		got := map[[2]bool]string{{false, false}: blocked, {true, false}: allowed, {true, true}: inspected}[[2]bool{d.Allowed, d.Inspect}]
		if got != c.want || d.Reason != c.reason {
			t.Errorf("%+v under %q: %s (%s), want %s (%s)", c.flow, c.text, got, d.Reason, c.want, c.reason)
		}
	}
}
