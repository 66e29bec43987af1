package learn

import (
	"errors"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/limabean/limabean/learn/api"
)

// A Recorder keeps its history in two files in the state folder, so that it
// rewrites only this boot's rows, and holds none of the others in memory.
const (
	earlierBootsFile = "history"
	latestBootFile   = "history.latest"
	historyInterval  = 10 * time.Second
)

// boots is the state of those files. It belongs to Open, and then to Run.
type boots struct {
	earlier, latest string // paths
	// stale says that latest holds a previous boot's rows, which have yet to join earlier.
	stale bool
	saved uint64 // the Recorder's number of records when latest was written
}

// openHistory files away the previous boot's rows, unless only the service has
// restarted: the counts then begin with the row that the latest file does.
func (r *Recorder) openHistory() error {
	b, sameBoot := &r.boots, false
	_ = readHistory(b.latest, func(e api.Entry) bool { // archive reports any error
		sameBoot = len(r.counts.rows) > 0 && r.counts.rows[0].key == keyOf(e) && r.counts.rows[0].First == e.First.UnixMilli()
		return false
	})
	b.stale = !sameBoot
	return r.archive()
}

// archive moves a previous boot's rows to the earlier file. It is safe to repeat.
func (r *Recorder) archive() error {
	b := &r.boots
	if _, err := os.Lstat(b.latest); err != nil || !b.stale {
		b.stale = false
		return nil
	}
	rows, readErr := loadHistory(b.latest)
	_, err := AddHistory(b.earlier, rows, r.now())
	for _, err := range []error{readErr, err} {
		if err != nil && !isDamage(err) {
			return err
		}
	}
	b.stale = false
	return errors.Join(readErr, err, os.RemoveAll(b.latest))
}

func (r *Recorder) flushHistory() {
	r.mu.Lock()
	b, records := &r.boots, r.records
	r.mu.Unlock()
	err := r.archive()
	if !b.stale && records != b.saved {
		if err = writeHistory(b.latest, r.thisBoot()); err == nil {
			b.saved = records
		}
	}
	r.report(historyPart, err)
}

// thisBoot yields the first maxBootRows counts, and then the sums of the rest.
func (r *Recorder) thisBoot() iter.Seq[api.Entry] {
	return func(yield func(api.Entry) bool) {
		rest, n := map[Kind]api.Entry{}, 0
		for e := range r.Lookups() {
			if n++; n <= maxBootRows {
				if !yield(e) {
					return
				}
				continue
			}
			if sum, ok := rest[e.Kind]; ok {
				e = joinRows(sum, e, func(a, b uint64) uint64 { return a + b })
			}
			e.Name, e.Port, e.Folded = api.Overflow, 0, true
			e.Protocol, e.Method, e.Path, e.Needs = "", "", "", ""
			rest[e.Kind] = e
		}
		for _, kind := range []Kind{Lookup, Connection} {
			if sum, ok := rest[kind]; ok && !yield(sum) {
				return
			}
		}
	}
}

// History yields a row for each name in each of the recent boots, ending with this one's.
func (r *Recorder) History() iter.Seq[api.Entry] {
	return func(yield func(api.Entry) bool) {
		more := true
		// A damaged file gives the rows before the damage, and is mended at the next boot.
		_ = readHistory(r.boots.earlier, func(e api.Entry) bool {
			more = yield(e)
			return more
		})
		if more {
			r.thisBoot()(yield)
		}
	}
}

// SavedHistory returns the history that a Recorder left in its state folder.
// With an error, it returns the rows that could be read.
func SavedHistory(stateDir string) ([]api.Entry, error) {
	earlier, earlierErr := loadHistory(filepath.Join(stateDir, earlierBootsFile))
	latest, err := loadHistory(filepath.Join(stateDir, latestBootFile))
	return append(earlier, latest...), errors.Join(earlierErr, err)
}
