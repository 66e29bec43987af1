package store

import (
	"path/filepath"

	"github.com/limabean/limabean/hostctl/spec"
)

// definitionVersion is raised when the format changes its meaning. Format 1 is
// the same, with fewer fields.
const definitionVersion = 2

// Definition is what is stored of a VM beside its policy: its settings, and how
// far its disk has come.
type Definition struct {
	Version int `json:"version"`
	spec.Spec

	// Cloned is set once the disk has the clone, and Tools lists what was installed on it for the user.
	Cloned bool     `json:"cloned,omitempty"`
	Tools  []string `json:"tools,omitempty"`
	// GitRevision counts the changes to the git settings.
	GitRevision int `json:"gitRevision,omitempty"`

	// MCP says that an MCP client made the VM, and so may use it.
	MCP bool `json:"mcp,omitempty"`

	// Provisioned is set once the disk has been handed to the person. Until then
	// it holds nothing of theirs, and the next up makes it afresh.
	Provisioned bool `json:"provisioned"`
	// Ready is cleared before each start, and set when the guest has
	// reported its policy and lock in force.
	Ready bool `json:"ready"`
}

func (s *Store) definitionFile(name string) string { return filepath.Join(s.root, "vms", name+".json") }

// backupFile is a second copy of the definition. Nothing else knows which
// repository a VM's commits belong to, so one damaged file must not lose that.
func (s *Store) backupFile(name string) string { return filepath.Join(s.root, "vms", name+".backup") }

// Load returns the VM's definition, or nil if it has none. The second copy stands in for a deleted one.
func (s *Store) Load(name string) (*Definition, error) {
	if d, err := loadDefinition(s.definitionFile(name)); d != nil || err != nil {
		return d, err
	}
	return loadDefinition(s.backupFile(name))
}

// LoadBackup returns the second copy of the VM's definition, or nil if that can't be read either.
func (s *Store) LoadBackup(name string) *Definition {
	d, _ := loadDefinition(s.backupFile(name))
	return d
}

func loadDefinition(path string) (*Definition, error) {
	var d Definition
	if found, err := loadJSON(path, &d, &d.Version, definitionVersion); !found {
		return nil, err
	}
	return &d, nil
}

// DefinitionFiles returns the files that store d, for Commit.
func (s *Store) DefinitionFiles(name string, d Definition) []File {
	d.Version = definitionVersion
	return []File{privateJSON(s.definitionFile(name), d), privateJSON(s.backupFile(name), d)}
}
