//go:build linux

package machine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/policy/regular"
	"github.com/limabean/limabean/policy/setup"
)

const (
	blockStart = "# BEGIN limabean; edits up to END are overwritten\n"
	blockEnd   = "# END limabean\n"
)

// The most that is read of a JSON file, and of any other.
const (
	MaxJSON = 4 << 20
	maxFile = 64 << 20
)

// Exists reports whether anything, even a dangling symlink, is at path.
func (m *Machine) Exists(path string) bool {
	_, err := os.Lstat(m.Path(path))
	return err == nil
}

// Glob returns the guest's paths that match the patterns, which must be valid.
func (m *Machine) Glob(patterns ...string) []string {
	var paths []string
	for _, pattern := range patterns {
		matches, _ := fs.Glob(os.DirFS(m.Path("/")), pattern[1:])
		for _, match := range matches {
			paths = append(paths, "/"+match)
		}
	}
	return paths
}

// Read returns a file's text. A missing file is empty, and a FIFO or a huge file is an error.
func (m *Machine) Read(path string) (string, error) {
	data, err := regular.Read(m.Path(path), maxFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// Write makes path a regular file with this text and mode, atomically, and
// reports whether it had to change anything. A symlink at path is replaced,
// not followed.
func (m *Machine) Write(path, text string, mode fs.FileMode) (changed bool, err error) {
	full := m.Path(path)
	if info, err := os.Lstat(full); err == nil && info.Mode() == mode {
		if old, err := m.Read(path); err == nil && old == text {
			return false, nil
		}
	}
	dir := filepath.Dir(full)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return false, err
	}
	file, err := renameio.NewPendingFile(full, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return false, err
	}
	defer file.Cleanup() //nolint:errcheck // Only a temporary file is at stake.
	if _, err := file.WriteString(text); err != nil {
		return false, err
	}
	return true, file.CloseAtomicallyReplace()
}

// Remove deletes a file and reports whether there was one.
func (m *Machine) Remove(path string) (changed bool, err error) {
	err = os.Remove(m.Path(path))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// SetBlock makes body the last lines of a file that isn't limabean's, between
// two comments that mark them. An empty body takes the block out.
func (m *Machine) SetBlock(path, body string, mode fs.FileMode) error {
	old, err := m.Read(path)
	if err != nil {
		return err
	}
	if text := WithBlock(old, body); text != old {
		_, err = m.Write(path, text, mode)
	}
	return err
}

// WithBlock returns text as SetBlock would leave it.
func WithBlock(text, body string) string {
	for {
		before, rest, started := strings.Cut(text, "\n"+blockStart)
		if !started {
			break
		}
		_, after, ended := strings.Cut(rest, blockEnd)
		if !ended {
			after = rest // Where the block stopped is unknown, so keep every line.
		}
		if before != "" && after != "" && !strings.HasSuffix(before, "\n") {
			before += "\n"
		}
		text = before + after
	}
	if body == "" {
		return text
	}
	return text + "\n" + blockStart + body + blockEnd
}

// ReadJSON decodes a file of setup.FormatVersion into v. The error for a missing
// file is fs.ErrNotExist.
func (m *Machine) ReadJSON(path string, v any) error {
	data, err := regular.Read(m.Path(path), MaxJSON)
	if err != nil {
		return err
	}
	var header struct{ Version int }
	if err := json.Unmarshal(data, &header); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if header.Version != setup.FormatVersion {
		return fmt.Errorf("%s: format %d, but this release reads format %d", path, header.Version, setup.FormatVersion)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// WriteJSON stores v in a file that everyone may read.
func (m *Machine) WriteJSON(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	_, err = m.Write(path, string(data)+"\n", 0o644)
	return err
}
