package learn

import (
	"errors"
	"io/fs"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// Config says where a Recorder keeps its files.
type Config struct {
	RunDir   string           // for the log and the counts, which end with the VM's boot
	StateDir string           // for the history and the learned names, which outlast it
	Now      func() time.Time // time.Now if nil
	OnError  func(error)      // told once of each damaged file, and of writes that start to fail
}

// Recorder keeps the log, the counts and the learned names. Its methods are safe
// for concurrent use.
type Recorder struct {
	now     func() time.Time
	onError func(error)

	// mu is all that Record waits for. It is never held during I/O.
	mu       sync.Mutex
	counts   *table
	learned  *table // nil unless learning
	batch    batch
	search   []policy.Name
	counters api.Counters
	faults   [partCount]error

	// learning is taken before mu, and held during I/O on learnedFile.
	learning    sync.Mutex
	learnedFile tableFile

	// These belong to Run.
	countsFile tableFile
	log        logFile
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
		now: c.Now, onError: c.OnError,
		counts:    newTable(math.MaxInt),
		log:       logFile{path: filepath.Join(c.RunDir, "dns.log")},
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
	r.report(logPart, r.log.open())
	r.report(countsPart, r.countsFile.open())
	r.report(historyPart, r.openHistory())
	if _, err := os.Lstat(r.learnedFile.path); err == nil {
		r.learned = newTable(maxLearnedText)
		r.learnedFile.table = r.learned
		r.report(learnedPart, r.learnedFile.open())
	}
	for _, w := range r.counts.rows {
		r.addTotals(w.kind(), w.lookups, w.blocked, w.failed)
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
	if k == (key{name: string(ProbeName)}) {
		return
	}
	w := r.counts.count(k, &rec, now)
	if w.key == k {
		k = w.key // share the row's copy of the name
	}
	if r.learned != nil && r.shouldLearn(&rec) {
		r.learned.count(k, &rec, now)
	}
	if !r.batch.add(w, k, &rec, now, w.repeat || rec.Reason == policy.SearchSuffix && r.triedJustNow(r.withoutSearchDomain(rec.Name), now)) {
		r.counters.LogDropped++
	}
	if r.batch.cost > maxBatch/2 {
		select {
		case r.flushNow <- struct{}{}:
		default:
		}
	}
}

// triedJustNow reports whether a lookup of n is part of the present attempt.
func (r *Recorder) triedJustNow(n policy.Name, now int64) bool {
	w := r.counts.byKey[key{name: string(n)}]
	return w != nil && uint64(now-w.last) <= attemptGap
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

func (r *Recorder) shouldLearn(rec *Record) bool {
	if rec.Kind == Connection {
		return rec.Allowed && rec.Name == ""
	}
	if !rec.resolved() {
		return false
	}
	// wiki.corp.example is what a search domain is for, and must keep working.
	// pypi.org.corp.example resolved only because corp.example has a wildcard.
	stem := r.withoutSearchDomain(rec.Name)
	return singleLabel(stem) || !hasPublicSuffix(stem) && r.counts.byKey[key{name: string(stem)}] == nil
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
// gets the reason [policy.SearchSuffix] and is never suggested, and a full name that
// only resolves with one added is not learned.
func (r *Recorder) SetSearch(domains []policy.Name) {
	domains = slices.Clone(domains)
	slices.SortFunc(domains, func(a, b policy.Name) int { return len(b) - len(a) })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.search = domains
}

// SetLearning starts learning with no names, or ends it and forgets them. If
// that is already the state, which outlasts the process, it does nothing.
func (r *Recorder) SetLearning(on bool) {
	r.learning.Lock()
	defer r.learning.Unlock()
	f := &r.learnedFile
	if on == (f.table != nil) {
		return
	}
	err := f.close()
	f.table = nil
	if on {
		f.table = newTable(maxLearnedText)
	}
	r.mu.Lock()
	r.learned = f.table
	r.mu.Unlock()
	if on {
		err = errors.Join(err, f.create())
	} else if removeErr := os.Remove(f.path); !errors.Is(removeErr, fs.ErrNotExist) {
		err = errors.Join(err, removeErr, syncDir(f.path))
	}
	r.report(learnedPart, err)
}

// Lookups yields the counts of the names seen so far, in order of appearance.
func (r *Recorder) Lookups() iter.Seq[api.Entry] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return readRows(&r.mu, r.counts.rows, (*row).entry)
}

// Learned yields what was used since learning began; nothing if it has ended.
func (r *Recorder) Learned() iter.Seq[api.Learned] {
	r.mu.Lock()
	defer r.mu.Unlock()
	var rows []*row
	if r.learned != nil {
		rows = r.learned.rows
	}
	return readRows(&r.mu, rows, (*row).learned)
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
