package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A Word is a match or a statement. A rule is a list of them, in nft's order.
type Word = []expr.Any

// A Family is IPv4 or IPv6.
type Family struct {
	Digit    string // "4" or "6", for the names of sets
	Type     nftables.SetDatatype
	protocol byte
	source   uint32 // where the header's addresses begin
}

// The families.
var (
	IPv4     = Family{"4", nftables.TypeIPAddr, unix.NFPROTO_IPV4, 12}
	IPv6     = Family{"6", nftables.TypeIP6Addr, unix.NFPROTO_IPV6, 8}
	Families = []Family{IPv4, IPv6}
)

// FamilyOf returns an address's family.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// Bits returns the length of the family's addresses.
func (f Family) Bits() int { return int(f.Type.Bytes) * 8 }

// A Side is one end of a packet.
type Side uint32

// The sides, in the order of the headers' fields.
const (
	Source Side = iota
	Dest
)

// Key returns the set key of an address, joined with any ports.
func Key(addr netip.Addr, ports ...uint16) []byte {
	key := addr.AsSlice()
	for _, port := range ports {
		key = append(key, byte(port>>8), byte(port), 0, 0) // fields are padded to 4 bytes
	}
	return key
}

// Native returns n as the kernel holds marks, IDs and interface indexes.
func Native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

// Port returns n as packets hold it.
func Port(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }

// A Value loads something about a packet, to be matched.
type Value []expr.Any

// Is matches if the value equals data.
func (v Value) Is(data ...byte) Word { return v.then(&expr.Cmp{Register: 1, Data: data}) }

// IsNot matches if the value differs from data.
func (v Value) IsNot(data ...byte) Word {
	return v.then(&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: data})
}

// In matches if the set has the value.
func (v Value) In(set string) Word { return v.then(&expr.Lookup{SourceRegister: 1, SetName: set}) }

// NotIn matches if the set lacks the value.
func (v Value) NotIn(set string) Word {
	return v.then(&expr.Lookup{SourceRegister: 1, SetName: set, Invert: true})
}

// Masked is the value with only the mask's bits.
func (v Value) Masked(mask ...byte) Value { return v.bitwise(mask, make([]byte, len(mask))) }

// Has matches if a native 32-bit value has any of the bits.
func (v Value) Has(bits uint32) Word { return v.Masked(Native(bits)...).IsNot(0, 0, 0, 0) }

// Lacks matches if a native 32-bit value has none of the bits.
func (v Value) Lacks(bits uint32) Word { return v.Masked(Native(bits)...).Is(0, 0, 0, 0) }

// Remember adds the value to a dynamic set, or restarts its timeout there.
func (v Value) Remember(set string) Word {
	return v.then(&expr.Dynset{SrcRegKey: 1, SetName: set, Operation: unix.NFT_DYNSET_OP_UPDATE})
}

func (v Value) bitwise(mask, xor []byte) Value {
	return v.then(&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: xor})
}

func (v Value) then(more ...expr.Any) Word { return slices.Concat(Word(v), more) }

func meta(key expr.MetaKey) Value { return Value{&expr.Meta{Key: key, Register: 1}} }
func ct(key expr.CtKey) Value     { return Value{&expr.Ct{Key: key, Register: 1}} }

func transport(offset, length, register uint32) Value {
	return Value{&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length}}
}

// Values, named after nft's.
var (
	Iif      = meta(expr.MetaKeyIIF)
	Oif      = meta(expr.MetaKeyOIF)
	Mark     = meta(expr.MetaKeyMARK)
	SkUID    = meta(expr.MetaKeySKUID)
	L4Proto  = meta(expr.MetaKeyL4PROTO)
	CtMark   = ct(expr.CtKeyMARK)
	CtState  = ct(expr.CtKeySTATE)
	ICMPType = transport(0, 1, 1)
	SPort    = PortOf(Source)
	DPort    = PortOf(Dest)
	// RouteOif is the interface that the destination is routed through.
	RouteOif = Value{&expr.Fib{Register: 1, FlagDADDR: true, ResultOIF: true}}
)

// PortOf is the port at one end. It means something only for TCP and UDP.
func PortOf(side Side) Value { return transport(2*uint32(side), 2, 1) }

// Service is the protocol joined with the port at one end.
func Service(side Side) Value {
	return L4Proto.then(transport(2*uint32(side), 2, unix.NFT_REG32_01)...)
}

// ServiceKey returns the set key that Service matches.
func ServiceKey(protocol byte, port uint16) []byte {
	return []byte{protocol, 0, 0, 0, byte(port >> 8), byte(port), 0, 0}
}

// Is matches the family's packets.
func (f Family) Is() Word { return meta(expr.MetaKeyNFPROTO).Is(f.protocol) }

// Addr is the address at one end, in packets of the family, joined with the ports of the given sides.
func (f Family) Addr(side Side, ports ...Side) Value { return f.Prefix(side, f.Bits(), ports...) }

// Prefix is Addr with only the first bits of the address.
func (f Family) Prefix(side Side, bits int, ports ...Side) Value {
	size := f.Type.Bytes
	v := Value(append(f.Is(), &expr.Payload{
		DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.source + size*uint32(side), Len: size,
	}))
	if bits < f.Bits() {
		v = v.Masked(net.CIDRMask(bits, f.Bits())...)
	}
	for i, port := range ports {
		v = v.then(transport(2*uint32(port), 2, unix.NFT_REG32_00+size/4+uint32(i))...)
	}
	return v
}

// Block is Prefix joined with the first portBits of the port at the same end.
func (f Family) Block(side Side, bits, portBits int) Value {
	v := f.Prefix(side, bits, side)
	if portBits == 16 {
		return v
	}
	register := unix.NFT_REG32_00 + f.Type.Bytes/4
	return v.then(&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: 2, Mask: net.CIDRMask(portBits, 32)[:2], Xor: []byte{0, 0}})
}

// Within matches packets whose address at one end is in the prefix.
func Within(side Side, prefix netip.Prefix) Word {
	return FamilyOf(prefix.Addr()).Prefix(side, prefix.Bits()).Is(prefix.Addr().AsSlice()...)
}

const (
	tcpSYN, tcpRST, tcpACK = 0x02, 0x04, 0x10
	ctConfirmed            = 1 << 3
)

// Matches.
var (
	TCP    = L4Proto.Is(unix.IPPROTO_TCP)
	UDP    = L4Proto.Is(unix.IPPROTO_UDP)
	ICMP   = L4Proto.Is(unix.IPPROTO_ICMP)
	ICMPv6 = L4Proto.Is(unix.IPPROTO_ICMPV6)
	// Opening matches TCP's first packet, and Midstream those after the handshake.
	Opening   = slices.Concat(TCP, transport(13, 1, 1).Masked(tcpSYN|tcpACK).Is(tcpSYN))
	Midstream = slices.Concat(TCP, transport(13, 1, 1).Masked(tcpSYN).Is(0))
	Resetting = slices.Concat(TCP, transport(13, 1, 1).Masked(tcpRST).Is(tcpRST))
	// First matches the packet that makes a conntrack entry.
	First   = ct(expr.CtKeySTATUS).Lacks(ctConfirmed)
	Reply   = ct(expr.CtKeyDIRECTION).Is(1)
	Invalid = CtState.Has(expr.CtStateBitINVALID)
)

// Statements.
var (
	Accept    = Word{&expr.Verdict{Kind: expr.VerdictAccept}}
	Drop      = Word{&expr.Verdict{Kind: expr.VerdictDrop}}
	Return    = Word{&expr.Verdict{Kind: expr.VerdictReturn}}
	NoTrack   = Word{&expr.Notrack{}}
	Reset     = Word{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
	Prohibit  = Word{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}}
	ClearMark = Word{&expr.Immediate{Register: 1, Data: Native(0)}, &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1}}
)

// Jump calls a chain.
func Jump(chain string) Word { return Word{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

// Flag sets bits in the connection's mark.
func Flag(bits uint32) Word {
	return CtMark.bitwise(Native(^bits), Native(bits)).then(&expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: 1})
}

// Zone has conntrack look for the packet's flow in a zone of its own.
func Zone(id uint16) Word {
	return Word{
		&expr.Immediate{Register: 1, Data: binary.NativeEndian.AppendUint16(nil, id)},
		&expr.Ct{Key: expr.CtKeyZONE, SourceRegister: true, Register: 1},
	}
}

// Log reports the packet to the PacketLog, at once.
func Log(label string) Word {
	return Word{&expr.Log{
		Key:   1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_PREFIX | 1<<unix.NFTA_LOG_QTHRESHOLD,
		Group: logGroup, Data: []byte(label), QThreshold: 1,
	}}
}

// DNAT sends packets of the address's family to that address and port.
func DNAT(addr netip.Addr, port uint16) Word {
	family := FamilyOf(addr)
	return append(family.Is(),
		&expr.Immediate{Register: 1, Data: addr.AsSlice()}, &expr.Immediate{Register: 2, Data: Port(port)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(family.protocol), RegAddrMin: 1, RegProtoMin: 2})
}

// Redirect sends packets to a port of the interface that they came in by.
func Redirect(port uint16) Word {
	return Word{&expr.Immediate{Register: 1, Data: Port(port)}, &expr.Redir{RegisterProtoMin: 1}}
}
