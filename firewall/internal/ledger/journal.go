package ledger

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
)

// A Journal keeps a Ledger across restarts of the service. Its file is a
// header naming the boot, then a line for each answer: address, monotonic
// nanoseconds and name. It is never synced: it means nothing to another boot.
type Journal struct {
	path, header string
	file         *os.File // nil until Rewrite succeeds, and after a failed write
	pending      []byte
	size, limit  int64
}

// NewJournal returns the journal at path for the boot with that ID.
func NewJournal(path, boot string) *Journal {
	return &Journal{path: path, header: "limabean addresses 1 " + boot + "\n"}
}

// Load returns the saved ledger, with no ports until it is reviewed.
// Whatever is missing, damaged or from another boot is left out.
func (j *Journal) Load(now time.Duration) *Ledger {
	f, err := os.Open(j.path)
	if err != nil {
		return New()
	}
	defer f.Close()
	return j.read(f, now)
}

func (j *Journal) read(from io.Reader, now time.Duration) *Ledger {
	l, r := New(), bufio.NewReader(from)
	if header, _ := r.ReadSlice('\n'); string(header) != j.header {
		return l
	}
	for {
		// A line cut short by a crash has no newline, and could name another domain.
		line, err := r.ReadSlice('\n')
		if err != nil {
			return l
		}
		fields := strings.Split(string(line[:len(line)-1]), " ")
		if len(fields) != 3 {
			continue
		}
		addr, addrErr := netip.ParseAddr(fields[0])
		at, atErr := strconv.ParseInt(fields[1], 10, 64)
		if addrErr != nil || atErr != nil || addr != addr.Unmap().WithZone("") {
			continue
		}
		l.Add(policy.Name(strings.Clone(fields[2])), addr, policy.Ports{}, min(now, time.Duration(at)+saveEvery))
		l.Evict(nil)
	}
}

// Note queues an answer for the next Flush.
func (j *Journal) Note(name policy.Name, addr netip.Addr, at time.Duration) {
	j.pending = appendLine(j.pending, name, addr, at)
}

// Flush writes the queued answers. After an error only Rewrite writes again.
func (j *Journal) Flush() error {
	pending := j.pending
	j.pending = j.pending[:0]
	if j.file == nil || len(pending) == 0 {
		return nil
	}
	n, err := j.file.Write(pending)
	j.size += int64(n)
	if err != nil {
		return errors.Join(err, j.Close())
	}
	return nil
}

// Stale reports whether the file is broken or has doubled since its last Rewrite.
func (j *Journal) Stale() bool { return j.file == nil || j.size > j.limit }

// A Snapshot is a Ledger's addresses in their order of use. It may be read
// while the Ledger renews, but not while it changes in any other way.
type Snapshot struct{ entries []*entry }

// Snapshot returns the ledger for Rewrite.
func (l *Ledger) Snapshot() Snapshot {
	return Snapshot{slices.AppendSeq(make([]*entry, 0, l.Len()), l.entries())}
}

// Rewrite replaces the file with the contents of s.
func (j *Journal) Rewrite(s Snapshot) error {
	_ = j.Close()
	f, err := os.OpenFile(j.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(f)
	size, _ := w.WriteString(j.header) // Flush reports a write's error
	for _, e := range s.entries {
		for i := range e.leases {
			n, _ := w.Write(appendLine(w.AvailableBuffer(), e.leases[i].name, e.addr, e.leases[i].saved))
			size += n
		}
	}
	if err = w.Flush(); err == nil {
		err = os.Rename(f.Name(), j.path)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("saving addresses: %w", err), f.Close(), os.Remove(f.Name()))
	}
	j.file, j.size, j.limit = f, int64(size), 2*int64(size)+4<<20
	return nil
}

// Close closes the file.
func (j *Journal) Close() error {
	f := j.file
	if j.file = nil; f == nil {
		return nil
	}
	return f.Close()
}

func appendLine(b []byte, name policy.Name, addr netip.Addr, at time.Duration) []byte {
	b = append(addr.AppendTo(b), ' ')
	b = append(strconv.AppendInt(b, int64(at), 10), ' ')
	return append(append(b, name...), '\n')
}
