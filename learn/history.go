package learn

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/regular"
)

// A history is the counts of many boots: a row for each name in each boot, told
// apart by its First. Its file is historyHeader, then a line of JSON for each row.
const (
	historyHeader  = "limabean history, v1"
	maxHistoryRows = 30_000
	// maxBootRows keeps a flood from pushing out the boots just before it.
	maxBootRows    = 10_000
	maxHistoryLine = 8 << 10
)

// readHistory calls yield with a file's rows until it returns false. A missing
// file has none. The rows are as safe to print as an [api.Client]'s.
func readHistory(path string, yield func(api.Entry) bool) error {
	file, err := regular.OpenOwn(path, os.O_RDONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxHistoryLine)
	for n := 0; lines.Scan(); n++ {
		var e api.Entry
		if n == 0 && lines.Text() == historyHeader {
			continue
		} else if n == 0 || n > maxHistoryRows || json.Unmarshal(lines.Bytes(), &e) != nil {
			return fmt.Errorf("%s, line %d: %w, or written by a later version", path, n+1, errDamaged)
		}
		if upgrade(&e); !yield(e.Cleaned()) {
			return nil
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("%s: %w", path, errDamaged)
	}
	return lines.Err()
}

func loadHistory(path string) (rows []api.Entry, err error) {
	err = readHistory(path, func(e api.Entry) bool {
		rows = append(rows, e)
		return true
	})
	return rows, err
}

func writeHistory(path string, rows iter.Seq[api.Entry]) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // only removes the temporary file after a failure
	out := bufio.NewWriter(file)
	fmt.Fprintln(out, historyHeader)
	encoder := json.NewEncoder(out)
	for e := range rows {
		if err := encoder.Encode(e); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// AddHistory merges rows into the history in a file, and returns all that it
// then holds. Adding a row again only raises its counts. Past the limit, the rows
// that were last used longest ago go, after any that claim to be from the future.
//
// The result is good even with an error, which says that a damaged file lost its
// later rows, or that the file could not be read or written.
func AddHistory(path string, rows []api.Entry, now time.Time) ([]api.Entry, error) {
	all, err := loadHistory(path)
	if len(rows) == 0 && !isDamage(err) {
		return all, err
	}
	all = combine(append(all, rows...), true, func(a, b uint64) uint64 { return max(a, b) })
	if len(all) > maxHistoryRows {
		rank := func(e api.Entry) int64 {
			if e.Last.After(now.Add(24 * time.Hour)) {
				return 0
			}
			return e.Last.UnixMilli()
		}
		slices.SortStableFunc(all, func(a, b api.Entry) int { return cmp.Compare(rank(b), rank(a)) })
		all = all[:maxHistoryRows]
	}
	slices.SortStableFunc(all, func(a, b api.Entry) int { return a.First.Compare(b.First) })
	if err != nil && !isDamage(err) {
		return all, err // What couldn't be read must not be replaced.
	}
	return all, cmp.Or(writeHistory(path, slices.Values(all)), err)
}

// Since returns a row for each name that a history shows in use at or after t.
// Its counts are those of the whole boots in which it was.
func Since(history []api.Entry, t time.Time) []api.Entry {
	recent := slices.DeleteFunc(slices.Clone(history), func(e api.Entry) bool { return e.Last.Before(t) })
	return combine(recent, false, func(a, b uint64) uint64 { return a + b })
}

// combine makes one row of those for the same name, or with byBoot for the same
// name in the same boot. join gives each count from two.
func combine(rows []api.Entry, byBoot bool, join func(a, b uint64) uint64) []api.Entry {
	type identity struct {
		key
		first int64
	}
	index, combined := map[identity]int{}, []api.Entry{}
	for _, e := range rows {
		// A guest's row may hold anything.
		e.Advice, e.First, e.Last = api.Advice{}, storableTime(e.First), storableTime(e.Last)
		upgrade(&e)
		id := identity{key: keyOf(e)}
		if byBoot {
			id.first = e.First.UnixMilli()
		}
		if i, ok := index[id]; ok {
			combined[i] = joinRows(combined[i], e, join)
		} else {
			index[id], combined = len(combined), append(combined, e)
		}
	}
	return combined
}

func joinRows(a, b api.Entry, join func(a, b uint64) uint64) api.Entry {
	if !b.Last.Before(a.Last) {
		a.Last, a.Allowed, a.Reason, a.Needs = b.Last, b.Allowed, b.Reason, b.Needs
	}
	a.Lookups, a.Blocked, a.Failed = join(a.Lookups, b.Lookups), join(a.Blocked, b.Blocked), join(a.Failed, b.Failed)
	a.Attempts, a.BlockedAttempts = join(a.Attempts, b.Attempts), join(a.BlockedAttempts, b.BlockedAttempts)
	a.PrivateAddress = cmp.Or(b.PrivateAddress, a.PrivateAddress)
	a.Containers, a.Sent = join(a.Containers, b.Containers), join(a.Sent, b.Sent)
	a.Resolved, a.Private = a.Resolved || b.Resolved, a.Private || b.Private
	return a
}

func keyOf(e api.Entry) key {
	k := key{Name: e.Name, Port: e.Port}
	if e.Kind == Connection {
		k.Class |= connection
	}
	if e.Folded {
		k.Class |= folded
	}
	if e.Protocol != "" {
		k.Protocol = policy.ParseProtocol(e.Protocol)
	}
	if e.Method != "" {
		k.Request = e.Method + " " + e.Path
	}
	return k
}

func storableTime(t time.Time) time.Time {
	return time.UnixMilli(clampTime(t.UnixMilli())).UTC()
}
