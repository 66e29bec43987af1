package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy"
)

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

// readFirstPolicy takes the host's file or, failing that, the last good one.
func (s *Service) readFirstPolicy() error {
	var savedErr error
	s.file, s.time, savedErr = loadPolicy(s.cfg.StateDir)
	file, at, err := readWhole(s.cfg.PolicyFile, s.file, pause)
	s.lastRead = at
	switch {
	case err == nil:
		s.setFile(file, at)
	case errors.Is(savedErr, fs.ErrNotExist):
		return fmt.Errorf("%w; there is no saved policy either, so nothing was changed", err)
	case savedErr != nil:
		return fmt.Errorf("%w; the saved policy is no use either (%w), so nothing was changed", err, savedErr)
	default:
		s.fromSaved.Store(true)
		s.SetFault(faultFile, err)
	}
	return nil
}

// followFile reloads the policy file once it has changed and then stayed the same for one poll.
func (s *Service) followFile(ctx context.Context) error {
	var last stamp
	return Poll(ctx, func() {
		now := stampOf(s.cfg.PolicyFile)
		s.mu.Lock()
		due := now == last && (now != s.lastRead || s.faults.current()[faultFile] != nil && now.size < 1<<16)
		s.mu.Unlock()
		if last = now; due {
			_ = s.reloadFile(ctx) // Status has the error.
		}
	})
}

// Reload returns once the policy file is in force.
func (s *Service) Reload(ctx context.Context) error {
	err := s.reloadFile(ctx)
	s.expire()
	s.enforcer.Sweep()
	return err
}

func (s *Service) reloadFile(ctx context.Context) error {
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
	file, at, err := readWhole(s.cfg.PolicyFile, current, pause)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastRead = at
	if s.SetFault(faultFile, err); err != nil {
		return err
	}
	s.fromSaved.Store(false)
	if s.setFile(file, at) {
		s.reloads.Add(1)
		s.cfg.Log.Info("policy changed", zap.String("mode", string(file.Mode())), zap.Bool("locked", file.Locked()), zap.String("digest", file.Digest()))
		return s.enforce()
	}
	return s.enforcer.State().Fault
}

// setFile makes file the policy, and reports whether it means anything new. The caller holds s.mu.
func (s *Service) setFile(file *policy.File, at stamp) bool {
	if s.file != nil && file.Digest() == s.file.Digest() {
		return false
	}
	s.file, s.unsaved = file, true
	s.time.restart(s.cfg.Clock, at.written())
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

func pause() { time.Sleep(pollInterval) }

func loosens(from, to *policy.File) bool {
	return from.Locked() && !to.Locked() || from.Mode() == policy.Allowlist && to.Mode() == policy.Open
}
