package learn

import (
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// The limits of a table. docs/dev/service.md works out what they come to.
const (
	maxExact = 50_000
	// spareConnections are rows that a flood of lookups can't use up.
	spareConnections = 1_000
	// maxRequests are the rows for refused HTTP requests, each with its own path.
	maxRequests = 1_000
	maxFolded   = 5_000
	// maxRowName is the longest plain name. One that escapes make longer is folded.
	maxRowName = 253
	// maxCountsText and maxLearnedText bound the text of the exact rows' names.
	// After a restart of the VM, both tables can be full at once.
	maxCountsText  = 4 << 20
	maxLearnedText = 2 << 20
)

// class and state are stored in files: their bits keep their meaning.
type (
	class uint8
	state uint8
)

const (
	connection class = 1 << iota
	folded           // The row stands for many names.
	gap              // The row's name is an [api.Gap].
)

const (
	allowed  state = 1 << iota // the latest verdict
	resolved                   // Some lookup got an address.
	private                    // Some address was a private one.
	searched                   // The name is under one of the guest's search domains.
	certain                    // Some connection's address had no other name.
)

// A key tells one row from another. Its fields, and those of tally, are a line of the table's file.
type key struct {
	Name     string          `json:"name"`
	Class    class           `json:"class,omitzero"`
	Protocol policy.Protocol `json:"protocol,omitzero"`
	Port     uint16          `json:"port,omitzero"`
	// Type and Addr are kept only while learning, as in [api.Learned].
	Type uint16     `json:"type,omitzero"`
	Addr netip.Addr `json:"addr,omitzero"`
	// Request is a refused HTTP request's method, a space, and its path.
	Request string `json:"request,omitzero"`
}

func (k *key) kind() Kind {
	switch {
	case k.Class&gap != 0:
		return api.Missing
	case k.Class&connection != 0:
		return Connection
	}
	return Lookup
}

// isName reports whether k is a name and nothing more, as most keys are.
func (k *key) isName() bool { return k.Class == 0 && k.Type == 0 && !k.Addr.IsValid() }

// protocol returns the name of a connection's protocol, or "" for any other row.
func (k *key) protocol() string {
	if k.Class != connection {
		return ""
	}
	return k.Protocol.String()
}

// A tally is what has been counted under one key.
type tally struct {
	Count           uint64        `json:"count"`
	Blocked         uint64        `json:"blocked,omitzero"`
	Failed          uint64        `json:"failed,omitzero"`
	Containers      uint64        `json:"containers,omitzero"`
	Sent            uint64        `json:"sent,omitzero"`
	Attempts        uint32        `json:"attempts,omitzero"`
	BlockedAttempts uint32        `json:"blocked_attempts,omitzero"`
	First           int64         `json:"first"` // Unix milliseconds
	Last            int64         `json:"last"`
	Reason          policy.Reason `json:"reason,omitzero"`
	Needs           string        `json:"needs,omitzero"`
	PrivateAddr     netip.Addr    `json:"private_addr,omitzero"` // the latest
	State           state         `json:"state,omitzero"`
}

// A row is the counts for one key, which never changes.
type row struct {
	key
	tally
	attempt, blockedAttempt attempt
	line                    int32 // where to look in the log's batch for its latest line
	dirty                   bool  // It has changed since it was written.
	written                 bool  // The file has a line for it.
}

// add counts rec, and reports whether it repeats an attempt.
func (w *row) add(rec *Record, now int64) (repeat bool) {
	paused := uint64(now-w.Last) > attemptGap
	repeat = !w.attempt.add(rec, paused, &w.Attempts)
	if paused {
		w.blockedAttempt = attempt{}
	}
	w.touch(now)
	w.Count++
	if rec.Failed {
		w.Failed++
	} else if !rec.Allowed {
		w.Blocked++
		repeat = !w.blockedAttempt.add(rec, false, &w.BlockedAttempts)
	}
	if rec.container {
		w.Containers++
	}
	if rec.resolved() {
		w.State |= resolved
	}
	if addr := rec.private(); addr.IsValid() {
		w.State, w.PrivateAddr = w.State|private, addr.Unmap().WithZone("")
	}
	// An empty AAAA answer mustn't hide that the A answer's address was refused.
	if rec.Allowed && len(rec.Addrs) == 0 && refusesAddress(w.Reason) {
		return repeat
	}
	w.Reason, w.Needs = rec.Reason, rec.Needs
	w.State &^= allowed
	if rec.Allowed {
		w.State |= allowed
	}
	return repeat
}

// touch notes that the row was used at that time.
func (w *row) touch(now int64) {
	if w.First == 0 {
		w.First = now
	}
	w.Last = now
}

func refusesAddress(r policy.Reason) bool {
	return r == policy.PrivateAddress || r == policy.ReservedAddress || r == policy.HostAddress
}

func (w *row) entry() api.Entry {
	method, path, _ := strings.Cut(w.Request, " ")
	return api.Entry{
		Name: w.Name, Kind: w.kind(), Port: w.Port, Protocol: w.protocol(), Method: method, Path: path, Needs: w.Needs,
		Lookups: w.Count, Blocked: w.Blocked, Failed: w.Failed, Containers: w.Containers, Sent: w.Sent,
		Attempts: uint64(w.Attempts), BlockedAttempts: uint64(w.BlockedAttempts),
		Allowed: w.State&allowed != 0, Resolved: w.State&resolved != 0, Private: w.State&private != 0,
		Folded: w.Class&folded != 0, Reason: w.Reason, PrivateAddress: w.PrivateAddr,
		First: time.UnixMilli(w.First).UTC(), Last: time.UnixMilli(w.Last).UTC(),
	}
}

func (w *row) learned() api.Learned {
	l := api.Learned{
		Name: w.Name, Kind: w.kind(), Lookups: w.Count, Address: w.Addr, Port: w.Port, Protocol: w.protocol(),
		Private: w.State&private != 0, Searched: w.State&searched != 0, Folded: w.Class&folded != 0,
		Ambiguous: w.Class == connection && w.Addr.IsValid() && w.State&certain == 0,
	}
	if w.Type != 0 {
		l.Type = dns.Type(w.Type).String()
	}
	return l
}

// table is a bounded set of rows that only ever grows, so no flood can push an
// earlier row out. Recorder.mu guards it.
type table struct {
	maxText int // of the exact rows' names

	// A map with a string for its key is the quicker one, so it takes the lookups.
	byName map[string]*row
	byKey  map[key]*row
	rows   []*row // in order of appearance
	dirty  []*row // changed since they were written

	exact, spare, requests, folded, text int
}

func newTable(maxText int) *table {
	return &table{maxText: maxText, byName: map[string]*row{}, byKey: map[key]*row{}}
}

// rowFor returns the row to count k in, marked as changed. If k's own row has no
// room, a request is counted under its host, a lookup under its registered
// domain, and anything else in an overflow row.
func (t *table) rowFor(k *key) *row {
	w := t.find(k)
	if w == nil && k.Request != "" {
		w = t.find(&key{Name: k.Name, Class: k.Class, Protocol: k.Protocol, Port: k.Port})
	}
	if w == nil && k.Class == 0 {
		if domain, ok := registeredDomain(policy.Name(k.Name)); ok {
			w = t.find(&key{Name: string(domain), Class: folded})
		}
	}
	if w == nil {
		w = t.find(&key{Name: api.Overflow, Class: k.Class&connection | folded})
	}
	t.markDirty(w)
	return w
}

// get returns k's row, or nil.
func (t *table) get(k *key) *row {
	if k.isName() {
		return t.byName[k.Name]
	}
	return t.byKey[*k]
}

// find returns k's row, adding it if there is room, or nil.
func (t *table) find(k *key) *row {
	if w := t.get(k); w != nil || !t.takeRoom(k) {
		return w
	}
	w := &row{key: *k}
	if k.Class&folded != 0 {
		w.Name = strings.Clone(k.Name) // Let go of the whole name.
	}
	if k.isName() {
		t.byName[w.Name] = w
	} else {
		t.byKey[w.key] = w
	}
	t.rows = append(t.rows, w)
	return w
}

// takeRoom counts a new row for k against the limits, and reports whether it fits.
func (t *table) takeRoom(k *key) bool {
	take := func(used *int, limit int) bool {
		if *used >= limit {
			return false
		}
		*used++
		return true
	}
	switch {
	case len(k.Name) > maxRowName:
		return false
	case k.Class == gap:
		return api.Gap(k.Name).Known()
	case *k == key{Name: api.Overflow, Class: k.Class&connection | folded}:
		return true
	case k.Class&folded != 0:
		return take(&t.folded, maxFolded)
	case k.Request != "":
		return take(&t.requests, maxRequests)
	case t.text+len(k.Name) <= t.maxText && take(&t.exact, maxExact):
		t.text += len(k.Name)
		return true
	}
	return k.Class == connection && take(&t.spare, spareConnections)
}

func (t *table) markDirty(w *row) {
	if !w.dirty {
		w.dirty = true
		t.dirty = append(t.dirty, w)
	}
}
