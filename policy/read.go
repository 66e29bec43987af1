package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// The reasons for refusing a connection to a read host's address.
const (
	OnlyHTTP     Reason = "only HTTP reaches a read host"
	ReadHostAddr Reason = "the address is a read host's"
)

// connectAt is Connect for a name at one of its addresses. A private address
// that a read rule opened stays limited by it, whatever a parent domain may do.
func (p *Policy) connectAt(n Name, a netip.Addr, port uint16) Verdict {
	v := p.Connect(n, port)
	if v.Allowed && IsPrivate(a) {
		var buf chainBuffer
		if own := p.privateChain(&buf, n).decide(port); own.ReadOnly() {
			return own
		}
	}
	return v
}

// onlyReads reports whether a read or push rule covers n, and no allow rule does on this port.
func (p *Policy) onlyReads(n Name, a netip.Addr, port uint16) bool {
	if v := p.connectAt(n, a, port); v.Allowed && port != 0 {
		return v.ReadOnly()
	}
	var buf chainBuffer
	if len(p.layerChain(&buf, n, readLayer, layerCount)) == 0 {
		return false
	}
	return !p.layerChain(&buf, n, allowLayer, readLayer).ports(nil).All
}

// decideAtReadHost decides on a flow to an address that a read host has. The
// server there may ignore the name that it is given, so a name passes only
// if its own lookup gave this address, and nameless traffic only on a port that
// an allow rule names.
func (p *Policy) decideAtReadHost(f Flow) Decision {
	if f.Protocol == TCP && f.Name != "" && !f.Nameless {
		v := p.connectAt(f.Name, f.Addr, f.Port)
		if v.Allowed && !slices.Contains(f.Lookups, f.Name) {
			return refuse(ReadHostAddr)
		}
		return checked(f, v)
	}
	portIsNamed := func(n Name) bool {
		var buf chainBuffer
		v := p.connectAt(n, f.Addr, f.Port)
		return v.Allowed && !v.ReadOnly() && contains(p.layerChain(&buf, n, allowLayer, readLayer).ports(nil).Named, f.Port)
	}
	v := Verdict{Allowed: true, Reason: Listed}
	switch {
	case f.Protocol <= UDP && slices.ContainsFunc(f.Lookups, portIsNamed):
		if f.Name != "" {
			v = p.Connect(f.Name, f.Port)
		}
		return checked(f, v)
	case f.Protocol == TCP && !f.Nameless:
		return Decision{Verdict: v, Inspect: true, WebOnly: true}
	}
	return refuse(OnlyHTTP)
}

// An IdleRule is a read or push rule that limits nothing, because an allow rule
// lets every request through to its target. If Allow is for addresses, that is so
// only where a lookup gives one of them, and Rule stands for all that it may lift.
type IdleRule struct{ Rule, Allow Rule }

func (i IdleRule) String() string {
	if i.Allow.Prefix.IsValid() {
		return fmt.Sprintf("%q lets every upload through to any read or push host that has an address there: keep the rule to the addresses and ports that need it", i.Allow)
	}
	return fmt.Sprintf("%q limits nothing, since %q lets every upload through: remove the allow rule to make it hold", i.Rule, i.Allow)
}

// Idle returns the read and push rules that an allow rule makes idle. Rules
// that have expired don't count. Without a gateway there are none.
func (f *File) Idle() (idle []IdleRule) {
	if !f.gateway || !slices.ContainsFunc(f.rules, func(r Rule) bool { return r.Read }) {
		return nil
	}
	now := time.Now()
	p := f.At(now).AsAllowlist()
	readAt := map[uint16]Rule{}
	for _, r := range f.rules {
		if !r.Read || r.Expired(now) {
			continue
		}
		// A rule for any port is there for the web's.
		port := r.Port
		if port == 0 {
			port, readAt[httpPort] = httpsPort, cmp.Or(readAt[httpPort], r)
		}
		readAt[port] = cmp.Or(readAt[port], r)
		if v := p.Connect(r.Name, port); v.Allowed && v.Rule != nil && !v.Rule.Read {
			idle = append(idle, IdleRule{r, *v.Rule})
		}
	}
	return append(idle, liftedByAddress(p, readAt)...)
}

// liftedByAddress returns an IdleRule for each of p's address rules that allows one
// of readAt's ports. Nothing is looked up, since an answer can change at any time.
func liftedByAddress(p *Policy, readAt map[uint16]Rule) (idle []IdleRule) {
	ports := slices.Sorted(maps.Keys(readAt))
	for _, r := range p.addressRules {
		if r.Deny || r.Name == Host || r.CheckRemote() != nil {
			continue
		}
		allowed := r.PortRange()
		if i, _ := slices.BinarySearch(ports, allowed.First); i < len(ports) && ports[i] <= allowed.Last {
			idle = append(idle, IdleRule{readAt[ports[i]], *r})
		}
	}
	return idle
}
