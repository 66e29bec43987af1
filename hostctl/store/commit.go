package store

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/hostctl/ui"
)

// journalVersion is raised when the format changes.
const journalVersion = 1

// A File is the new content of one file.
type File struct {
	Path string      `json:"path"`
	Data []byte      `json:"data"`
	Mode fs.FileMode `json:"mode"`
	// Replaces is the digest of the content that the change was made from.
	Replaces string `json:"replaces"`
}

// A journal is a change to several files that has been decided on. Once it is
// on the disk the change has happened, and whoever next takes the VM's policy
// lock writes the files that are still missing.
type journal struct {
	Version int    `json:"version"`
	Files   []File `json:"files"`
}

func (s *Store) journalFile(name string) string { return filepath.Join(s.root, "vms", name+".journal") }

// Interrupted reports whether a Commit to the VM's files has yet to be finished.
func (s *Store) Interrupted(name string) bool {
	_, err := os.Lstat(s.journalFile(name))
	return err == nil
}

// Commit replaces all of the VM's files or none, even if the process is killed.
// The caller holds LockPolicy.
func (s *Store) Commit(name string, files ...File) error {
	j := journal{Version: journalVersion}
	for _, f := range files {
		if f.Replaces = digestOf(f.Path); f.Replaces != digest(f.Data) {
			j.Files = append(j.Files, f)
		}
	}
	switch len(j.Files) {
	case 0:
		return nil
	case 1:
		return s.write(j.Files[0])
	}
	data, err := json.Marshal(j)
	if err != nil {
		return err
	}
	if err := s.write(File{Path: s.journalFile(name), Data: data, Mode: 0o600}); err != nil {
		return err
	}
	return s.replay(name, j)
}

// finishCommit completes a Commit that was interrupted, if there is one.
func (s *Store) finishCommit(name string) error {
	var j journal
	found, err := loadJSON(s.journalFile(name), &j, &j.Version, journalVersion)
	if err != nil {
		return ui.Failure("can't finish the last change to %s: %w", name, err).
			Hint("upgrade limabean; or delete that file, and then check the VM with: limabean doctor %s", name)
	}
	if !found {
		return nil
	}
	return s.replay(name, j)
}

func (s *Store) replay(name string, j journal) error {
	for _, f := range j.Files {
		// Any other content is this change's own, or a person's later edit.
		if digestOf(f.Path) != f.Replaces {
			continue
		}
		if err := s.write(f); err != nil {
			return ui.Failure("the change to %s is recorded, but not yet written: %w", name, err).
				Hint("mend that, and the next command that changes or starts the VM finishes it")
		}
	}
	return os.Remove(s.journalFile(name))
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// digestOf returns "" for a file that can't be read.
func digestOf(path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return ""
	}
	return digest(data)
}

// write replaces a file atomically. It goes through a temporary file in the same
// folder, from which the new file inherits its SELinux label.
func (s *Store) write(f File) error {
	if s.BeforeWrite != nil {
		if err := s.BeforeWrite(f.Path); err != nil {
			return err
		}
	}
	dir := filepath.Dir(f.Path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(f.Path, f.Data, f.Mode, renameio.WithTempDir(dir), renameio.WithStaticPermissions(f.Mode))
}
