package policy

import (
	"cmp"
	"net/netip"
	"slices"
)

// Reason explains a verdict in a few fixed words. Logs store this text, so a
// reason keeps its wording from one release to the next.
type Reason string

// The reasons that a Policy gives.
const (
	Listed          Reason = "listed"
	Clock           Reason = "clock"
	Loopback        Reason = "loopback"
	WhileOpen       Reason = "open"
	WhileLearning   Reason = "learning"
	NotListed       Reason = "not listed"
	Denied          Reason = "denied"
	PortNotAllowed  Reason = "port not allowed"
	PrivateAddress  Reason = "private address"
	ReservedAddress Reason = "reserved address"
	HostAddress     Reason = "host address"
	NoLookup        Reason = "no allowed lookup gave this address"
	NotTCP          Reason = "only TCP can be checked while locked"
	NotTCPAtGateway Reason = "only TCP can be checked by the gateway"
	NotWeb          Reason = "not TLS or HTTP"
	ServiceDNS      Reason = "the service answers port 53"
)

// The reasons that the resolver and the log give for a lookup.
const (
	AnsweredLocally Reason = "answered locally"
	NoSuchName      Reason = "no such name"
	NoUpstream      Reason = "no upstream answer"
	FirewallError   Reason = "firewall error"
	TooManyLookups  Reason = "too many lookups"
	// RuleEnded is advice's word for what a temporary rule allowed until it ended.
	RuleEnded Reason = "its rule has ended"
	// SearchSuffix replaces NotListed for a name under one of the guest's search
	// domains, which a stub resolver makes up after every refusal.
	SearchSuffix Reason = "search suffix"
)

// The reasons that the name check gives when it can't read a connection's name.
const (
	NoServerName    Reason = "no server name"
	MalformedTLS    Reason = "malformed TLS"
	MalformedHTTP   Reason = "malformed HTTP"
	OpaqueUpgrade   Reason = "upgrade that hides names"
	OpeningTooLarge Reason = "opening too large"
	NameTimeout     Reason = "no server name in time"
)

// The reasons that an enforcer gives on its own account.
const (
	AddressNotAdmitted  Reason = "not admitted"
	TooManyConnections  Reason = "too many connections"
	Slowed              Reason = "slowed by too many transfers"
	NeedsOwnConnection  Reason = "a secret's host needs its own connection"
	UnsupportedProtocol Reason = "only TCP, UDP and ping pass the gateway"
	// BypassedService is for a packet that NAT should have brought to the service.
	BypassedService Reason = "bypassed the service"
)

// Nameless reports whether r refuses a client whose bytes gave no name to
// check. Only an address rule lets such a client through.
func (r Reason) Nameless() bool {
	return slices.Contains([]Reason{NoServerName, MalformedTLS, MalformedHTTP, OpaqueUpgrade, OpeningTooLarge, NotWeb, OnlyHTTP}, r)
}

// A Refusal is a connection, datagram or HTTP request that an enforcer refused.
type Refusal struct {
	Client   netip.Addr
	Dest     netip.AddrPort // Its port is 0 unless the protocol is TCP or UDP.
	Protocol Protocol
	// Name is the name that the client gave or looked up. It is empty if there
	// is none, or if no rule for a name could change the verdict.
	Name Name
	// Port is the port that Name was refused for, if it is known. It differs from
	// Dest's when Dest is a proxy.
	Port uint16

	Reason Reason
	Rule   *Rule // the deciding rule, if any

	// Method and Path are set for an HTTP request. Path is escaped as it was sent.
	// It has no query, which may hold a credential.
	Method, Path string
	// Needs is the narrowest rule that would let the request pass, if one would.
	Needs *Rule
}

// Private reports whether the refused address belongs to a private network.
func (r Refusal) Private() bool { return IsPrivate(r.Dest.Addr()) }

// A Connection is one that an enforcer let through while learning.
type Connection struct {
	Client   netip.Addr
	Dest     netip.AddrPort // Its port is 0 unless the protocol is TCP or UDP.
	Protocol Protocol
	// Names are those whose lookups gave the address, the latest first.
	Names []Name
}

var protocolNames = []string{TCP: "tcp", UDP: "udp", ICMP: "icmp", OtherProtocol: "other"}

// String returns the protocol's name in the log.
func (p Protocol) String() string { return protocolNames[min(p, OtherProtocol)] }

// ParseProtocol undoes [Protocol.String]. No name is TCP, and an unknown one is OtherProtocol.
func ParseProtocol(name string) Protocol {
	if i := slices.Index(protocolNames, cmp.Or(name, "tcp")); i >= 0 {
		return Protocol(i)
	}
	return OtherProtocol
}
