package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
)

// approvalVersion is raised when the format changes its meaning.
const approvalVersion = 1

// Approval is a project file as a person last accepted it.
type Approval struct {
	Version int `json:"version"`
	// Dir is the project's folder, free of symbolic links.
	Dir string `json:"dir"`
	// Policy is the text of a policy file, with each preset's domains written out.
	Policy string `json:"policy"`
	Machine
	// AgentSettings says that the person has agreed to their agent settings going into the VM.
	AgentSettings bool `json:"agentSettings,omitempty"`
}

// Machine is what a project file says of its VM, apart from the policy.
type Machine struct {
	Workspace string  `json:"workspace,omitempty"`
	CPUs      int     `json:"cpus,omitempty"`
	Memory    float64 `json:"memory,omitempty"` // GiB
	Gateway   bool    `json:"gateway,omitempty"`
	// WithoutGateway says that the file has `gateway: false` or `locked: true`.
	WithoutGateway bool `json:"withoutGateway,omitempty"`
	// Open says that the file has `open: true`. Without it, an open Policy is
	// from a time when a file without an allowlist meant that.
	Open     bool     `json:"open,omitempty"`
	Packages []string `json:"packages,omitempty"`
	Ports    []string `json:"ports,omitempty"`
	Secrets  []string `json:"secrets,omitempty"`
	// Copy lists files of the project, by their clean relative paths, that sync sends to the clone.
	Copy []string `json:"copy,omitempty"`
	// TemplateDigest covers the template and every file that it refers to.
	TemplateDigest string `json:"templateDigest,omitempty"`
}

// VMApproval returns where the approval of the VM's project file is kept.
func (s *Store) VMApproval(name string) string {
	return filepath.Join(s.projectDir(name), "approved.json")
}

// RunApproval returns where the rules approved for `limabean run` in a project's folder are kept.
func (s *Store) RunApproval(dir string) string {
	return filepath.Join(s.root, "runs", fmt.Sprintf("%x.json", sha256.Sum256([]byte(dir))))
}

func (s *Store) projectDir(name string) string { return filepath.Join(s.root, "projects", name) }

// TemplateFile returns the file that keeps the approved text of the VM's template.
func (s *Store) TemplateFile(name, text string) File {
	return File{Path: filepath.Join(s.projectDir(name), "lima.yaml"), Data: []byte(text), Mode: 0o600}
}

// LoadApproval returns nil if nothing was approved at path.
func LoadApproval(path string) (*Approval, error) {
	var a Approval
	switch found, err := loadJSON(path, &a, &a.Version, approvalVersion); {
	case errors.Is(err, errDamaged), found && a.Dir == "":
		return nil, fmt.Errorf("%s is damaged; delete it, and limabean will ask again", path)
	case !found:
		return nil, err
	}
	return &a, nil
}

// ApprovalFile returns the file at path that stores a.
func ApprovalFile(path string, a Approval) File {
	a.Version = approvalVersion
	return privateJSON(path, a)
}

// SaveApproval replaces the approval at path.
func (s *Store) SaveApproval(path string, a Approval) error { return s.write(ApprovalFile(path, a)) }
