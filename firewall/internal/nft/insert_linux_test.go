package nft

import (
	"bytes"
	"testing"

	"github.com/google/nftables"
)

func TestInsertIsEncodedInPlace(t *testing.T) {
	set := &nftables.Set{Name: "addresses", Table: &nftables.Table{Name: "limabean", Family: nftables.TableFamilyINet}}
	keys := [][]byte{{198, 51, 100, 1}, {198, 51, 100, 2}}
	buffer := appendInsert(nil, set, keys)
	want := bytes.Clone(buffer)
	if allocs := testing.AllocsPerRun(10, func() { buffer = appendInsert(buffer[:0], set, keys) }); allocs != 0 || !bytes.Equal(buffer, want) {
		t.Errorf("a used buffer took %v allocations to give %x, want none and %x", allocs, buffer, want)
	}
}
