package service

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy"
)

// pollEvery is how often the policy file is looked at. Its mount sends no events.
const pollEvery = 250 * time.Millisecond

// A stamp changes when a file does. It is zero for a file that can't be reached.
type stamp struct {
	inode             uint64
	size              int64
	modified, changed unix.Timespec
}

func stampOf(path string) stamp {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return stamp{}
	}
	return stamp{st.Ino, st.Size, st.Mtim, st.Ctim}
}

// written is when the host, by its own clock, wrote the file.
func (s stamp) written() time.Time { return time.Unix(s.modified.Unix()) }

// followFile reloads the policy file once it has changed and come to rest.
func (s *service) followFile(ctx context.Context) error {
	var last stamp
	return every(ctx, pollEvery, func() {
		now := stampOf(s.opts.policy)
		s.mu.Lock()
		due := now == last && (now != s.read || s.faults.has(faultFile) && now.size < 1<<16)
		s.mu.Unlock()
		if last = now; due {
			_ = s.reloadFile(ctx) // status has the error
		}
	})
}

// Reload returns once the policy file is in force.
func (s *service) Reload(ctx context.Context) error {
	err := s.reloadFile(ctx)
	s.expire()
	s.firewall.Sweep()
	return err
}

func (s *service) reloadFile(ctx context.Context) error {
	// One reader at a time, and without s.mu, so that a hung mount stalls nothing else.
	select {
	case s.reading <- struct{}{}:
		defer func() { <-s.reading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	s.mu.Lock()
	current := s.file
	s.mu.Unlock()
	file, at, err := readWhole(s.opts.policy, current, pause)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.read = at
	if s.faults.set(faultFile, err); err != nil {
		return err
	}
	s.fromSaved.Store(false)
	if s.take(file, at) {
		s.reloads.Add(1)
		s.log.Info("policy changed", zap.String("mode", string(file.Mode())), zap.Bool("locked", file.Locked()), zap.String("digest", file.Digest()))
		return s.enforce()
	}
	return s.firewall.Status().Fault
}

// take makes file the policy, and reports whether it means anything new. The caller holds s.mu.
func (s *service) take(file *policy.File, at stamp) bool {
	if s.file != nil && file.Digest() == s.file.Digest() {
		return false
	}
	s.file, s.unsaved = file, true
	s.time.restart(s.clock, at.written())
	return true
}

// readWhole reads a policy file that nobody is in the middle of writing. The
// first half of a file can be valid, and lack its allow lines or its lock, so
// one that drops either has to stay as it is for a moment.
func readWhole(path string, current *policy.File, wait func()) (*policy.File, stamp, error) {
	for range 10 {
		before := stampOf(path)
		file, err := policy.Read(path)
		if err == nil && current != nil && loosens(current, file) {
			wait()
		}
		if stampOf(path) == before {
			return file, before, err
		}
	}
	return nil, stamp{}, fmt.Errorf("%s keeps changing while it is read", path)
}

func pause() { time.Sleep(pollEvery) }

func loosens(from, to *policy.File) bool {
	return from.Locked() && !to.Locked() || from.Mode() == policy.Allowlist && to.Mode() == policy.Open
}

// every calls step at each tick until ctx ends.
func every(ctx context.Context, tick time.Duration, step func()) error {
	for ticker := time.NewTicker(tick); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			step()
		}
	}
}
