// Package spec is a VM's wanted state. Flags, a project file, the agent command
// and MCP each give a Patch to it, and Diff says what a patched Spec would
// change: what widens, what needs a restart and what needs a new disk.
package spec

import (
	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/policy"
)

// Spec is all that a VM is made from. Its JSON is part of the stored definition.
type Spec struct {
	// Policy is stored apart, in a file that people edit.
	Policy *policy.File `json:"-"`
	// Gateway says that the policy is enforced on the host, where root in the guest can't reach it.
	Gateway bool `json:"gateway,omitempty"`

	// Template is the person's Lima YAML with its bases and scripts embedded, so
	// that later edits to those files don't affect a rebuild.
	Template string `json:"template,omitempty"`
	// TemplateFile is where Template came from.
	TemplateFile string `json:"templateFile,omitempty"`

	// A size of 0 is the template's, or Lima's default.
	CPUs   int   `json:"cpus,omitempty"`
	Memory int64 `json:"memory,omitempty"` // bytes
	Disk   int64 `json:"disk,omitempty"`   // bytes

	Mounts []Mount           `json:"mounts,omitempty"`
	Ports  []control.Forward `json:"ports,omitempty"`
	Environment

	// Clone is the repository on the host that the VM gets a clone of.
	Clone    string   `json:"clone,omitempty"`
	Packages []string `json:"packages,omitempty"`
	// Installers has, by a tool's name, the shell script with which the guest's
	// user installs it. They run only when a base is built.
	Installers map[string]string `json:"installers,omitempty"`

	GitName  string `json:"gitName,omitempty"`
	GitEmail string `json:"gitEmail,omitempty"`
	NoPush   bool   `json:"noPush,omitempty"`
}

// Under returns s with the policy f, whose read and push rules work only behind a gateway.
func (s Spec) Under(f *policy.File) Spec {
	if s.Policy = f; s.Gateway && f != nil {
		s.Policy = f.BehindGateway()
	}
	return s
}

// Locked reports whether the guest must hold the lock. Behind a gateway nothing
// in the guest is trusted, so there is no lock.
func (s Spec) Locked() bool { return s.Policy.Locked() && !s.Gateway }

// NoLockHint explains why a VM behind the gateway can't be locked.
const NoLockHint = "it needs no lock: the gateway is outside the VM, and holds against root"
