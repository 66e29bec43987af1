package service

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/policy"
)

const (
	savedName    = "policy.json"
	savedVersion = 1
)

// saved is the last good policy, as the state folder keeps it.
type saved struct {
	Version int     `json:"version"`
	Clock   ratchet `json:"clock"`
	Policy  string  `json:"policy"`
}

// save writes the policy to the state folder if it isn't there yet. The caller holds s.mu.
func (s *Service) save() {
	if s.unsaved {
		err := savePolicy(s.cfg.StateDir, s.file, s.time)
		s.unsaved = err != nil
		s.SetFault(faultSave, err)
	}
}

func savePolicy(dir string, file *policy.File, clock ratchet) error {
	data, err := json.Marshal(saved{savedVersion, clock, string(file.Bytes())})
	if err == nil {
		err = renameio.WriteFile(filepath.Join(dir, savedName), data, 0o644, renameio.WithTempDir(dir))
	}
	if err != nil {
		return fmt.Errorf("saving the policy for the next boot: %w", err)
	}
	return nil
}

func loadPolicy(dir string) (*policy.File, ratchet, error) {
	// A crash in the middle of a save leaves its temporary file.
	leftovers, _ := filepath.Glob(filepath.Join(dir, "."+savedName+"*"))
	for _, path := range leftovers {
		_ = os.Remove(path)
	}
	data, err := os.ReadFile(filepath.Join(dir, savedName))
	if err != nil {
		return nil, ratchet{}, err
	}
	return decodeSaved(data)
}

func decodeSaved(data []byte) (*policy.File, ratchet, error) {
	var s saved
	if err := json.Unmarshal(data, &s); err != nil {
		return nil, ratchet{}, fmt.Errorf("%s: %w", savedName, err)
	}
	if s.Version != savedVersion {
		return nil, ratchet{}, fmt.Errorf("%s has format %d, and this release reads %d", savedName, s.Version, savedVersion)
	}
	file, err := policy.Parse([]byte(s.Policy))
	if err != nil {
		return nil, ratchet{}, fmt.Errorf("%s: %w", savedName, err)
	}
	return file, s.Clock, nil
}
