package lima

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy/setup"
)

// defaultImages has Ubuntu's images and nothing else: template:ubuntu-24.04
// would mount the person's home.
const defaultImages = "template:_images/ubuntu-24.04"

var proxyVariables = []string{
	"ftp_proxy", "http_proxy", "https_proxy", "no_proxy",
	"FTP_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
}

// A Sandbox is a VM whose Lima settings are to be written or checked.
type Sandbox struct {
	Name string
	spec.Spec
	Store *store.Store
}

// NewYAML returns the Lima YAML for a new disk.
func (s Sandbox) NewYAML(r ui.Reporter) (*Template, error) {
	t, err := Parse(s.Template)
	if err != nil {
		return nil, fmt.Errorf("the template of %s: %w", s.Name, err)
	}
	dropBase(t)
	s.fit(r, t)
	return t, nil
}

// ChangedYAML returns the Lima YAML for a VM that exists and had the settings
// was. It starts from the VM's own YAML, so what a person edited there stays.
func (s Sandbox) ChangedYAML(r ui.Reporter, inst *Instance, was spec.Spec) (*Template, error) {
	source, sourceErr := inst.Source()
	t, parseErr := Parse(source)
	original, err := Parse(s.Template)
	if err := cmp.Or(sourceErr, parseErr, err); err != nil {
		return nil, fmt.Errorf("the Lima settings of %s: %w", s.Name, err)
	}
	t.SetEntries("mounts", otherMounts(t, was.Mounts))
	if was.CPUs != 0 {
		t.Set(original.Get("cpus"), "cpus")
	}
	if was.Memory != 0 {
		t.Set(original.Get("memory"), "memory")
	}
	s.fit(r, t)
	return t, nil
}

// fit puts limabean's settings into t. Doing so again changes nothing.
func (s Sandbox) fit(r ui.Reporter, t *Template) {
	if len(t.Entries("images")) == 0 {
		t.Default([]any{defaultImages}, "base")
	}
	t.Default(MinVersion, "minimumLimaVersion")
	dropEarlierSteps(t)
	setResources(t, s.Spec)
	setIsolation(t)
	setMountType(r, t)
	setMounts(t, s.Store.SharedDir(s.Name), s.Mounts)
	setPortForwards(t, s.Spec)
	if s.Gateway {
		setGateway(t, NetworkOf(s.Name))
	}
	setProvision(t)
}

func setResources(t *Template, s spec.Spec) {
	if s.CPUs > 0 {
		t.Set(s.CPUs, "cpus")
	}
	if s.Memory > 0 {
		t.Set(Size(s.Memory), "memory")
	}
	if s.Disk > 0 {
		t.Set(Size(s.Disk), "disk")
	}
}

// setIsolation turns off what Lima shares by default. What a template turns on
// stays on, and is named by Review.
func setIsolation(t *Template) {
	t.Default(false, "ssh", "forwardAgent")
	t.Default(false, "ssh", "forwardX11")
	t.Default(false, "ssh", "forwardX11Trusted")
	t.Default(false, "containerd", "system")
	t.Default(false, "containerd", "user")
	t.Default(false, "propagateProxyEnv")
	// An empty value also removes the system's proxy settings on macOS.
	for _, name := range proxyVariables {
		t.Default("", "env", name)
	}
	// Lima's boot scripts write dotfiles as root, following links. This sends
	// them to a folder that the user can't plant a link in.
	t.Set(setup.DecoyHome, "env", "LIMA_CIDATA_HOME")
}

// setMountType leaves the driver's default, virtiofs for vz and 9p for QEMU, in
// place of the types with which the guest could forge its policy.
func setMountType(r ui.Reporter, t *Template) {
	kind, _ := t.Get("mountType").(string)
	driver, _ := t.Get("vmType").(string)
	arch, _ := t.Get("arch").(string)
	if fault := mountTypeFault(kind, driver, arch); fault != nil {
		r.Note("using the driver's default mount type in place of %s, because %v", kind, fault)
		t.Set(nil, "mountType")
	}
	unsupported, _ := t.Get("mountTypesUnsupported").([]any)
	if !slices.Contains(unsupported, any("reverse-sshfs")) {
		t.Set(append(unsupported, "reverse-sshfs"), "mountTypesUnsupported")
	}
}

func setMounts(t *Template, sharedDir string, mounts []spec.Mount) {
	ours := append([]spec.Mount{{Location: sharedDir, MountPoint: setup.SharedDir}}, mounts...)
	entries := otherMounts(t, ours)
	for _, m := range ours {
		entries = append(entries, Entry{
			"location":   Literal(m.Location),
			"mountPoint": Literal(m.MountPoint),
			"writable":   m.Writable,
		})
		if !m.Writable {
			// With Lima's cache for read-only mounts, a replaced file stays stale for minutes.
			entries[len(entries)-1]["9p"] = Entry{"cache": "none"}
		}
	}
	t.SetEntries("mounts", entries)
}

// WithoutMounts returns a template's text without the mounts. A text that has none of them stays as it is.
func WithoutMounts(template string, mounts []spec.Mount) (string, error) {
	t, err := Parse(template)
	if err != nil {
		return "", err
	}
	kept := otherMounts(t, mounts)
	if len(kept) == len(t.Entries("mounts")) {
		return template, nil
	}
	t.SetEntries("mounts", kept)
	text, err := t.Bytes()
	return string(text), err
}

// otherMounts returns the template's mounts but for those at the mount points of ours.
func otherMounts(t *Template, ours []spec.Mount) []Entry {
	return slices.DeleteFunc(t.Entries("mounts"), func(e Entry) bool {
		point, ok := e["mountPoint"].(string)
		if !ok {
			point = stringAt(e, "location")
		}
		return slices.ContainsFunc(ours, func(m spec.Mount) bool { return spec.ExpandHome(point) == Literal(m.MountPoint) })
	})
}
