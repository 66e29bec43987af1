package store

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// approvalVersion is raised when an older limabean would misread the format.
const approvalVersion = 1

// Approval is a project file as a person last accepted it.
type Approval struct {
	Version int `json:"version"`
	// Dir is the project's folder, free of symbolic links.
	Dir string `json:"dir"`
	// Policy is the text of a policy file, with each preset's domains written out.
	Policy string `json:"policy"`
	Machine
}

// Machine is what a project file says of its VM, apart from the policy.
type Machine struct {
	Workspace string   `json:"workspace,omitempty"`
	CPUs      int      `json:"cpus,omitempty"`
	Memory    float64  `json:"memory,omitempty"` // GiB
	Gateway   bool     `json:"gateway,omitempty"`
	Packages  []string `json:"packages,omitempty"`
	Ports     []string `json:"ports,omitempty"`
	Secrets   []string `json:"secrets,omitempty"`
	// TemplateDigest covers the template and every file that it refers to.
	TemplateDigest string `json:"templateDigest,omitempty"`
}

// ApprovalFile is the path of an Approval.
type ApprovalFile string

// VMApproval returns where the approval of the VM's project file is kept.
func (s *Store) VMApproval(name string) ApprovalFile {
	return ApprovalFile(filepath.Join(s.projectDir(name), "approved.json"))
}

// RunApproval returns where the rules approved for `limabean run` in a project's folder are kept.
func (s *Store) RunApproval(dir string) ApprovalFile {
	return ApprovalFile(filepath.Join(s.root, "runs", fmt.Sprintf("%x.json", sha256.Sum256([]byte(dir)))))
}

func (s *Store) projectDir(name string) string { return filepath.Join(s.root, "projects", name) }

// SaveTemplate keeps the approved text of the VM's template, and returns its path.
func (s *Store) SaveTemplate(name, text string) (string, error) {
	path := filepath.Join(s.projectDir(name), "lima.yaml")
	return path, writePrivate(path, []byte(text))
}

// RemoveProject deletes all that was approved for the VM.
func (s *Store) RemoveProject(name string) error { return os.RemoveAll(s.projectDir(name)) }

// Load returns nil if nothing was approved.
func (f ApprovalFile) Load() (*Approval, error) {
	data, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var a Approval
	err = json.Unmarshal(data, &a)
	switch {
	case a.Version > approvalVersion:
		return nil, fmt.Errorf("%s was written by a newer limabean (format %d)", f, a.Version)
	case err != nil || a.Version < 1 || a.Dir == "":
		return nil, fmt.Errorf("%s is damaged; delete it, and limabean will ask again", f)
	}
	return &a, nil
}

// Save replaces the approval.
func (f ApprovalFile) Save(a Approval) error {
	a.Version = approvalVersion
	data, err := json.MarshalIndent(a, "", "  ")
	if err != nil {
		return err
	}
	return writePrivate(string(f), append(data, '\n'))
}

func writePrivate(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return replace(path, data, 0o600)
}
