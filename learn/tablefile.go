package learn

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/limabean/limabean/policy/regular"
)

// A table's file is fileHeader and then lines of JSON, each a storedRow. A row
// that changes is appended again, and its last line counts. Once the outdated
// lines would pass maxOutdated, a new file takes the place of the old one.
//
// A Recorder that stops with everything written ends the file with fileTrailer,
// and the next one removes that. Without it, the latest records may be missing.
const (
	fileHeader  = "limabean counts, v3\n"
	fileTrailer = "end\n"

	maxOutdated  = 4 << 20
	usualLine    = 160 // bytes, for a guess at what appending would take
	maxLine      = 8 << 10
	rowsPerWrite = 256
)

type storedRow struct {
	key
	tally
}

// A fileState is what loading a file found out about it.
type fileState struct {
	size     int64 // of the header and the good lines; 0 if the file must be written anew
	outdated int64
	complete bool // It ended with fileTrailer.
	older    bool // It is in the format of an earlier release.
}

// load adds the rows in r to an empty table, up to the first that is damaged.
func (t *table) load(r io.Reader) (s fileState, err error) {
	in := bufio.NewReaderSize(r, maxLine)
	header, err := in.ReadSlice('\n')
	switch nameAt, older := binaryFormats[string(header)]; {
	case older:
		return fileState{older: true}, t.loadBinary(in, nameAt)
	case errors.Is(err, io.EOF) && strings.HasPrefix(fileHeader, string(header)):
		return s, nil
	case string(header) != fileHeader:
		return s, errors.New("damaged, or written by a later version: starting afresh")
	}
	for s.size = int64(len(header)); ; {
		line, err := in.ReadSlice('\n')
		var stored storedRow
		switch {
		case errors.Is(err, io.EOF):
			return s, nil // This is the end, or an append that was cut short.
		case string(line) == fileTrailer:
			s.complete = true
			return s, nil
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return s, err
		}
		rows := len(t.rows)
		if err != nil || json.Unmarshal(line, &stored) != nil || !t.restore(&stored) {
			return s, fmt.Errorf("damaged at byte %d: keeping the %d rows before it", s.size, rows)
		}
		if s.size += int64(len(line)); len(t.rows) == rows {
			s.outdated += int64(len(line))
		}
	}
}

// restore puts a row from a file in the table, and reports whether it is a valid one.
func (t *table) restore(s *storedRow) bool {
	if s.Name == "" || s.Class&^(connection|folded) != 0 && s.Class != gap {
		return false
	}
	w := t.find(&s.key)
	if w == nil {
		return false
	}
	w.tally, w.written = s.tally, true
	w.First, w.Last = clampTime(s.First), clampTime(s.Last)
	return true
}

// clampTime keeps a damaged time within the years that JSON can carry.
func clampTime(millis int64) int64 {
	const year9999 = 253_370_764_800_000
	return max(0, min(millis, year9999))
}

// tableFile keeps a table in a file. One goroutine at a time may use it.
type tableFile struct {
	path    string
	durable bool        // New rows must survive a loss of power.
	mu      *sync.Mutex // guards table; never held during I/O
	table   *table

	file *os.File // nil until the file has been written in today's format
	fileState
}

// open loads the file, if there is one, and cuts off what follows the last good
// row. After an error the table and the file are still fit for use.
func (f *tableFile) open() error {
	file, err := regular.OpenOwn(f.path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if f.fileState, err = f.table.load(file); err != nil {
		err = fmt.Errorf("%s: %w", f.path, err)
	}
	if f.size > 0 && file.Truncate(f.size) == nil {
		f.file = file
		return err
	}
	return errors.Join(err, file.Close())
}

// flush writes the rows that have changed. If that fails, they wait for the next flush.
func (f *tableFile) flush() error {
	f.mu.Lock()
	all, dirty := f.table.rows, f.table.dirty
	f.table.dirty = nil
	f.mu.Unlock()
	var err error
	if f.file == nil || f.outdated+usualLine*int64(len(dirty)) > maxOutdated {
		err = f.replace(all)
	} else if len(dirty) > 0 {
		err = f.append(dirty)
	}
	if err != nil {
		f.requeue(dirty)
	}
	return err
}

// append adds lines to the file, all or none.
func (f *tableFile) append(rows []*row) error {
	size, outdated, err := f.write(io.NewOffsetWriter(f.file, f.size), rows)
	if err == nil && f.durable && outdated < size {
		err = f.file.Sync()
	}
	if err != nil {
		return errors.Join(err, f.file.Truncate(f.size))
	}
	f.size, f.outdated = f.size+size, f.outdated+outdated
	return nil
}

// replace writes a new file with one line for each row, and renames it into place.
func (f *tableFile) replace(rows []*row) error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o755); err != nil {
		return err
	}
	// The name is fixed, so that crashes leave at most one such file behind.
	temporary := f.path + ".new"
	file, err := regular.OpenOwn(temporary, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	var size int64
	if _, err = file.WriteString(fileHeader); err == nil {
		size, _, err = f.write(file, rows)
	}
	if err == nil && f.durable {
		err = file.Sync()
	}
	if err == nil {
		err = os.Rename(temporary, f.path)
	}
	if err != nil {
		return errors.Join(err, file.Close(), os.Remove(temporary))
	}
	err = f.close()
	f.file, f.fileState = file, fileState{size: int64(len(fileHeader)) + size}
	if f.durable {
		err = errors.Join(err, syncDir(f.path))
	}
	return err
}

// write gives each row a line, and marks it as written. It returns the size of
// the lines, and of those among them that replace an earlier line.
func (f *tableFile) write(out io.Writer, rows []*row) (size, outdated int64, err error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	copies := make([]row, 0, min(len(rows), rowsPerWrite))
	var stored storedRow
	for chunk := range slices.Chunk(rows, rowsPerWrite) {
		copies = copies[:0]
		f.mu.Lock()
		for _, w := range chunk {
			copies = append(copies, *w)
			w.dirty, w.written = false, true
		}
		f.mu.Unlock()
		for i := range copies {
			start := text.Len()
			stored = storedRow{copies[i].key, copies[i].tally}
			if err := encoder.Encode(&stored); err != nil {
				return 0, 0, err
			}
			if copies[i].written {
				outdated += int64(text.Len() - start)
			}
		}
		n, err := text.WriteTo(out)
		if size += n; err != nil {
			return 0, 0, err
		}
	}
	return size, outdated, nil
}

// requeue puts rows that could not be written before those that have changed
// since, so that the file keeps the order of appearance.
func (f *tableFile) requeue(rows []*row) {
	f.mu.Lock()
	defer f.mu.Unlock()
	rows = append(rows, f.table.dirty...)
	f.table.dirty = nil
	for _, w := range rows {
		w.dirty = false
	}
	for _, w := range rows {
		f.table.markDirty(w)
	}
}

// finish writes all that is left and then the trailer, and closes the file.
func (f *tableFile) finish() error {
	err := f.flush()
	if err == nil {
		_, err = f.file.WriteAt([]byte(fileTrailer), f.size)
	}
	if err == nil && f.durable {
		err = f.file.Sync()
	}
	return errors.Join(err, f.close())
}

func (f *tableFile) close() error {
	if f.file == nil {
		return nil
	}
	file := f.file
	f.file = nil
	return file.Close()
}
