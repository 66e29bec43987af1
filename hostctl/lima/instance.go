package lima

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/policy/setup"
)

// Instance is a Lima VM as `limactl list --json` describes it.
type Instance struct {
	Name     string   `json:"name"`
	Hostname string   `json:"hostname"`
	Status   string   `json:"status"`
	Dir      string   `json:"dir"`
	VMType   string   `json:"vmType"`
	Arch     string   `json:"arch"`
	CPUs     int      `json:"cpus"`
	Memory   int64    `json:"memory"`
	Disk     int64    `json:"disk"`
	Errors   []string `json:"errors"`
	Config   Config   `json:"config"`
}

// The values of Instance.Status that are not faults.
const (
	Running = "Running"
	Stopped = "Stopped"
)

// Config is the part of Lima's YAML that bears on the sandbox. It is only
// read: a Template is what gets written, so that other fields are kept.
type Config struct {
	OS                string            `json:"os" yaml:"os"`
	Arch              string            `json:"arch" yaml:"arch"`
	VMType            string            `json:"vmType" yaml:"vmType"`
	Plain             bool              `json:"plain" yaml:"plain"`
	MountType         string            `json:"mountType" yaml:"mountType"`
	Mounts            []spec.Mount      `json:"mounts" yaml:"mounts"`
	PortForwards      []PortForward     `json:"portForwards" yaml:"portForwards"`
	Provision         []Provision       `json:"provision" yaml:"provision"`
	CopyToHost        []CopyToHost      `json:"copyToHost" yaml:"copyToHost"`
	Networks          []Network         `json:"networks" yaml:"networks"`
	AdditionalDisks   []any             `json:"additionalDisks" yaml:"additionalDisks"`
	BlockDevices      []string          `json:"blockDevices" yaml:"blockDevices"`
	Env               map[string]string `json:"env" yaml:"env"`
	Param             map[string]string `json:"param" yaml:"param"`
	PropagateProxyEnv bool              `json:"propagateProxyEnv" yaml:"propagateProxyEnv"`
	CACerts           CACerts           `json:"caCerts" yaml:"caCerts"`
	SSH               SSH               `json:"ssh" yaml:"ssh"`
	Containerd        Containerd        `json:"containerd" yaml:"containerd"`
	User              User              `json:"user" yaml:"user"`
}

// PortForward is a rule for forwarding a port or socket.
type PortForward struct {
	GuestSocket    string `json:"guestSocket" yaml:"guestSocket"`
	GuestPortRange [2]int `json:"guestPortRange" yaml:"guestPortRange"`
	HostSocket     string `json:"hostSocket" yaml:"hostSocket"`
	HostIP         string `json:"hostIP" yaml:"hostIP"`
	Reverse        bool   `json:"reverse" yaml:"reverse"`
	Ignore         bool   `json:"ignore" yaml:"ignore"`
}

// Network is one of a VM's cards. Lima is the name of a network that Lima manages, if it is on one.
type Network struct {
	Lima string `json:"lima" yaml:"lima"`
}

// CACerts are the certificates that Lima puts in the guest.
type CACerts struct {
	Files []string `json:"files" yaml:"files"`
}

// Provision is a step that Lima runs at every boot.
type Provision struct {
	Mode   string `json:"mode" yaml:"mode"`
	Script string `json:"script" yaml:"script"`
	Path   string `json:"path" yaml:"path"`
}

// CopyToHost is a guest file that Lima copies out at every start.
type CopyToHost struct {
	Guest string `json:"guest" yaml:"guest"`
	Host  string `json:"host" yaml:"host"`
}

// SSH says what Lima's ssh sessions forward.
type SSH struct {
	ForwardAgent      bool `json:"forwardAgent" yaml:"forwardAgent"`
	ForwardX11        bool `json:"forwardX11" yaml:"forwardX11"`
	ForwardX11Trusted bool `json:"forwardX11Trusted" yaml:"forwardX11Trusted"`
}

// Containerd says which of Lima's containerd services run.
type Containerd struct {
	System bool `json:"system" yaml:"system"`
	User   bool `json:"user" yaml:"user"`
}

// User is the guest's account.
type User struct {
	Name string `json:"name" yaml:"name"`
	Home string `json:"home" yaml:"home"`
	UID  int    `json:"uid" yaml:"uid"`
}

// GoArch translates Lima's name for an architecture. Empty means the host's.
func GoArch(limaArch string) string {
	switch limaArch {
	case "x86_64":
		return "amd64"
	case "aarch64":
		return "arm64"
	case "", "default":
		return runtime.GOARCH
	}
	return limaArch
}

// YAMLFile returns the path of the VM's settings, which Lima reads at each start.
func (inst *Instance) YAMLFile() string { return filepath.Join(inst.Dir, "lima.yaml") }

// Source returns the YAML that Lima keeps for the VM.
func (inst *Instance) Source() (string, error) {
	data, err := os.ReadFile(inst.YAMLFile())
	return string(data), err
}

// ConsoleLines returns the last few lines of the VM's serial consoles that
// contain prefix, from there on. They are the guest's words.
func (inst *Instance) ConsoleLines(prefix string) []string {
	return inst.lastLines(prefix, "serial.log", "serialp.log", "serialv.log")
}

// lastLines returns the last few lines of the VM's logs that contain prefix, from there on.
func (inst *Instance) lastLines(prefix string, logs ...string) []string {
	const tailSize, maxLines = 256 << 10, 5
	var found []string
	for _, name := range logs {
		f, err := os.Open(filepath.Join(inst.Dir, name))
		if err != nil {
			continue // each driver has only some of them
		}
		_, _ = f.Seek(-tailSize, io.SeekEnd) // a shorter log is read from its start
		tail, _ := io.ReadAll(io.LimitReader(f, tailSize))
		f.Close()
		for line := range strings.Lines(string(tail)) {
			if i := strings.Index(line, prefix); i >= 0 {
				found = append(found, strings.TrimSpace(line[i:min(len(line), i+maxLogLine)]))
			}
		}
	}
	return found[max(0, len(found)-maxLines):]
}

// UserMounts returns the mounts but for the policy's.
func (c *Config) UserMounts() []spec.Mount {
	return slices.DeleteFunc(slices.Clone(c.Mounts), func(m spec.Mount) bool { return m.MountPoint == setup.SharedDir })
}
