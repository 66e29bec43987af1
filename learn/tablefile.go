package learn

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/limabean/limabean/policy"
)

// A table's file is fileHeader and then one record for each row:
//
//	 0  CRC-32 of bytes 4 to 7 and the name
//	 4  length of the name, class, port (2 bytes)
//	 8  lookups, blocked, failed, first, last (8 bytes each)
//	48  state, then the reason padded with zeros
//	88  attempts, blocked attempts (4 bytes each)
//	96  the name, padded with zeros to a multiple of 8
//
// Numbers are little-endian. A record never moves or changes size, so the file
// is updated in place: a flush costs what has changed, needs no room for a
// second copy, and still works on a full disk. The numbers are aligned and so
// never straddle a page or a sector; a write that is cut short leaves each of
// them old or new. The CRC covers only what never changes, and finds the end of
// an interrupted append.
//
// Version 1 lacks the attempts. Such a file stays as it is until its boot or its
// learning ends, so there is no migration that could be interrupted.
const (
	fileHeader    = "limabean counts, v2    \n"
	recordFixed   = 96
	fileHeaderV1  = "limabean counts, v1    \n"
	recordFixedV1 = 88
	reasonStart   = 49
	reasonEnd     = 88

	rowsPerWrite = 256
	maxGap       = 8 // unchanged rows that are cheaper to write again than to skip
)

// A layout is a version of the file, known by where a record's name starts.
type layout int

func (l layout) header() string {
	if l == recordFixedV1 {
		return fileHeaderV1
	}
	return fileHeader
}

func (l layout) recordSize(nameLen int) int {
	return int(l) + (nameLen+7)&^7
}

func (l layout) appendRecord(b []byte, w *row) []byte {
	start := len(b)
	b = append(b, make([]byte, l.recordSize(len(w.name)))...)
	record := b[start:]
	record[4], record[5] = byte(len(w.name)), byte(w.class)
	binary.LittleEndian.PutUint16(record[6:], w.port)
	for i, n := range [...]uint64{w.lookups, w.blocked, w.failed, uint64(w.first), uint64(w.last)} {
		binary.LittleEndian.PutUint64(record[8+8*i:], n)
	}
	record[reasonStart-1] = byte(w.state)
	copy(record[reasonStart:reasonEnd], w.reason)
	if l == recordFixed {
		binary.LittleEndian.PutUint32(record[reasonEnd:], w.tries.count)
		binary.LittleEndian.PutUint32(record[reasonEnd+4:], w.blockedTries.count)
	}
	copy(record[l:], w.name)
	binary.LittleEndian.PutUint32(record, l.checksum(record))
	return b
}

func (l layout) checksum(record []byte) uint32 {
	name := record[l:][:record[4]]
	return crc32.Update(crc32.ChecksumIEEE(record[4:8]), crc32.IEEETable, name)
}

// load adds the rows in r to an empty table, up to the first that is damaged.
func (t *table) load(r io.Reader) error {
	in := bufio.NewReader(r)
	header, err := in.Peek(len(fileHeader))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if string(header) == fileHeaderV1 {
		t.layout = recordFixedV1
	} else if !strings.HasPrefix(fileHeader, string(header)) {
		return errors.New("damaged, or written by a later version: starting afresh")
	}
	_, _ = in.Discard(len(header))
	reasons := map[string]policy.Reason{}
	for {
		record, err := in.Peek(int(t.layout))
		if err == nil {
			record, err = in.Peek(t.layout.recordSize(int(record[4])))
		}
		if errors.Is(err, io.EOF) {
			return nil // the end, or an append that was cut short
		}
		if err != nil {
			return err
		}
		if !t.loadRecord(record, reasons) {
			return fmt.Errorf("damaged at byte %d: keeping the %d rows before it", t.size, len(t.rows))
		}
		_, _ = in.Discard(len(record))
	}
}

func (t *table) loadRecord(record []byte, reasons map[string]policy.Reason) bool {
	k := key{
		name:  string(record[t.layout:][:record[4]]),
		class: class(record[5]),
		port:  binary.LittleEndian.Uint16(record[6:]),
	}
	if t.layout.checksum(record) != binary.LittleEndian.Uint32(record) || k.name == "" ||
		k.class&^(connection|folded) != 0 || t.byKey[k] != nil || !t.hasRoom(k) {
		return false
	}
	number := func(i int) uint64 { return binary.LittleEndian.Uint64(record[8+8*i:]) }
	w := t.find(k)
	w.lookups, w.blocked, w.failed = number(0), number(1), number(2)
	w.first, w.last = clampTime(number(3)), clampTime(number(4))
	// Without a count of its own, each lookup stands for an attempt.
	w.tries.count, w.blockedTries.count = uint32(min(w.lookups, math.MaxUint32)), uint32(min(w.blocked, math.MaxUint32))
	if t.layout == recordFixed {
		w.tries.count, w.blockedTries.count = binary.LittleEndian.Uint32(record[reasonEnd:]), binary.LittleEndian.Uint32(record[reasonEnd+4:])
	}
	w.state = state(record[reasonStart-1])
	reason, _, _ := strings.Cut(string(record[reasonStart:reasonEnd]), "\x00")
	if reasons[reason] == "" {
		reasons[reason] = policy.Reason(reason)
	}
	w.reason = reasons[reason]
	return true
}

// clampTime keeps a damaged time within the years that JSON can carry.
func clampTime(millis uint64) int64 {
	const year9999 = 253_370_764_800_000
	return int64(min(millis, year9999))
}

// tableFile keeps a table in a file. One goroutine at a time may use it.
type tableFile struct {
	path    string
	durable bool        // new rows must survive a loss of power
	mu      *sync.Mutex // guards table; never held during I/O
	table   *table

	file   *os.File // nil until the file can be made
	synced int32    // the size at the last fsync
}

// open loads the file, if there is one, and cuts off what follows the last good
// row. After an error the table and the file are still fit for use.
func (f *tableFile) open() error {
	file, err := openRegular(f.path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err = f.table.load(file); err != nil {
		err = fmt.Errorf("%s: %w", f.path, err)
	}
	if len(f.table.rows) > 0 && file.Truncate(int64(f.table.size)) == nil {
		f.file, f.synced = file, f.table.size
		return err
	}
	return errors.Join(err, file.Close())
}

// create starts the file anew, and queues every row for it.
func (f *tableFile) create() error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o755); err != nil {
		return err
	}
	file, err := openRegular(f.path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.WriteString(f.table.layout.header()); err == nil && f.durable {
		err = errors.Join(file.Sync(), syncDir(f.path))
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	f.file, f.synced = file, int32(len(fileHeader))
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, w := range f.table.rows {
		f.table.markDirty(w)
	}
	return nil
}

// flush writes the rows that have changed. Those that fail wait for the next flush.
func (f *tableFile) flush() error {
	if f.file == nil {
		if err := f.create(); err != nil {
			return err
		}
	}
	f.mu.Lock()
	dirty, size := f.table.dirty, f.table.size
	f.table.dirty = nil
	f.mu.Unlock()
	slices.SortFunc(dirty, func(a, b *row) int { return cmp.Compare(a.index, b.index) })
	var buf []byte
	for len(dirty) > 0 {
		n := contiguous(dirty)
		buf = f.encode(buf[:0], dirty[:n])
		if _, err := f.file.WriteAt(buf, int64(dirty[0].offset)); err != nil {
			f.requeue(dirty[:n], dirty[n:])
			return err
		}
		dirty = dirty[n:]
	}
	if f.durable && size != f.synced {
		if err := f.file.Sync(); err != nil {
			return err
		}
		f.synced = size
	}
	return nil
}

// contiguous returns how many of the sorted rows can share one write.
func contiguous(rows []*row) int {
	n := 1
	for n < len(rows) && rows[n].index-rows[n-1].index <= maxGap && rows[n].index-rows[0].index < rowsPerWrite {
		n++
	}
	return n
}

// encode appends the records from the first of dirty to the last, and marks
// those of dirty as written.
func (f *tableFile) encode(b []byte, dirty []*row) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, w := range f.table.rows[dirty[0].index : dirty[len(dirty)-1].index+1] {
		b = f.table.layout.appendRecord(b, w)
	}
	for _, w := range dirty {
		w.dirty = false
	}
	return b
}

func (f *tableFile) requeue(failed, untried []*row) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.table.dirty = append(f.table.dirty, untried...) // still marked
	for _, w := range failed {
		f.table.markDirty(w)
	}
}

func (f *tableFile) close() error {
	if f.file == nil {
		return nil
	}
	file := f.file
	f.file = nil
	return file.Close()
}
