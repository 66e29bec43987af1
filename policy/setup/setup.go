// Package setup is what the host and the guest agree on beside the policy: paths,
// addresses, and the files that one writes for the other.
package setup

import (
	"net/netip"

	"github.com/limabean/limabean/learn/api"
)

// The files of the folder that the host shares with a VM, which the guest
// mounts read-only at SharedDir.
const (
	SharedDir  = "/mnt/host/limabean"
	PolicyName = "network.conf"
	SetupName  = "setup.json"
	BinaryName = "limabean-network"
)

// Paths in the guest.
const (
	// Binary is root's copy of the guest binary.
	Binary = "/usr/local/bin/" + BinaryName
	// RunDir and StateDir are the service's folders for one boot and for all boots.
	RunDir   = "/run/limabean-network"
	StateDir = "/var/lib/limabean-network"
	Socket   = RunDir + "/" + api.SocketName

	// RootDir is root's folder for one boot. Everyone may read it.
	RootDir = "/run/limabean"
	// BootFile holds a Boot.
	BootFile = RootDir + "/boot.json"
	// PrivateDir is the part of RootDir that only root can enter.
	PrivateDir = RootDir + "/private"
	// ScriptsDir and FilesDir are where Lima puts a template's scripts and
	// files, for a builder to run and to copy into place.
	ScriptsDir = PrivateDir + "/scripts"
	FilesDir   = PrivateDir + "/files"
	// DecoyHome is what Lima's boot scripts are told is the user's home. They
	// follow symlinks as root, so they must not work in the real one.
	DecoyHome = PrivateDir + "/home"
)

// The addresses of the guest's network.
var (
	// HostAddr is the guest's router and DNS server, and host.lima.internal.
	HostAddr  = netip.MustParseAddr("192.168.5.2")
	GuestAddr = netip.MustParseAddr("192.168.5.15")
	Subnet    = netip.MustParsePrefix("192.168.5.0/24")
)

// FormatVersion is the Version of a Setup and of a Boot.
const FormatVersion = 1

// Setup is setup.json: what the host asks of the guest at boot, besides the policy.
type Setup struct {
	Version int `json:"version"`
	// Name is the host's name for the VM.
	Name string `json:"name,omitempty"`
	// Provision is set for a builder: the VM whose disk becomes a base.
	Provision bool   `json:"provision"`
	GitName   string `json:"git_name"`
	GitEmail  string `json:"git_email"`
	NoPush    bool   `json:"no_push"`
	// GitRevision changes with the three git settings, which the guest then applies again.
	GitRevision int `json:"git_revision,omitempty"`
	// Packages and Installers are what a builder adds to the toolchain. An
	// installer is a tool's name, and the script with which the user installs it.
	Packages   []string          `json:"packages,omitempty"`
	Installers map[string]string `json:"installers,omitempty"`
	// Proxy has the variables of a builder's steps. They may hold a password, so they stay off its disk.
	Proxy map[string]string `json:"proxy,omitempty"`
	// Gateway means that the host enforces the policy. The guest then has no
	// service, table or lock, and removes any that it had.
	Gateway bool `json:"gateway,omitempty"`
	// Environment is applied at every boot.
	Environment Environment `json:"environment,omitzero"`
	// Roots are those that the computer trusts beyond the public ones, in PEM form.
	Roots string `json:"roots,omitempty"`
}

// Boot is boot.json: the guest's account of how its boot is going. The host
// reads it through the user's shell, so it can explain a wait or a failure but
// never prove that a policy is in force.
type Boot struct {
	Version int       `json:"version"`
	State   BootState `json:"state"`
	Step    string    `json:"step,omitempty"`
	Error   string    `json:"error,omitempty"`
	Output  string    `json:"output,omitempty"` // the end of a failed step's output
	// Warnings are what a build that goes on has to tell the person, one to a line.
	Warnings string `json:"warnings,omitempty"`
}

// BootState is how far a boot has come.
type BootState string

// The states of a boot.
const (
	BootRunning BootState = "running"
	BootDone    BootState = "done"
	BootFailed  BootState = "failed"
)

// Environment is what a guest, or the command of `limabean run`, is given. None
// of it is secret.
type Environment struct {
	// Certificate has the authorities to trust beside the usual ones, in PEM form.
	Certificate string            `json:"certificate,omitempty"`
	Variables   map[string]string `json:"variables,omitempty"`
	// Git is git's settings, in order. A key may repeat.
	Git []GitSetting `json:"git,omitempty"`
}

// A GitSetting is a key and a value, as `git config --add` takes them.
type GitSetting struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// GuestBundle is the guest's file of trusted roots, which update-ca-certificates writes.
const GuestBundle = "/etc/ssl/certs/ca-certificates.crt"
