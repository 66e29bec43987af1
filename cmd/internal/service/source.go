package service

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// A stamp changes when a file does. It is zero for a file that can't be reached.
type stamp struct {
	inode             uint64
	size              int64
	modified, changed time.Time
}

func stampOf(path string) stamp {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return stamp{}
	}
	return stamp{st.Ino, st.Size, time.Unix(st.Mtim.Unix()), time.Unix(st.Ctim.Unix())}
}

// readFirstPolicy takes the host's file or, failing that, the last good one.
// If that is damaged, the service starts offline.
func (s *Service) readFirstPolicy() error {
	var savedErr error
	s.file, s.expiry, savedErr = loadPolicy(s.savedPath())
	info, statErr := os.Lstat(s.savedPath())
	if savedErr != nil && statErr == nil {
		s.expiry.lost = info.ModTime()
		s.file = policy.New()
		s.file.SetOffline()
	}
	file, at, err := readWhole(s.cfg.PolicyFile, s.file, time.Sleep)
	s.lastRead = at
	switch {
	case err == nil:
		file, err = file.After(s.file)
		s.SetFault(api.PartFile, err)
		s.setFile(file, at)
		return nil
	case statErr != nil:
		return fmt.Errorf("%w; there is no saved policy either, so nothing was changed", err)
	case savedErr != nil:
		s.cfg.Log.Error("starting offline, because the saved policy is no use either", zap.Error(savedErr))
	}
	s.fromSaved.Store(true)
	s.SetFault(api.PartFile, err)
	return nil
}

// followFile reloads the policy file once it has changed and then stayed the same for one poll.
func (s *Service) followFile(ctx context.Context) error {
	var last stamp
	return Poll(ctx, func() {
		now, fault := stampOf(s.cfg.PolicyFile), s.faults.current()[api.PartFile]
		// A failed read may work next time. A large file with a bad line is not parsed again.
		_, unread := errors.AsType[*fs.PathError](fault)
		s.mu.Lock()
		due := now == last && (now != s.lastRead || unread || fault != nil && now.size < 1<<16)
		s.mu.Unlock()
		last = now
		_ = s.reload(ctx, due) // Status has the error.
	})
}

// Reload returns once the policy file is in force, and the declines have been read.
func (s *Service) Reload(ctx context.Context) error {
	err := s.reload(ctx, true)
	s.expire()
	s.enforcer.Sweep()
	return err
}

// reload reads the declines, and the policy file too if withPolicy.
func (s *Service) reload(ctx context.Context, withPolicy bool) error {
	// One reader at a time, and without s.mu, so that a hung mount stalls nothing else.
	select {
	case s.reading <- struct{}{}:
		defer func() { <-s.reading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.readDeclines(); !withPolicy {
		return nil
	}
	s.mu.Lock()
	current := s.file
	s.mu.Unlock()
	file, at, err := readWhole(s.cfg.PolicyFile, current, time.Sleep)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastRead = at
	if err != nil {
		s.SetFault(api.PartFile, err)
		return err
	}
	file, closed := file.After(s.file)
	s.SetFault(api.PartFile, closed)
	s.fromSaved.Store(false)
	if s.setFile(file, at) {
		s.reloads.Add(1)
		s.cfg.Log.Info("policy changed", zap.String("mode", string(file.Mode())), zap.Bool("locked", file.Locked()), zap.String("digest", file.Digest()))
		return cmp.Or(s.enforce(), closed)
	}
	s.endLearning()
	return cmp.Or(s.enforcer.State().Fault, closed)
}

// setFile makes file the policy, and reports whether it means anything new. The caller holds s.mu.
func (s *Service) setFile(file *policy.File, at stamp) bool {
	if begun := file.LearningBegun(); begun != "" && s.file != nil && s.file.Mode() == policy.Learning && begun != s.file.LearningBegun() {
		s.learnsAgain = true
	}
	isNew := s.file == nil || file.Digest() != s.file.Digest() || s.learnsAgain
	if isNew || !at.changed.Equal(s.expiry.Changed) {
		s.expiry.fileChanged(s.cfg.Clock, at)
		s.unsaved = true
	}
	if isNew {
		s.file = file
	}
	return isNew
}

// ReadPolicy reads a policy file that is to replace current, which may be nil,
// and that an editor may be in the middle of saving.
func ReadPolicy(path string, current *policy.File) (*policy.File, error) {
	file, _, err := readWhole(path, current, time.Sleep)
	return file, err
}

// readWhole returns a file only once it has stayed the same for its settleTime.
func readWhole(path string, current *policy.File, sleep func(time.Duration)) (*policy.File, stamp, error) {
	for range 10 {
		before := stampOf(path)
		file, err := policy.Read(path)
		if err == nil && current != nil {
			if next, _ := file.After(current); next.Digest() != current.Digest() {
				sleep(settleTime(current, file, before))
			}
		}
		if stampOf(path) == before {
			return file, before, err
		}
	}
	return nil, stamp{}, fmt.Errorf("%s keeps changing while it is read", path)
}

// settleTime is how long a changed file must stay the same to count as whole.
// The first part of a file can be valid, and wider than the whole: it may lack
// a deny line, the lock, or a rule's port.
func settleTime(current, file *policy.File, at stamp) time.Duration {
	text := file.Bytes()
	// A write sets both timestamps, and a rename only the change time. So the
	// host's own changes, which end in a rename, need no wait.
	renamed := !at.changed.Equal(at.modified)
	switch {
	case !bytes.HasSuffix(text, []byte("\n")), !renamed && bytes.HasPrefix(current.Bytes(), text):
		return time.Second // It looks cut short.
	case !renamed, current.Locked() && !file.Locked(), current.Mode() == policy.Allowlist && file.Mode() == policy.Open:
		return pollInterval
	}
	return 0
}
