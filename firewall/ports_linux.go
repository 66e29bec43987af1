package firewall

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/limabean/limabean/firewall/internal/nft"
	"github.com/limabean/limabean/policy"
)

// portLengths are the prefix lengths of port blocks. A hash set can't hold a
// range, and an interval set is slow to add to, so a range is written as blocks,
// with a set for each length. Each length costs every packet one more lookup.
var portLengths = []int{4, 8, 12, 16}

// A long list of ports gets one set of its own, and a set of the addresses that
// have it, so that admitting an address costs one element rather than thousands.
const (
	longList     = 256 // ranges
	maxLongLists = 8   // Further lists are written as blocks.
)

// longLists returns the lists of p that get their own sets.
func longLists(p *policy.Policy) (lists [][]policy.PortRange) {
	if p.Mode() != policy.Allowlist {
		return nil
	}
	for list := range p.LongPortLists(longList) {
		if lists = append(lists, list); len(lists) == maxLongLists {
			break
		}
	}
	return lists
}

// listSet returns the name of a set that belongs to the long list with that index.
func listSet(base string, i int) string { return base + "_list" + strconv.Itoa(i) }

// addPorts adds the keys that an address has in the sets named base with the
// ports of have, and lacks with those of other.
func (l *layout) addPorts(c contents, base string, addr netip.Addr, have, other []policy.PortRange) {
	if slices.Equal(have, other) {
		return
	}
	base += nft.FamilyOf(addr).Digit
	index := func(list []policy.PortRange) int {
		return slices.IndexFunc(l.lists, func(long []policy.PortRange) bool { return slices.Equal(long, list) })
	}
	if i := index(have); i >= 0 {
		c[listSet(base, i)] = append(c[listSet(base, i)], nft.Key(addr))
		return
	}
	if index(other) >= 0 {
		other = nil // It has no blocks in common with have, as it has none at all.
	}
	for _, b := range missingBlocks(have, other) {
		set := blockSet(base, b.bits)
		c[set] = append(c[set], nft.Key(addr, b.first))
	}
}

// A block is the ports that share their first bits with first.
type block struct {
	first uint16
	bits  int
}

// blocks returns the fewest blocks that make up the ranges, in order.
func blocks(ranges ...policy.PortRange) (all []block) {
	for _, r := range ranges {
		for port := int(r.First); port <= int(r.Last); {
			for _, bits := range portLengths {
				if size := 1 << (16 - bits); port%size == 0 && port+size-1 <= int(r.Last) {
					all = append(all, block{uint16(port), bits})
					port += size
					break
				}
			}
		}
	}
	return all
}

// missingBlocks returns the blocks of have that other lacks.
func missingBlocks(have, other []policy.PortRange) (missing []block) {
	others := blocks(other...)
	for _, b := range blocks(have...) {
		for len(others) > 0 && others[0].first < b.first {
			others = others[1:]
		}
		if len(others) == 0 || others[0] != b {
			missing = append(missing, b)
		}
	}
	return missing
}

// blockSet returns the name of the set for blocks of one length.
func blockSet(base string, bits int) string {
	if bits == 16 {
		return base
	}
	return base + "_" + strconv.Itoa(bits)
}
