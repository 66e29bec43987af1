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
	setExcepted   = "excepted"  // address . port block, closed though admitted
	setPorts      = "ports"     // address . port block, named by a rule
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
	lists      [][]policy.PortRange // see longLists
	// constant has the keys of the sets that follow from the policy alone, until they are written.
	constant contents
}

// A group is the address rules of one kind and prefix length. Each is a hash
// set, so rules may overlap and cost the same to load however many there are.
type group struct {
	deny     bool
	family   nft.Family
	bits     int
	portBits int // 0 for any port
}

func (g group) String() string {
	verb := "allow"
	if g.deny {
		verb = "deny"
	}
	name := fmt.Sprintf("%s%s_%d", verb, g.family.Digit, g.bits)
	if g.portBits == 0 {
		return name
	}
	return blockSet(name+"_port", g.portBits)
}

func newLayout(generation int, p *policy.Policy, n Network) *layout {
	keys := map[group][][]byte{}
	for _, r := range p.AddressRules() {
		addr := r.Prefix.Addr()
		g := group{deny: r.Deny, family: nft.FamilyOf(addr), bits: r.Prefix.Bits()}
		if r.Port == 0 {
			keys[g] = append(keys[g], nft.Key(addr))
			continue
		}
		for _, b := range blocks(r.PortRange()) {
			g.portBits = b.bits
			keys[g] = append(keys[g], nft.Key(addr, b.first))
		}
	}
	denyFirst := func(a, b group) int { return cmp.Compare(b.String(), a.String()) }
	l := &layout{generation, p, n, slices.SortedFunc(maps.Keys(keys), denyFirst), longLists(p), contents{}}
	for g, keys := range keys {
		l.constant[g.String()] = keys
	}
	for i, list := range l.lists {
		var ports [][]byte
		for _, r := range list {
			for port := int(r.First); port <= int(r.Last); port++ {
				ports = append(ports, nft.ServiceKey(unix.IPPROTO_TCP, uint16(port)), nft.ServiceKey(unix.IPPROTO_UDP, uint16(port)))
			}
		}
		l.constant[listSet(setPorts, i)] = ports
	}
	return l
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
		for base, ports := range map[string]int{setAdmitted: 0, setListeners: 1, setEarlier: 2} {
			define(base+f.Digit, f.Type, ports)
		}
		for i := range l.lists {
			define(listSet(setPorts+f.Digit, i), f.Type, 0)
			define(listSet(setExcepted+f.Digit, i), f.Type, 0)
		}
		for _, bits := range portLengths {
			define(blockSet(setPorts+f.Digit, bits), f.Type, 1)
			define(blockSet(setExcepted+f.Digit, bits), f.Type, 1)
		}
	}
	// The kernel lets nobody change a constant set that a rule uses.
	for _, g := range l.groups {
		define(g.String(), g.family.Type, min(g.portBits, 1))
		sets[g.String()].Constant = true
	}
	for i := range l.lists {
		// With a port alone as its key this would be a bitmap, which takes quadratic time to fill.
		define(listSet(setPorts, i), nftables.TypeInetProto, 1)
		sets[listSet(setPorts, i)].Constant = true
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
func (l *layout) addMissing(c contents, addr netip.Addr, have, other policy.PortSet) {
	if have.All && !other.All {
		c.add(setAdmitted, addr)
	}
	l.addPorts(c, setPorts, addr, have.Named, other.Named)
	l.addPorts(c, setExcepted, addr, have.Except, other.Except)
}

// contents returns what the generation's sets should hold, but for the constant ones.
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
	for addr, ports := range admitted.All() {
		l.addMissing(c, addr, ports, policy.PortSet{})
	}
	return c
}
