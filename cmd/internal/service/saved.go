package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/regular"
)

const (
	savedName    = "policy.json"
	savedVersion = 2
	// maxSaved has room for the largest policy with every byte escaped, and its ended rules.
	maxSaved = 8 * policy.MaxSize
)

// saved is the last good policy, as the state folder keeps it.
type saved struct {
	Version int    `json:"version"`
	Clock   expiry `json:"clock"`
	Policy  string `json:"policy"`
}

// save writes the policy to the state folder if it isn't there yet. The caller holds s.mu.
func (s *Service) save() {
	if !s.unsaved {
		return
	}
	err := writeJSON(s.savedPath(), saved{savedVersion, s.expiry, string(s.file.Bytes())})
	switch s.unsaved = err != nil; {
	case s.unsaved && s.emptyErr != nil:
		err = fmt.Errorf("the policy can't be saved, and an earlier one may hold at the next boot until it has read the file: %w", err)
	case s.unsaved:
		err = fmt.Errorf("the policy can't be saved, so the next boot is offline until it has read the file: %w", err)
	}
	s.SetFault(api.PartSave, err)
}

// saveOrEmpty never leaves an earlier policy behind, which may be wider. If it
// can't replace the saved file it empties it, which takes no space and no
// descriptor, and dates it so that the rules that have ended stay so.
func (s *Service) saveOrEmpty() {
	s.emptyErr = nil
	if s.save(); !s.unsaved {
		return
	}
	err := os.Truncate(s.savedPath(), 0)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.WriteFile(s.savedPath(), nil, 0o644)
	}
	if err == nil {
		err = os.Chtimes(s.savedPath(), time.Time{}, s.expiry.Latest)
	}
	s.emptyErr = err
	s.save() // There may be room now. If not, this words the fault by s.emptyErr.
}

func (s *Service) savedPath() string { return filepath.Join(s.cfg.StateDir, savedName) }

func writeJSON(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	err = renameio.WriteFile(path, data, 0o644, renameio.WithTempDir(filepath.Dir(path)))
	if cause := errors.Unwrap(err); cause != nil {
		// The temporary file's name differs each time, so the same fault would look new.
		return fmt.Errorf("%s: %w", path, cause)
	}
	return err
}

// removeLeftovers removes the temporary files that a crash left in the middle of a writeJSON.
func removeLeftovers(path string) {
	leftovers, _ := fs.Glob(os.DirFS(filepath.Dir(path)), "."+filepath.Base(path)+"*")
	for _, name := range leftovers {
		_ = os.Remove(filepath.Join(filepath.Dir(path), name))
	}
}

func loadPolicy(path string) (*policy.File, expiry, error) {
	removeLeftovers(path)
	file, err := regular.Open(path, maxSaved)
	if err != nil {
		return nil, expiry{}, err
	}
	defer file.Close()
	return decodeSaved(file)
}

func decodeSaved(r io.Reader) (*policy.File, expiry, error) {
	var s saved
	if err := json.NewDecoder(r).Decode(&s); errors.Is(err, io.EOF) {
		return nil, expiry{}, errors.New(savedName + " is empty, because the last policy could not be saved")
	} else if err != nil {
		return nil, expiry{}, fmt.Errorf("%s: %w", savedName, err)
	}
	if s.Version < 1 || s.Version > savedVersion {
		return nil, expiry{}, fmt.Errorf("%s has format %d, and this release reads up to %d", savedName, s.Version, savedVersion)
	}
	file, err := policy.Parse([]byte(s.Policy))
	if err != nil {
		return nil, expiry{}, fmt.Errorf("%s: %w", savedName, err)
	}
	if s.Version == 1 {
		// Format 1 had no list: a rule had ended if the clock's time had passed it.
		// That time was never before the floor, "passed", that it also kept.
		for _, r := range file.Rules() {
			if r.Expired(s.Clock.Latest) {
				s.Clock.Ended = append(s.Clock.Ended, r.String())
			}
		}
	}
	return file, s.Clock, nil
}
