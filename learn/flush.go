package learn

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/limabean/limabean/learn/api"
)

const (
	logInterval   = 250 * time.Millisecond // which is also how long a follower waits
	tableInterval = 500 * time.Millisecond
	logChunk      = 64 << 10 // bytes of lines that are written at once
)

// part is one of the files, which fail and recover separately.
type part int

const (
	logPart part = iota
	countsPart
	learnedPart
	historyPart
	partCount
)

var partNames = [partCount]string{"lookup log", "lookup counts", "learned names", "history"}

// Run writes what Record queues until ctx ends, then writes the rest and closes
// the files. Call it once. Failures to write don't stop it or make it return an
// error: they go to Config.OnError and [Recorder.Err].
func (r *Recorder) Run(ctx context.Context) error {
	// Each file has its own loop, so that a slow disk can't hold up the others.
	var loops sync.WaitGroup
	loops.Go(func() { repeat(ctx, logInterval, r.flushNow, r.flushLog) })
	loops.Go(func() { repeat(ctx, tableInterval, nil, r.flushCounts) })
	loops.Go(func() { repeat(ctx, tableInterval, nil, r.flushLearned) })
	loops.Go(func() { repeat(ctx, historyInterval, nil, r.flushHistory) })
	loops.Wait()
	r.learning.Lock()
	defer r.learning.Unlock()
	err := errors.Join(r.log.Close(), r.countsFile.close())
	if r.learnedFile.table != nil {
		r.report(learnedPart, r.learnedFile.finish())
	}
	if err != nil {
		r.onError(err)
	}
	return nil
}

func repeat(ctx context.Context, interval time.Duration, early <-chan struct{}, flush func()) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
		case <-early:
		case <-ctx.Done():
			flush()
			return
		}
		flush()
	}
}

func (r *Recorder) flushCounts() {
	r.report(countsPart, r.countsFile.flush())
}

func (r *Recorder) flushLearned() {
	r.learning.Lock()
	defer r.learning.Unlock()
	if r.learnedFile.table != nil {
		r.report(learnedPart, r.learnedFile.flush())
	}
}

func (r *Recorder) flushLog() {
	r.mu.Lock()
	lines := r.batch.lines
	if len(lines) == 0 {
		r.spare = nil // an idle service keeps no buffers
	}
	r.batch = batch{lines: r.spare}
	r.mu.Unlock()
	if len(lines) == 0 {
		return
	}
	r.followers.send(lines)
	r.report(logPart, r.writeLines(lines))
	clear(lines)
	r.spare = lines[:0]
}

// writeLines writes in chunks, and counts the records of those that fail.
func (r *Recorder) writeLines(lines []line) (failure error) {
	var (
		records uint64
		e       api.Event
		text    bytes.Buffer
	)
	encoder := json.NewEncoder(&text)
	for i := range lines {
		e = lines[i].event()
		failure = cmp.Or(failure, encoder.Encode(&e))
		records += e.Count
		if text.Len() < logChunk && i < len(lines)-1 {
			continue
		}
		if err := r.log.Append(text.Bytes()); err != nil {
			failure = cmp.Or(failure, err)
			r.mu.Lock()
			r.counters.LogDropped += records
			r.mu.Unlock()
		}
		text.Reset()
		records = 0
	}
	return failure
}

// report notes how a part's latest use went, and tells of a new failure.
func (r *Recorder) report(p part, err error) {
	if err != nil {
		err = fmt.Errorf("%s: %w", partNames[p], err)
	}
	r.mu.Lock()
	wasFailing := r.faults[p] != nil
	r.faults[p] = err
	r.mu.Unlock()
	if err != nil && !wasFailing {
		r.onError(err)
	}
}

// Err returns why files can't be written, or nil once they can again.
func (r *Recorder) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.faults[:]...)
}
