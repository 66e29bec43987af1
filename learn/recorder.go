package learn

import (
	"errors"
	"iter"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/regular"
)

// Config says where a Recorder keeps its files.
type Config struct {
	RunDir   string           // for the log and the counts, which end with the VM's boot
	StateDir string           // for the history and the learned names, which outlast it
	Now      func() time.Time // time.Now if nil
	// Search is the search domains of a command that `limabean run` started. They
	// matter only to learning. A guest's are given to [Recorder.SetSearch].
	Search  []policy.Name
	OnError func(error) // told once of each damaged file, and of writes that start to fail
}

// Recorder keeps the log, the counts and the learned names. Its methods are safe
// for concurrent use.
type Recorder struct {
	now           func() time.Time
	onError       func(error)
	commandSearch []policy.Name

	// mu is all that Record waits for. It is never held during I/O.
	mu         sync.Mutex
	counts     *table
	learned    *table // nil unless learning
	batch      batch
	search     []policy.Name
	containers func(netip.Addr) bool
	counters   api.Counters
	records    uint64 // rises whenever the counts change
	faults     [partCount]error

	// learning is taken before mu, and held during I/O on learnedFile.
	learning    sync.Mutex
	learnedFile tableFile

	// These belong to Run.
	countsFile tableFile
	log        regular.Log
	boots      boots
	spare      []line

	flushNow  chan struct{} // the batch is filling up
	followers followers
}

// Open carries on from the files that an earlier Recorder left, learning if that
// one was. A damaged file or a full folder doesn't stop it: what can't be
// written is kept in memory and tried again.
func Open(c Config) (*Recorder, error) {
	if c.RunDir == "" || c.StateDir == "" {
		return nil, errors.New("the recorder needs a run folder and a state folder")
	}
	r := &Recorder{
		now: c.Now, onError: c.OnError, commandSearch: c.Search,
		counts:    newTable(maxCountsText),
		log:       regular.Log{Mode: 0o644, Path: filepath.Join(c.RunDir, "dns.log")},
		boots:     boots{earlier: filepath.Join(c.StateDir, earlierBootsFile), latest: filepath.Join(c.StateDir, latestBootFile)},
		flushNow:  make(chan struct{}, 1),
		followers: followers{missed: map[chan api.Event]uint64{}},
	}
	if r.now == nil {
		r.now = time.Now
	}
	if r.onError == nil {
		r.onError = func(error) {}
	}
	r.countsFile = tableFile{path: filepath.Join(c.RunDir, "counts"), mu: &r.mu, table: r.counts}
	r.learnedFile = tableFile{path: filepath.Join(c.StateDir, "learned"), mu: &r.mu, durable: true}
	r.report(logPart, r.log.Open())
	r.report(countsPart, r.countsFile.open())
	r.report(historyPart, r.openHistory())
	r.report(learnedPart, r.openLearned())
	for _, w := range r.counts.rows {
		r.records++
		r.addTotals(w.kind(), w.Count, w.Blocked, w.Failed)
	}
	return r, nil
}

// Record counts rec and queues it for the log. It does no I/O, never waits for
// the disk or a reader, and doesn't allocate for a lookup of a known name.
func (r *Recorder) Record(rec Record) {
	k, now := rec.key(), r.now().UnixMilli()
	r.mu.Lock()
	defer r.mu.Unlock()
	if rec.Reason == policy.NotListed && rec.Kind != Connection && r.withoutSearchDomain(rec.Name) != "" {
		rec.Reason = policy.SearchSuffix
	}
	switch rec.verdict() {
	case api.Allowed:
		r.addTotals(k.kind(), 1, 0, 0)
	case api.Blocked:
		r.addTotals(k.kind(), 1, 1, 0)
	case api.Failed:
		r.addTotals(k.kind(), 1, 0, 1)
	}
	if rec.Name == ProbeName && rec.Kind != Connection {
		return
	}
	rec.container = r.containers != nil && r.containers(rec.Client)
	r.records++
	w := r.counts.rowFor(&k)
	repeat := w.add(&rec, now)
	if w.Name == k.Name {
		k.Name = w.Name // Share the row's copy of the name.
	}
	if r.learned != nil {
		r.learnRecord(k, &rec, now)
	}
	if !r.batch.add(w, &k, &rec, now, repeat || rec.Reason == policy.SearchSuffix && r.triedJustNow(r.withoutSearchDomain(rec.Name), now)) {
		r.counters.LogDropped++
	}
	if r.batch.cost > maxBatch/2 {
		select {
		case r.flushNow <- struct{}{}:
		default:
		}
	}
}

// RecordSent adds to the bytes that requests have carried to a host, in the row of its lookups.
func (r *Recorder) RecordSent(name policy.Name, bytes uint64) {
	now := r.now().UnixMilli()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records++
	w := r.counts.rowFor(&key{Name: string(name)})
	if w.Count == 0 { // The guest got the address from another name.
		w.State |= allowed
	}
	w.touch(now)
	w.Sent += bytes
}

// triedJustNow reports whether a lookup of n is part of the present attempt.
func (r *Recorder) triedJustNow(n policy.Name, now int64) bool {
	w := r.counts.byName[string(n)]
	return w != nil && uint64(now-w.Last) <= attemptGap
}

func (r *Recorder) addTotals(kind Kind, all, blocked, failed uint64) {
	if kind == Connection {
		r.counters.BlockedConnections += blocked
		return
	}
	r.counters.Lookups += all
	r.counters.Blocked += blocked
	r.counters.Failed += failed
}

// withoutSearchDomain returns what n was before a search domain was added to it, or "".
func (r *Recorder) withoutSearchDomain(n policy.Name) (stem policy.Name) {
	for _, domain := range r.search {
		if n != domain && n.Under(domain) {
			return n[:len(n)-len(domain)-1]
		}
	}
	return ""
}

// SetSearch gives the guest's search domains. A refused name under one of them
// gets the reason [policy.SearchSuffix] and is never suggested, and a learned one stays whole.
func (r *Recorder) SetSearch(domains []policy.Name) {
	domains = slices.Clone(domains)
	slices.SortFunc(domains, func(a, b policy.Name) int { return len(b) - len(a) })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.search = domains
}

// SetContainers gives the function that tells a container's address from the guest's own. It must not block.
func (r *Recorder) SetContainers(isContainer func(client netip.Addr) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.containers = isContainer
}

// Lookups yields the counts of the names seen so far, in order of appearance.
func (r *Recorder) Lookups() iter.Seq[api.Entry] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return readRows(&r.mu, r.counts.rows, (*row).entry)
}

// Lookup returns the counts of the lookups of one name, which are zero if there were none.
func (r *Recorder) Lookup(n policy.Name) api.Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.counts.byName[string(n)]; w != nil {
		return w.entry()
	}
	return api.Entry{}
}

// readRows holds mu only to read each row, so a slow reader delays no lookup.
func readRows[T any](mu *sync.Mutex, rows []*row, convert func(*row) T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, w := range rows {
			mu.Lock()
			v := convert(w)
			mu.Unlock()
			if !yield(v) {
				return
			}
		}
	}
}

// Counters returns the totals of the counts, and the log's dropped records. The
// other fields are the caller's to fill in.
func (r *Recorder) Counters() api.Counters {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counters
}
