package policy

import (
	"net/netip"
	"slices"
)

// Protocol is the transport of a Flow.
type Protocol uint8

// Only TCP and UDP have ports. ICMP includes ICMPv6.
const (
	TCP Protocol = iota
	UDP
	ICMP
	OtherProtocol
)

// Admission is what the enforcer has admitted at an address and port, on
// behalf of allowed lookups. The zero value means that no enforcer was asked.
type Admission uint8

// The admissions, from the least to the most.
const (
	NotAdmitted        Admission = iota + 1 // No allowed lookup gave the address.
	AdmittedElsewhere                       // The address is admitted, but not on this port.
	AdmittedAnyPort                         // A rule without a port covers this one.
	AdmittedOnThisPort                      // A rule names this port.
)

// Flow is a connection to decide on, or a question about one.
type Flow struct {
	// Addr is the destination. Without one, the question is about Name alone.
	Addr netip.Addr
	// Port 0 asks whether some port is allowed.
	Port     uint16
	Protocol Protocol
	// Name is the TLS server name or HTTP host, or "" if none is known yet.
	Name Name
	// Nameless says that the client speaks a protocol without names, such as ssh.
	Nameless  bool
	Admission Admission
	// Lookups holds the names whose lookups gave Addr. A gateway must set it
	// while [Policy.Reads] is true.
	Lookups []Name
	// CheckNames says that the enforcer checks names under an allowlist. The
	// guest does so while it is locked, and a gateway always does.
	CheckNames bool
	// Gateway says that the enforcer runs on the host, and OwnAddr that Addr
	// belongs to one of the host's interfaces.
	Gateway, OwnAddr bool
}

// Decision is the verdict on a Flow.
type Decision struct {
	Verdict
	// Inspect says that the flow is allowed only through the name check, which
	// must ask again for each name that it reads.
	Inspect bool
	// WebOnly says that the address is a read host's, where a connection that is
	// neither TLS nor HTTP is refused on any port.
	WebOnly bool
}

const (
	dnsPort   = 53
	httpPort  = 80
	httpsPort = 443
)

// Decide says whether a flow may pass. Every enforcer follows it: the nftables
// rules repeat it for the kernel, and a property test holds them to it.
func (p *Policy) Decide(f Flow) Decision {
	f.Addr = f.Addr.Unmap().WithZone("")
	if !f.Addr.IsValid() && f.Name == Host && len(p.host) > 0 {
		f.Addr, f.Name = p.host[0].Addr(), "" // The guest has this name in /etc/hosts.
	}
	switch {
	case f.Gateway && f.Addr.IsValid() && p.classify(f.Addr) == ReservedAddress:
		// A dial would reach the host's loopback, or its cloud's metadata service.
		return refuse(ReservedAddress)
	case f.Addr.IsLoopback(), !f.Addr.IsValid() && f.Name.Under("localhost"):
		return Decision{Verdict: Verdict{Allowed: true, Reason: Loopback}}
	case f.Port == dnsPort:
		return refuse(ServiceDNS)
	case !f.Addr.IsValid():
		return p.decideName(f)
	case f.Gateway && (f.OwnAddr || p.IsHost(f.Addr)):
		v := p.AsAllowlist().addressVerdict(f)
		// A range such as 192.168.0.0/16 means a network, and not the loopback that one of its addresses stands for.
		byRange := v.Allowed && p.IsHost(f.Addr) && v.Rule.Prefix.IsValid() && !v.Rule.Prefix.IsSingleIP()
		if v.Rule != nil && !byRange {
			return Decision{Verdict: v}
		}
		return refuse(HostAddress)
	}
	v := p.addressVerdict(f)
	switch {
	case v.Rule != nil || p.mode != Allowlist:
		return Decision{Verdict: v}
	case f.Admission == NotAdmitted && v.Reason == NotListed:
		return refuse(NoLookup)
	case f.Admission <= NotAdmitted:
		return Decision{Verdict: v}
	case f.Admission == AdmittedElsewhere:
		return refuse(PortNotAllowed)
	case slices.ContainsFunc(f.Lookups, func(n Name) bool { return p.onlyReads(n, f.Addr, f.Port) }):
		return p.decideAtReadHost(f)
	case f.CheckNames && f.Protocol == TCP && f.Name != "":
		return checked(f, p.Connect(f.Name, f.Port))
	}
	return checked(f, Verdict{Allowed: true, Reason: Listed})
}

// addressVerdict applies the address rules. A rule with a port says nothing
// about a protocol that has none.
func (p *Policy) addressVerdict(f Flow) Verdict {
	var buf chainBuffer
	c := p.addressChain(&buf, f.Addr)
	if f.Protocol != TCP && f.Protocol != UDP {
		for i := range c {
			c[i].ports = nil
		}
	}
	return p.decide(c, f.Port)
}

// decideName answers as if a lookup of f.Name had just given a public address.
func (p *Policy) decideName(f Flow) Decision {
	v := p.Connect(f.Name, f.Port)
	if v.ReadOnly() && (f.Nameless || f.Protocol != TCP) {
		return refuse(OnlyHTTP)
	}
	if !v.Allowed || p.mode != Allowlist || !f.CheckNames {
		return Decision{Verdict: v}
	}
	f.Admission = p.NamePorts(f.Name).Admission(f.Port)
	return checked(f, v)
}

// checked applies what the name check adds to the verdict on an admitted flow.
func checked(f Flow, v Verdict) Decision {
	named := f.Admission == AdmittedOnThisPort
	switch {
	case v.ReadOnly() && f.Nameless:
		return refuse(OnlyHTTP)
	case !f.CheckNames || !v.Allowed || f.Protocol == ICMP:
		return Decision{Verdict: v}
	case f.Protocol == TCP && f.Nameless && !named && (f.Port == httpPort || f.Port == httpsPort):
		return refuse(NotWeb)
	case f.Protocol == TCP:
		return Decision{Verdict: v, Inspect: true}
	case f.Protocol == UDP && named && f.Port != httpsPort: // QUIC would carry an unchecked name.
		return Decision{Verdict: v}
	case f.Gateway:
		return refuse(NotTCPAtGateway)
	}
	return refuse(NotTCP)
}

func refuse(reason Reason) Decision { return Decision{Verdict: Verdict{Reason: reason}} }
