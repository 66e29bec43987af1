package learn

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"slices"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// maxCandidates is how many of an address's names a connection is recorded under.
const maxCandidates = 8

// openLearned carries on learning, if an earlier Recorder was.
func (r *Recorder) openLearned() error {
	f := &r.learnedFile
	if _, err := os.Lstat(f.path); err != nil {
		return nil
	}
	r.learned = newTable(maxLearnedText)
	f.table = r.learned
	err := f.open()
	if f.older {
		r.NoteGap(api.GapOlderRelease)
	} else if !f.complete {
		r.NoteGap(api.GapInterrupted)
	}
	return err
}

// SetLearning starts learning with an empty record, or ends it and forgets the
// record. If that is already the state, which outlasts the process, it does nothing.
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
		// An empty file fits on a full disk, and tells the next Recorder that records were lost.
		_ = os.WriteFile(f.path, nil, 0o600) // The flush reports any error.
		err = errors.Join(err, f.flush())
	} else if removeErr := os.Remove(f.path); !errors.Is(removeErr, fs.ErrNotExist) {
		err = errors.Join(err, removeErr, syncDir(f.path))
	}
	r.report(learnedPart, err)
}

// NoteGap records, while learning, that some uses may have gone unrecorded.
func (r *Recorder) NoteGap(why api.Gap) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.learned != nil {
		r.learn(&key{Name: string(why), Class: gap}, 0, r.now().UnixMilli())
	}
}

// RecordConnection records a connection that passed because the policy is learning.
func (r *Recorder) RecordConnection(c policy.Connection) {
	rec := Record{Kind: Connection, Dest: c.Dest, Protocol: c.Protocol, Client: c.Client, Allowed: true, Reason: policy.WhileLearning}
	if len(c.Names) == 0 {
		r.Record(rec) // The log has no lookup that accounts for it.
		return
	}
	now, addr := r.now().UnixMilli(), c.Dest.Addr().Unmap().WithZone("")
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.learned == nil {
		return
	}
	for _, name := range c.Names[:min(len(c.Names), maxCandidates)] {
		facts := r.factsOf(name)
		if len(c.Names) == 1 {
			facts |= certain
		}
		r.learn(&key{Name: string(name), Class: connection, Protocol: c.Protocol, Port: c.Dest.Port(), Addr: addr}, facts, now)
	}
}

// learnRecord adds rec to what was learned, if it got anything. k is its key in
// the counts. The caller holds r.mu.
func (r *Recorder) learnRecord(k key, rec *Record, now int64) {
	switch {
	case !rec.Allowed || rec.Failed:
		return
	case rec.Kind == Connection:
		r.learn(&k, 0, now)
		return
	}
	facts := r.factsOf(rec.Name)
	if rec.HasRecords && rec.Type != dns.TypeA && rec.Type != dns.TypeAAAA {
		k.Type = rec.Type
		r.learn(&k, facts, now)
	}
	// The policy treats all public addresses alike, so they share the name's own row.
	if slices.ContainsFunc(rec.Addrs, policy.IsPublic) {
		r.learn(&k, facts, now)
	}
	for _, addr := range rec.Addrs {
		if !policy.IsPublic(addr) {
			k.Addr = addr.Unmap()
			r.learn(&k, facts, now)
		}
	}
}

// learn counts one use. The caller holds r.mu.
func (r *Recorder) learn(k *key, facts state, now int64) {
	w := r.learned.rowFor(k)
	if policy.IsPrivate(k.Addr) {
		facts |= private
	}
	w.touch(now)
	w.Count++
	w.State |= facts
}

func (r *Recorder) factsOf(n policy.Name) state {
	if slices.ContainsFunc(r.search, n.Under) || slices.ContainsFunc(r.commandSearch, n.Under) {
		return searched
	}
	return 0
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
