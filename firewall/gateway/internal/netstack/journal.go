package netstack

import (
	"encoding/binary"
	"io"
	"net/netip"
	"os"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// entrySize is that of a journal's entry: the far end's address and port, and the guest's port.
const entrySize = 4 + 2 + 2

// A journal lists the open connections in a file, so that the next stack can
// reset them if this one's process is killed. An entry stays until its place is
// reused, since asking the guest about a closed connection does no harm.
type journal struct {
	file *os.File

	mu   sync.Mutex
	end  int64
	free []int64 // offsets
}

// add returns the entry's offset.
func (j *journal) add(id stack.TransportEndpointID) (offset int64) {
	j.mu.Lock()
	if last := len(j.free) - 1; last >= 0 {
		offset, j.free = j.free[last], j.free[:last]
	} else {
		offset, j.end = j.end, j.end+entrySize
	}
	j.mu.Unlock()
	be := binary.BigEndian
	entry := be.AppendUint16(be.AppendUint16(slices.Clone(id.LocalAddress.AsSlice()), id.LocalPort), id.RemotePort)
	_, _ = j.file.WriteAt(entry, offset) // A full disk must not stop the connection.
	return offset
}

func (j *journal) remove(offset int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.free = append(j.free, offset)
}

// replay calls visit with each entry that an earlier stack left, and empties the file.
func (j *journal) replay(visit func(far netip.AddrPort, guestPort uint16)) {
	entries, _ := io.ReadAll(j.file) // The guest finds out about the rest when it next writes.
	for entry := range slices.Chunk(entries[:len(entries)-len(entries)%entrySize], entrySize) {
		visit(netip.AddrPortFrom(netip.AddrFrom4([4]byte(entry)), binary.BigEndian.Uint16(entry[4:])), binary.BigEndian.Uint16(entry[6:]))
	}
	_ = j.file.Truncate(0) // Old entries do no harm.
}
