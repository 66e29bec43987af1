package firewall

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/internal/ledger"
	"github.com/limabean/limabean/firewall/internal/nft"
	"github.com/limabean/limabean/policy"
)

// The sets. Those of addresses come in pairs, whose names end in 4 and 6.
const (
	setAdmitted   = "admitted"  // addresses open on every port
	setExcepted   = "excepted"  // address . port, closed though admitted
	setPorts      = "ports"     // address . port, named by a rule
	setEarlier    = "earlier"   // address . port . our port, of inbound connections older than the table
	setListeners  = "listeners" // address . port of the service
	setBridges    = "bridges"
	setDHCP       = "dhcp"
	setDiscovery  = "discovery"
	setTransports = "transports"
	// The one set that the kernel fills, and that outlasts generations.
	setClientPorts = "client_ports"
)

var table = &nftables.Table{Family: nftables.TableFamilyINet, Name: "limabean"}

// clientPorts keeps a port for longer than Lima's NAT keeps an idle UDP mapping.
func clientPorts() *nftables.Set {
	return &nftables.Set{
		Table: table, Name: setClientPorts, KeyType: nftables.TypeInetService,
		Dynamic: true, HasTimeout: true, Timeout: 10 * time.Minute, Size: 1 << 16,
	}
}

// A layout is one generation of the table. Its sets and regular chains carry
// the generation in their names, so that they can be built beside the last one's.
type layout struct {
	generation int
	policy     *policy.Policy
	network    Network
	groups     []group
}

// A group is the address rules of one kind and prefix length. Each is a hash
// set, so rules may overlap and cost the same to load however many there are.
type group struct {
	deny, port bool
	family     nft.Family
	bits       int
}

func groupOf(r policy.Rule) group {
	return group{r.Deny, r.Port != 0, nft.FamilyOf(r.Prefix.Addr()), r.Prefix.Bits()}
}

func (g group) String() string {
	verb, port := "allow", ""
	if g.deny {
		verb = "deny"
	}
	if g.port {
		port = "_port"
	}
	return fmt.Sprintf("%s%s_%d%s", verb, g.family.Digit, g.bits, port)
}

func newLayout(generation int, p *policy.Policy, n Network) *layout {
	groups := map[group]bool{}
	for _, r := range p.AddressRules() {
		groups[groupOf(r)] = true
	}
	denyFirst := func(a, b group) int { return cmp.Compare(b.String(), a.String()) }
	return &layout{generation, p, n, slices.SortedFunc(maps.Keys(groups), denyFirst)}
}

func (l *layout) name(base string) string { return base + "_g" + strconv.Itoa(l.generation) }

// set returns a handle on one of the generation's sets.
func (l *layout) set(base string) *nftables.Set {
	return &nftables.Set{Table: table, Name: l.name(base)}
}

// definitions returns every set of the generation, by base name.
func (l *layout) definitions() map[string]*nftables.Set {
	sets := map[string]*nftables.Set{}
	define := func(base string, key nftables.SetDatatype, ports int) {
		sets[base] = l.set(base)
		if ports > 0 {
			key = nftables.MustConcatSetType(append([]nftables.SetDatatype{key}, slices.Repeat([]nftables.SetDatatype{nftables.TypeInetService}, ports)...)...)
		}
		sets[base].KeyType = key
	}
	define(setBridges, nftables.TypeIFIndex, 0)
	sets[setBridges].KeyByteOrder = binaryutil.NativeEndian
	define(setDHCP, nftables.TypeIPAddr, 0)
	define(setDiscovery, nftables.TypeICMP6Type, 0)
	define(setTransports, nftables.TypeInetProto, 0)
	for _, f := range nft.Families {
		for base, ports := range map[string]int{setAdmitted: 0, setExcepted: 1, setPorts: 1, setListeners: 1, setEarlier: 2} {
			define(base+f.Digit, f.Type, ports)
		}
	}
	for _, g := range l.groups {
		if g.port {
			define(g.String(), g.family.Type, 1)
		} else {
			define(g.String(), g.family.Type, 0)
		}
	}
	return sets
}

// contents holds keys by the base name of their set.
type contents map[string][][]byte

func (c contents) add(base string, addr netip.Addr, ports ...uint16) {
	base += nft.FamilyOf(addr).Digit
	c[base] = append(c[base], nft.Key(addr, ports...))
}

// addMissing adds the keys that an address has with the ports of have, and lacks with those of other.
func (c contents) addMissing(addr netip.Addr, have, other policy.Ports) {
	if have.All && !other.All {
		c.add(setAdmitted, addr)
	}
	for _, port := range have.Named {
		if !slices.Contains(other.Named, port) {
			c.add(setPorts, addr, port)
		}
	}
	for _, port := range have.Except {
		if !slices.Contains(other.Except, port) {
			c.add(setExcepted, addr, port)
		}
	}
}

// contents returns what the generation's sets should hold.
func (l *layout) contents(admitted *ledger.Ledger, earlier contents) contents {
	c := contents{
		setTransports: {{unix.IPPROTO_TCP}, {unix.IPPROTO_UDP}},
		// Listener reports, router solicitation, neighbour solicitation and advertisement.
		setDiscovery: {{131}, {132}, {143}, {133}, {135}, {136}},
		setDHCP:      {{255, 255, 255, 255}},
	}
	maps.Copy(c, earlier)
	for _, index := range l.network.Bridges {
		c[setBridges] = append(c[setBridges], nft.Native(uint32(index)))
	}
	for _, gateway := range l.network.Gateways {
		if gateway.Is4() {
			c[setDHCP] = append(c[setDHCP], nft.Key(gateway))
		}
	}
	for _, addr := range l.network.Listeners {
		c.add(setListeners, addr, DNSPort)
		c.add(setListeners, addr, CheckPort)
	}
	for _, r := range l.policy.AddressRules() {
		key := nft.Key(r.Prefix.Addr())
		if r.Port != 0 {
			key = nft.Key(r.Prefix.Addr(), r.Port)
		}
		base := groupOf(r).String()
		c[base] = append(c[base], key)
	}
	for addr, ports := range admitted.All() {
		c.addMissing(addr, ports, policy.Ports{})
	}
	return c
}
