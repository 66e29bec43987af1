package lima

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy/setup"
)

// Check refuses a Lima configuration in which the sandbox can't hold.
func (s Sandbox) Check(c *Config) error {
	switch {
	case c.Plain:
		return ui.Usage("Lima's plain mode has no mounts, and the policy comes through one").
			Hint("remove `plain: true`%s", alsoFrom())
	case c.OS != "" && !strings.EqualFold(c.OS, "linux"):
		return ui.Usage("limabean can't limit a %s guest", c.OS).Hint("use a Linux image with systemd")
	}
	if err := s.checkMounts(c); err != nil {
		return err
	}
	if s.Gateway {
		return checkGateway(NetworkOf(s.Name), s.Name, c)
	}
	if ways := waysToRoot(c); s.Locked() && len(ways) > 0 {
		return ui.Usage("%s can't be locked, because its user could become root:", s.Name).
			Hint("%s\nremove that, or leave the VM unlocked%s", ui.Bullets(ways), alsoFrom())
	}
	return nil
}

// NoteWeaknesses notes what Review finds, with the files that it may come from.
func (s Sandbox) NoteWeaknesses(r ui.Reporter, c *Config) {
	if found := Review(s.Spec, c); len(found) > 0 {
		sources := ConfigFiles()
		if s.TemplateFile != "" {
			sources = slices.Insert(sources, 0, s.TemplateFile)
		}
		var see string
		if len(sources) > 0 {
			see = " (see " + strings.Join(sources, ", ") + ")"
		}
		r.Note("these settings weaken the sandbox of %s%s:\n%s", s.Name, see, ui.Bullets(found))
	}
}

// Review lists what gives a VM more than its flags asked for.
func Review(s spec.Spec, c *Config) []string {
	found := slices.Concat(mountWeaknesses(s, c), forwardWeaknesses(c), waysToRoot(c), unknownFields(s.Template))
	add := func(when bool, m string) {
		if when {
			found = append(found, m)
		}
	}
	proxy := c.PropagateProxyEnv || slices.ContainsFunc(proxyVariables, func(v string) bool { return c.Env[v] != "" })
	add(c.SSH.ForwardAgent, "ssh.forwardAgent lets the VM use your ssh keys")
	add(c.SSH.ForwardX11 || c.SSH.ForwardX11Trusted, "ssh.forwardX11 lets the VM use your display")
	add(proxy, "proxy settings go into the VM, and an allowed proxy reaches any site")
	add(len(c.Networks) > 0 && !s.Gateway, "networks lets other machines connect to the VM, and get replies")
	add(len(c.AdditionalDisks) > 0, "additionalDisks can carry data to other VMs")
	add(c.Containerd.System, "containerd.system runs a container service as root")
	for _, device := range c.BlockDevices {
		add(true, fmt.Sprintf("blockDevices gives the VM this computer's %s", device))
	}
	for _, f := range c.CopyToHost {
		add(true, fmt.Sprintf("copyToHost lets the VM write %s on this computer", f.Host))
	}
	for _, p := range c.Provision {
		ours := inPrivateDir(p.Path) || p.Mode == "boot" && strings.HasPrefix(p.Script, bootMark)
		add(p.Mode == "ansible", "an ansible provision step runs on this computer at every start")
		add(!ours && p.Mode != "ansible" && p.Mode != "user", fmt.Sprintf("a %s provision step runs as root at every boot", cmp.Or(p.Mode, "system")))
	}
	return slices.Compact(found)
}

func mountWeaknesses(s spec.Spec, c *Config) (found []string) {
	limaHome, _ := Home()
	key := guarded{path: filepath.Join(limaHome, "_config")}
	for _, m := range c.Mounts {
		if m.MountPoint != setup.SharedDir && !slices.Contains(s.Mounts, m) {
			access := "read-only"
			if m.Writable {
				access = "writable"
			}
			found = append(found, m.Location+" is mounted "+access)
		}
		if key.exposedBy(m.Location) {
			found = append(found, fmt.Sprintf("%s holds Lima's home, with the ssh key and the disk of every VM", m.Location))
		}
	}
	var searched []guarded
	for _, dir := range slices.DeleteFunc(searchPath(os.Environ()), func(dir string) bool { return !filepath.IsAbs(dir) }) {
		searched = append(searched, guarded{path: dir})
	}
	if _, g, ok := firstExposed(c.Mounts, searched); ok {
		found = append(found, fmt.Sprintf("the VM can write in %s, which is on your PATH; limabean takes no program from there, but your shell does", g.path))
	}
	return found
}

func forwardWeaknesses(c *Config) (found []string) {
	for _, p := range c.PortForwards {
		hostIP, err := netip.ParseAddr(p.HostIP)
		switch {
		case p.Ignore:
		case p.Reverse:
			found = append(found, fmt.Sprintf("a reverse port forward lets the VM use the socket %s", p.HostSocket))
		case p.GuestSocket != "" && p.GuestSocket != setup.Socket:
			found = append(found, fmt.Sprintf("the VM's socket %s is forwarded to this computer", p.GuestSocket))
		case err == nil && !hostIP.IsLoopback():
			found = append(found, fmt.Sprintf("a port forward on %s lets other machines connect to the VM", p.HostIP))
		}
	}
	return found
}

// waysToRoot lists the settings under which root, at boot, acts on a path that
// the guest's user controls. The guest's audit fails the lock for them too.
func waysToRoot(c *Config) (found []string) {
	users := func(path string) bool {
		return c.User.Home != "" && hostpath.Within(path, c.User.Home) || slices.ContainsFunc(c.Mounts, func(m spec.Mount) bool {
			return m.Writable && m.MountPoint != path && hostpath.Within(path, m.MountPoint)
		})
	}
	if c.Containerd.User {
		found = append(found, "containerd.user has root write into the user's home at every boot")
	}
	for _, m := range c.Mounts {
		if users(m.MountPoint) {
			found = append(found, fmt.Sprintf("the mount point %s is in a folder that the user can write", m.MountPoint))
		}
	}
	for _, disk := range c.AdditionalDisks {
		e, _ := disk.(Entry)
		if point := stringAt(e, "mountPoint"); point != "" && users(point) {
			found = append(found, fmt.Sprintf("the mount point %s is in a folder that the user can write", point))
		}
	}
	for _, p := range c.Provision {
		if p.Mode == "user" {
			found = append(found, "a user provision step has root write into the user's home at every boot")
		} else if p.Path != "" && users(p.Path) {
			found = append(found, fmt.Sprintf("root writes %s at every boot, in a folder that the user can write", p.Path))
		}
	}
	return slices.Compact(found)
}

// ConfigFiles lists the person's files that Lima merges into every VM.
func ConfigFiles() []string {
	home, _ := Home()
	var found []string
	for _, name := range []string{"override.yaml", "default.yaml", "base.yaml"} {
		path := filepath.Join(home, "_config", name)
		if _, err := os.Stat(path); err == nil {
			found = append(found, path)
		}
	}
	return found
}

// alsoFrom returns a further line for a hint, which names the files from which Lima takes more settings.
func alsoFrom() string {
	if files := ConfigFiles(); len(files) > 0 {
		return "\nLima also takes settings from " + strings.Join(files, " and ")
	}
	return ""
}
