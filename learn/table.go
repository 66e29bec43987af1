package learn

import (
	"strings"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// The limits of a table. docs/dev/service.md works out what they come to.
const (
	maxExact = 50_000
	// spareConnections are rows that a flood of lookups can't use up.
	spareConnections = 1_000
	maxFolded        = 5_000
	// maxRowName is the longest plain name. One that escapes make longer is folded.
	maxRowName = 253
	// maxLearnedText bounds the learned names' text, which after a restart of the
	// VM is in memory beside that of a whole new set of counts.
	maxLearnedText = 2 << 20
)

// class and state are stored in files: their bits keep their meaning.
type (
	class uint8
	state uint8
)

const (
	connection class = 1 << iota
	folded
)

const (
	allowed state = 1 << iota
	resolved
	private
)

type key struct {
	name  string
	port  uint16
	class class
}

func (k key) kind() Kind {
	if k.class&connection != 0 {
		return Connection
	}
	return Lookup
}

// row is the counts for one key. key, index and offset never change.
type row struct {
	key
	lookups, blocked, failed uint64
	first, last              int64 // Unix milliseconds
	tries, blockedTries      attempts
	reason                   policy.Reason
	index                    int32 // in table.rows
	offset                   int32 // in the table's file
	line                     int32 // where to look in the log's batch for its latest line
	state                    state
	dirty                    bool
	repeat                   bool // the latest record belonged to the attempt before it
}

// count adds rec, and notes whether it repeats an attempt.
func (w *row) count(rec *Record, now int64) {
	paused := uint64(now-w.last) > attemptGap
	w.repeat = !w.tries.add(rec, paused)
	if paused {
		w.blockedTries.recent = [3]uint16{}
	}
	if w.lookups == 0 {
		w.first = now
	}
	w.lookups++
	w.last = now
	if rec.Failed {
		w.failed++
	} else if !rec.Allowed {
		w.blocked++
		w.repeat = !w.blockedTries.add(rec, false)
	}
	if rec.resolved() {
		w.state |= resolved
	}
	if w.state&private == 0 && rec.private() {
		w.state |= private
	}
	// An empty AAAA answer mustn't hide that the A answer's address was refused.
	if rec.Allowed && len(rec.Addrs) == 0 && refusesAddress(w.reason) {
		return
	}
	w.reason = rec.Reason
	w.state &^= allowed
	if rec.Allowed {
		w.state |= allowed
	}
}

func refusesAddress(r policy.Reason) bool {
	return r == policy.PrivateAddress || r == policy.ReservedAddress || r == policy.HostAddress
}

func (w *row) entry() api.Entry {
	return api.Entry{
		Name: w.name, Kind: w.kind(), Port: w.port,
		Lookups: w.lookups, Blocked: w.blocked, Failed: w.failed,
		Attempts: uint64(w.tries.count), BlockedAttempts: uint64(w.blockedTries.count),
		Allowed: w.state&allowed != 0, Resolved: w.state&resolved != 0, Private: w.state&private != 0,
		Folded: w.class&folded != 0, Reason: w.reason,
		First: time.UnixMilli(w.first).UTC(), Last: time.UnixMilli(w.last).UTC(),
	}
}

func (w *row) learned() api.Learned {
	return api.Learned{
		Name: w.name, Kind: w.kind(), Lookups: w.lookups,
		Private: w.state&private != 0, Folded: w.class&folded != 0,
	}
}

// table is a bounded set of rows that only ever grows, so no flood can push an
// earlier row out. Recorder.mu guards it.
type table struct {
	layout  layout // of its file
	maxText int    // of the exact rows' names

	byKey map[key]*row
	rows  []*row // in order of appearance, as in the file
	dirty []*row // changed since they were written

	exact, folded, text int
	size                int32 // of the file, once every row is written
}

func newTable(maxText int) *table {
	return &table{layout: recordFixed, maxText: maxText, byKey: map[key]*row{}, size: int32(len(fileHeader))}
}

// count adds rec to its own row, or else its registered domain's, or else the
// overflow row, and returns that row.
func (t *table) count(k key, rec *Record, now int64) *row {
	w := t.find(k)
	if w == nil && k.class&connection == 0 {
		if domain, ok := registeredDomain(rec.Name); ok {
			w = t.find(key{name: string(domain), class: folded})
		}
	}
	if w == nil {
		w = t.find(key{name: api.Overflow, class: k.class | folded})
	}
	w.count(rec, now)
	t.markDirty(w)
	return w
}

// find returns k's row, adding it if there is room, or nil.
func (t *table) find(k key) *row {
	if w := t.byKey[k]; w != nil || !t.hasRoom(k) {
		return w
	}
	if k.class&folded == 0 {
		t.exact++
		t.text += len(k.name)
	} else if k.name != api.Overflow {
		t.folded++
		k.name = strings.Clone(k.name) // let go of the whole name
	}
	w := &row{key: k, index: int32(len(t.rows)), offset: t.size}
	t.size += int32(t.layout.recordSize(len(k.name)))
	t.byKey[k] = w
	t.rows = append(t.rows, w)
	return w
}

func (t *table) hasRoom(k key) bool {
	switch {
	case len(k.name) > maxRowName:
		return false
	case k.class&folded != 0:
		return t.folded < maxFolded || k.name == api.Overflow && k.port == 0
	case k.class&connection != 0:
		return t.exact < maxExact+spareConnections
	}
	return t.exact < maxExact && t.text+len(k.name) <= t.maxText
}

func (t *table) markDirty(w *row) {
	if !w.dirty {
		w.dirty = true
		t.dirty = append(t.dirty, w)
	}
}
