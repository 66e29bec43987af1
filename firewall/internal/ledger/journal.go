package ledger

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/regular"
)

// maxJournal is more than twice the size of a full table of the longest names.
const maxJournal = 128 << 20

// A journal keeps a Ledger across restarts of the service. Its file is a
// header naming the boot, then a line for each answer: address, monotonic
// nanoseconds and name. It is never synced: it means nothing to another boot.
type journal struct {
	path, header string
	file         *os.File // nil until rewrite succeeds, and after a failed write
	pending      []byte
	size, limit  int64
	outdated     bool
}

func newJournal(path, boot string) *journal {
	return &journal{path: path, header: "limabean addresses 1 " + boot + "\n"}
}

// load returns the saved table, with no ports until it is reviewed.
// Whatever is missing, damaged or from another boot is left out.
func (j *journal) load(now time.Duration) *table {
	f, err := regular.Open(j.path, maxJournal)
	if err != nil {
		return newTable()
	}
	defer f.Close()
	return j.read(io.LimitReader(f, maxJournal), now)
}

func (j *journal) read(from io.Reader, now time.Duration) *table {
	l, r := newTable(), bufio.NewReader(from)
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
		l.add(policy.Name(strings.Clone(fields[2])), addr, policy.PortSet{}, min(now, time.Duration(at)+saveEvery))
		l.evict(nil)
	}
}

// note queues an answer for the next flush.
func (j *journal) note(name policy.Name, addr netip.Addr, at time.Duration) {
	j.pending = appendLine(j.pending, name, addr, at)
}

// flush writes the queued answers. After an error only rewrite writes again.
func (j *journal) flush() error {
	pending := j.pending
	j.pending = j.pending[:0]
	if j.file == nil || len(pending) == 0 {
		return nil
	}
	n, err := j.file.Write(pending)
	j.size += int64(n)
	if err != nil {
		return errors.Join(err, j.close())
	}
	return nil
}

// outdate notes that the file lists addresses that a restart must not bring back.
func (j *journal) outdate() { j.outdated = true }

func (j *journal) stale() bool { return j.file == nil || j.outdated }

// overgrown reports whether the file has doubled since its last rewrite.
func (j *journal) overgrown() bool { return j.file != nil && j.size > j.limit }

// rewrite replaces the file with a snapshot.
func (j *journal) rewrite(entries []*entry) error {
	_ = j.close()
	_ = os.Remove(j.path + ".new") // Whatever is left there could be a FIFO or a link.
	f, err := os.OpenFile(j.path+".new", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(f)
	size, _ := w.WriteString(j.header) // Flush reports a write's error
	for _, e := range entries {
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
	j.file, j.outdated, j.size, j.limit = f, false, int64(size), 2*int64(size)+4<<20
	return nil
}

func (j *journal) close() error {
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
