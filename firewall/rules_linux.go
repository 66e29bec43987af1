package firewall

import (
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	. "github.com/limabean/limabean/firewall/internal/nft" //nolint:staticcheck // rules read as nft prints them
	"github.com/limabean/limabean/policy"
)

const (
	// Packet marks, which only the service's own sockets can carry.
	markUpstream = 0x4c420001
	markChecked  = 0x4c420002

	// Bits of the connection mark.
	flagInbound  = 1 << 28 // opened from outside
	flagUpstream = 1 << 29 // the service's own query

	zoneSteered = 0x4c42 // the conntrack zone of the guest's lookups over UDP

	labelRefused = "refused"
	labelSeen    = "seen"

	chainArrive = "arrive"
	loopback    = 1 // lo's index in every namespace
)

var local4, local6 = netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")

// A chain is a list of rules, with a hook if it is a base chain.
type chain struct {
	name  string
	hook  Hook
	rules []Word
}

func (c *chain) rule(words ...Word) { c.rules = append(c.rules, slices.Concat(words...)) }

func filter(name string, hook uint32, priority int32) *chain {
	return &chain{name: name, hook: Hook{Type: "filter", Number: hook, Priority: priority}}
}

// nat chains come before Docker's and Lima's, which are at -100.
func nat(name string, hook uint32) *chain {
	return &chain{name: name, hook: Hook{Type: "nat", Number: hook, Priority: -110}}
}

// chains returns the table's chains, each after those that it jumps to.
func (l *layout) chains() []*chain {
	return []*chain{
		l.decide("to", Dest), l.decide("from", Source), l.divert(), l.leave(),
		l.prepare(), l.steerOwn(), l.output(), l.depart(),
		l.arrive(), l.steerContainers(), l.input(), l.forward(),
	}
}

func (l *layout) tcpOrUDP() Word { return L4Proto.In(l.name(setTransports)) }

func (l *layout) toPort(port uint16) Word {
	return slices.Concat(l.tcpOrUDP(), DPort.Is(Port(port)...))
}

// prepare sees the guest's own packets before conntrack does.
func (l *layout) prepare() *chain {
	c := filter("prepare", unix.NF_INET_LOCAL_OUT, -300)
	// Programs with CAP_NET_RAW, such as ping, can set a mark for their user.
	for _, mark := range []uint32{markUpstream, markChecked} {
		c.rule(Mark.Is(Native(mark)...), SkUID.IsNot(Native(uint32(os.Geteuid()))...), ClearMark)
	}
	// Lookups made on loopback need no NAT, and a flood of them would fill conntrack.
	service := netip.PrefixFrom(Loopback4, 32)
	c.rule(Within(Dest, service), Within(Source, local4), UDP, DPort.Is(Port(DNSPort)...), NoTrack, Accept)
	c.rule(Within(Source, service), Within(Dest, local4), UDP, SPort.Is(Port(DNSPort)...), NoTrack, Accept)
	// A program's query to the upstream can have the very addresses and ports of
	// one of the service's. A zone keeps either from inheriting the other's NAT.
	c.rule(L4Proto.IsNot(unix.IPPROTO_UDP), Accept)
	c.rule(Mark.Is(Native(markUpstream)...), Accept)
	c.rule(UDP, DPort.Is(Port(DNSPort)...), Oif.IsNot(Native(loopback)...), Oif.NotIn(l.name(setBridges)), Zone(zoneSteered))
	for _, own := range []netip.Prefix{service, local6} {
		c.rule(Within(Dest, own), UDP, DPort.Is(Port(DNSPort)...), Zone(zoneSteered))
		c.rule(Within(Source, own), UDP, SPort.Is(Port(DNSPort)...), Zone(zoneSteered))
	}
	return c
}

// steerOwn brings the guest's DNS, and its connections that need checking, to the service.
func (l *layout) steerOwn() *chain {
	c := nat("steer_own", unix.NF_INET_LOCAL_OUT)
	c.rule(Mark.Is(Native(markUpstream)...), Flag(flagUpstream), Accept)
	c.rule(Mark.Is(Native(markChecked)...), Accept)
	c.rule(Oif.Is(Native(loopback)...), Accept)
	c.rule(Oif.In(l.name(setBridges)), Accept)
	c.rule(l.toPort(DNSPort), DNAT(Loopback4, DNSPort))
	c.rule(l.toPort(DNSPort), DNAT(Loopback6, DNSPort))
	if l.policy.Checked() {
		c.rule(Opening, Jump(l.name("divert")))
		c.rule(Opening, DNAT(Loopback4, CheckPort))
		c.rule(Opening, DNAT(Loopback6, CheckPort))
	}
	return c
}

// steerContainers is steerOwn for containers.
func (l *layout) steerContainers() *chain {
	c := nat("steer_containers", unix.NF_INET_PRE_ROUTING)
	c.rule(Iif.NotIn(l.name(setBridges)), Accept)
	c.rule(RouteOif.In(l.name(setBridges)), Accept)
	c.rule(l.toPort(DNSPort), Redirect(DNSPort))
	if l.policy.Checked() {
		c.rule(Opening, Jump(l.name("divert")))
		c.rule(Opening, Redirect(CheckPort))
	}
	return c
}

// divert returns for a destination that is admitted by name alone, and ends NAT for any other.
func (l *layout) divert() *chain {
	c := &chain{name: l.name("divert")}
	l.addressRules(c, Dest, Accept, Accept)
	l.listed(c, setPorts, Dest, Return)
	l.listed(c, setExcepted, Dest, Accept)
	l.admitted(c, Dest, Return)
	c.rule(Accept)
	return c
}

// output filters the guest's own packets, after NAT.
func (l *layout) output() *chain {
	c := filter("output", unix.NF_INET_LOCAL_OUT, 0)
	c.rule(Oif.Is(Native(loopback)...), Accept)
	c.rule(Mark.Is(Native(markUpstream)...), Accept)
	// After NAT to the service, oif is still the old route's. See depart.
	c.rule(Within(Dest, local4), Accept)
	c.rule(Within(Dest, local6), Accept)
	// Any user can bind DHCP's ports in Lima, so its destinations are limited too.
	c.rule(UDP, SPort.Is(Port(68)...), DPort.Is(Port(67)...), IPv4.Addr(Dest).In(l.name(setDHCP)), Accept)
	c.rule(UDP, SPort.Is(Port(546)...), DPort.Is(Port(547)...), Within(Dest, netip.MustParsePrefix("ff02::1:2/128")), Accept)
	c.rule(ICMPv6, ICMPType.In(l.name(setDiscovery)), Accept)
	c.rule(Jump(l.name("leave")))
	return c
}

func (l *layout) forward() *chain {
	c := filter("forward", unix.NF_INET_FORWARD, 0)
	c.rule(Jump(l.name("leave")))
	return c
}

// leave accepts or refuses a packet from the guest or a container.
func (l *layout) leave() *chain {
	c := &chain{name: l.name("leave")}
	c.rule(Oif.In(l.name(setBridges)), Accept)
	// Conntrack's direction alone won't do: it calls a connection inbound
	// whenever the far end's packet is the first that it sees.
	c.rule(Reply, CtMark.Has(flagInbound), Accept)
	for _, f := range Families {
		c.rule(Midstream, f.Addr(Dest, Dest, Source).In(l.name(setEarlier+f.Digit)), Accept)
	}
	c.rule(Jump(l.name("to")))
	// A stray packet of a good connection mustn't reset it.
	c.rule(Invalid, Drop)
	c.rule(Resetting, Mark.Is(Native(markChecked)...), Accept) // The service is resetting a connection.
	c.rule(Resetting, Drop)
	c.rule(Log(labelRefused))
	c.rule(TCP, Reset)
	c.rule(Prohibit)
	return c
}

// decide is [policy.Policy.Decide] for the kernel. It accepts a packet if the
// policy allows its far end, and otherwise returns.
func (l *layout) decide(name string, far Side) *chain {
	c := &chain{name: l.name(name)}
	if l.policy.Mode() != policy.Allowlist {
		l.addressRules(c, far, Return, Accept)
		if l.policy.Mode() == policy.Learning && far == Dest {
			// A lookup from a bridge that has only just appeared isn't steered yet, and
			// would go unrecorded. Without an answer, its client sends it again.
			c.rule(l.toPort(DNSPort), Log(labelRefused), Drop)
			c.rule(First, Log(labelSeen))
		}
		c.rule(Accept)
		return c
	}
	// NAT misses a DNS flow that is older than the table, or that reuses a tuple of the service's.
	c.rule(l.tcpOrUDP(), PortOf(far).Is(Port(DNSPort)...), Return)
	l.addressRules(c, far, Return, Accept)
	if !l.policy.Checked() {
		l.listed(c, setPorts, far, Accept)
		l.listed(c, setExcepted, far, Return)
		l.admitted(c, far, Accept)
		return c
	}
	c.rule(TCP, Mark.IsNot(Native(markChecked)...), Return)
	c.rule(UDP, PortOf(far).Is(Port(443)...), Return)
	l.listed(c, setPorts, far, Accept)
	l.listed(c, setExcepted, far, Return)
	for _, protocol := range []Word{TCP, ICMP, ICMPv6} {
		l.admitted(c, far, slices.Concat(protocol, Accept))
	}
	return c
}

func (l *layout) addressRules(c *chain, far Side, denied, allowed Word) {
	for _, g := range l.groups {
		verdict := allowed
		if g.deny {
			verdict = denied
		}
		if g.portBits != 0 {
			c.rule(l.tcpOrUDP(), g.family.Block(far, g.bits, g.portBits).In(l.name(g.String())), verdict)
		} else {
			c.rule(g.family.Prefix(far, g.bits).In(l.name(g.String())), verdict)
		}
	}
}

func (l *layout) listed(c *chain, set string, far Side, verdict Word) {
	for _, f := range Families {
		for i := range l.lists {
			c.rule(f.Addr(far).In(l.name(listSet(set+f.Digit, i))), Service(far).In(l.name(listSet(setPorts, i))), verdict)
		}
		for _, bits := range portLengths {
			c.rule(l.tcpOrUDP(), f.Block(far, f.Bits(), bits).In(l.name(blockSet(set+f.Digit, bits))), verdict)
		}
	}
}

func (l *layout) admitted(c *chain, far Side, verdict Word) {
	for _, f := range Families {
		c.rule(f.Addr(far).In(l.name(setAdmitted+f.Digit)), verdict)
	}
}

// depart sees packets with their final route and ports.
func (l *layout) depart() *chain {
	c := filter("depart", unix.NF_INET_POST_ROUTING, 200)
	c.rule(Oif.Is(Native(loopback)...), Accept)
	// A socket bound to the uplink sends even a loopback destination there.
	c.rule(Within(Dest, local4), Drop)
	c.rule(Within(Dest, local6), Drop)
	// UDP has no handshake, so only its clients' ports tell a late answer from a new caller.
	c.rule(L4Proto.IsNot(unix.IPPROTO_UDP), Accept)
	c.rule(Oif.In(l.name(setBridges)), Accept)
	c.rule(CtMark.Has(flagUpstream|flagInbound), Accept)
	c.rule(UDP, SPort.IsNot(Port(68)...), SPort.IsNot(Port(546)...), SPort.Remember(setClientPorts))
	return c
}

// arrive flags the connections that are opened from outside.
func (l *layout) arrive() *chain {
	c := filter(chainArrive, unix.NF_INET_PRE_ROUTING, -150)
	c.rule(Iif.Is(Native(loopback)...), Accept)
	c.rule(Iif.In(l.name(setBridges)), Accept)
	c.rule(CtMark.Has(flagUpstream|flagInbound), Accept)
	c.rule(UDP, DPort.In(setClientPorts), DPort.Remember(setClientPorts), Jump(l.name("from")))
	c.rule(UDP, DPort.In(setClientPorts), Drop)
	for _, opening := range []Word{Opening, UDP, slices.Concat(ICMP, ICMPType.Is(8)), slices.Concat(ICMPv6, ICMPType.Is(128))} {
		c.rule(opening, First, Flag(flagInbound))
	}
	return c
}

// input drops packets from outside to the service.
func (l *layout) input() *chain {
	c := filter("input", unix.NF_INET_LOCAL_IN, 0)
	c.rule(Iif.Is(Native(loopback)...), Accept)
	c.rule(Iif.In(l.name(setBridges)), Accept)
	for _, f := range Families {
		c.rule(l.tcpOrUDP(), f.Addr(Dest, Dest).In(l.name(setListeners+f.Digit)), Drop)
	}
	return c
}

// sealedChains let nothing leave, and need no sets.
func sealedChains() []*chain {
	output, forward := filter("output", unix.NF_INET_LOCAL_OUT, 0), filter("forward", unix.NF_INET_FORWARD, 0)
	output.rule(Oif.IsNot(Native(loopback)...), Drop)
	forward.rule(Drop)
	return []*chain{output, forward}
}
