package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/secrets"
)

// definitionVersion is raised when an older limabean would misread the format.
const definitionVersion = 2

// Definition is all that a VM is made from, but for its policy. It needs no
// other file, so a rebuild is not affected by later edits to a template.
type Definition struct {
	Version int `json:"version"`

	// Template is the person's Lima YAML with its bases and scripts embedded.
	Template string `json:"template,omitempty"`
	// TemplateFile is where Template came from, for messages.
	TemplateFile string  `json:"templateFile,omitempty"`
	Mounts       []Mount `json:"mounts,omitempty"`
	CPUs         int     `json:"cpus,omitempty"`
	Memory       int64   `json:"memory,omitempty"` // bytes
	Disk         int64   `json:"disk,omitempty"`   // bytes
	GitName      string  `json:"gitName,omitempty"`
	GitEmail     string  `json:"gitEmail,omitempty"`
	NoPush       bool    `json:"noPush,omitempty"`

	// These need version 2.
	Gateway bool              `json:"gateway,omitempty"`
	Ports   []control.Forward `json:"ports,omitempty"`
	secrets.Settings
	// Clone is the repository on the host that the VM gets a clone of.
	Clone    string   `json:"clone,omitempty"`
	Packages []string `json:"packages,omitempty"`

	// Cloned is set once the disk has the clone, and Tools lists what was installed on it for the user.
	Cloned bool     `json:"cloned,omitempty"`
	Tools  []string `json:"tools,omitempty"`
	// GitRevision counts the changes to the git settings.
	GitRevision int `json:"gitRevision,omitempty"`

	// Adopted is set while the disk is one that limabean didn't provision.
	Adopted bool `json:"adopted,omitempty"`
	// Provisioned is set once the disk needs no first boot. Until then it
	// holds nothing of the person's, and its network may be open.
	Provisioned bool `json:"provisioned"`
	// Ready is cleared before each start, and set when the guest has
	// reported its policy and lock in force.
	Ready bool `json:"ready"`
}

// Mount is a folder shared with --mount.
type Mount struct {
	Location   string `json:"location"` // on the host, free of symbolic links
	MountPoint string `json:"mountPoint"`
	Writable   bool   `json:"writable"`
}

// Load returns the VM's definition, or nil if it has none.
func (s *Store) Load(name string) (*Definition, error) {
	path := s.definitionFile(name)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var d Definition
	err = json.Unmarshal(data, &d)
	switch {
	case d.Version > definitionVersion:
		return nil, fmt.Errorf("%s was written by a newer limabean (format %d)", path, d.Version)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	case d.Version < 1:
		return nil, fmt.Errorf("%s is damaged: it has no version", path)
	}
	return &d, nil
}

// oldestVersion returns the oldest format that can hold d, so that an older
// limabean refuses only the VMs that it would misunderstand.
func (d *Definition) oldestVersion() int {
	if d.Gateway || len(d.Ports)+len(d.Secrets)+len(d.Env)+len(d.Packages) > 0 || d.Clone != "" || d.GitRevision > 0 {
		return 2
	}
	return 1
}

// Save stores the definition, readable by its owner alone: templates can hold secrets.
func (s *Store) Save(name string, d *Definition) error {
	d.Version = d.oldestVersion()
	data, err := json.MarshalIndent(d, "", "  ")
	if err != nil {
		return err
	}
	path := s.definitionFile(name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return replace(path, append(data, '\n'), 0o600)
}
