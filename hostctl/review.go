package hostctl

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/store"
)

// checkConfig refuses a Lima configuration in which the sandbox can't hold.
func (h *Host) checkConfig(name string, def *store.Definition, c *lima.Config, locked bool) error {
	switch {
	case c.Plain:
		return fail(ErrUsage, "remove `plain: true`"+limaFilesHint(), "Lima's plain mode has no mounts, and the policy comes through one")
	case c.OS != "" && !strings.EqualFold(c.OS, "linux"):
		return fail(ErrUsage, "use a Linux image with systemd", "limabean can't limit a %s guest", c.OS)
	}
	if err := h.checkMounts(name, def, c); err != nil {
		return err
	}
	if ways := waysToRoot(c); locked && len(ways) > 0 {
		return fail(ErrUsage, "remove that, or leave the VM unlocked"+limaFilesHint(),
			"%s can't be locked, because its user could become root:%s", name, bullets(ways))
	}
	return nil
}

func (h *Host) nameWeaknesses(name string, def *store.Definition, c *lima.Config) {
	if found := weaknesses(def, c); len(found) > 0 {
		sources, from := limaFiles(), ""
		if def.TemplateFile != "" {
			sources = slices.Insert(sources, 0, def.TemplateFile)
		}
		if len(sources) > 0 {
			from = " (see " + strings.Join(sources, ", ") + ")"
		}
		h.note("these settings weaken the sandbox of %s%s:%s", name, from, bullets(found))
	}
}

func (h *Host) adviseSELinux(c *lima.Config) {
	if advice := h.selinuxAdvice(locations(c)); advice != "" {
		h.note("SELinux is enforcing; QEMU can use the mounted folders once they are labelled:\n%s", advice)
	}
}

func locations(c *lima.Config) []string {
	var dirs []string
	for _, m := range c.Mounts {
		dirs = append(dirs, m.Location)
	}
	return dirs
}

// weaknesses lists what gives a VM more than its flags asked for.
func weaknesses(def *store.Definition, c *lima.Config) []string {
	found := slices.Concat(mountWeaknesses(def, c), forwardWeaknesses(c), waysToRoot(c))
	add := func(when bool, text string) {
		if when {
			found = append(found, text)
		}
	}
	proxy := c.PropagateProxyEnv || slices.ContainsFunc(proxyVariables, func(v string) bool { return c.Env[v] != "" })
	add(c.SSH.ForwardAgent, "ssh.forwardAgent lets the VM use your ssh keys")
	add(c.SSH.ForwardX11 || c.SSH.ForwardX11Trusted, "ssh.forwardX11 lets the VM use your display")
	add(proxy, "proxy settings go into the VM, and an allowed proxy reaches any site")
	add(len(c.Networks) > 0, "networks lets other machines connect to the VM, and get replies")
	add(len(c.AdditionalDisks) > 0, "additionalDisks can carry data to other VMs")
	add(c.Containerd.System, "containerd.system runs a container service as root")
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

func mountWeaknesses(def *store.Definition, c *lima.Config) []string {
	var found []string
	limaHome, _ := lima.Home()
	key := guarded{path: filepath.Join(limaHome, "_config")}
	for _, m := range c.Mounts {
		if m.MountPoint != guestSharedDir && !slices.Contains(def.Mounts, store.Mount(m)) {
			found = append(found, fmt.Sprintf("%s is mounted %s", m.Location, access(m.Writable)))
		}
		if key.exposedBy(m.Location) {
			found = append(found, m.Location+" holds Lima's home, with the ssh key and the disk of every VM")
		}
	}
	return found
}

func access(writable bool) string {
	if writable {
		return "writable"
	}
	return "read-only"
}

func forwardWeaknesses(c *lima.Config) []string {
	var found []string
	for _, p := range c.PortForwards {
		hostIP, err := netip.ParseAddr(p.HostIP)
		switch {
		case p.Ignore:
		case p.Reverse:
			found = append(found, "a reverse port forward lets the VM use the socket "+p.HostSocket)
		case p.GuestSocket != "" && p.GuestSocket != guestSocket:
			found = append(found, "the VM's socket "+p.GuestSocket+" is forwarded to this computer")
		case err == nil && !hostIP.IsLoopback():
			found = append(found, "a port forward on "+p.HostIP+" lets other machines connect to the VM")
		}
	}
	return found
}

// waysToRoot lists the settings under which root, at boot, acts on a path that
// the guest's user controls. The guest's audit fails the lock for them too.
func waysToRoot(c *lima.Config) []string {
	users := func(path string) bool {
		return c.User.Home != "" && within(path, c.User.Home) || slices.ContainsFunc(c.Mounts, func(m lima.Mount) bool {
			return m.Writable && m.MountPoint != path && within(path, m.MountPoint)
		})
	}
	var found []string
	if c.Containerd.User {
		found = append(found, "containerd.user has root write into the user's home at every boot")
	}
	for _, m := range c.Mounts {
		if users(m.MountPoint) {
			found = append(found, "the mount point "+m.MountPoint+" is in a folder that the user can write")
		}
	}
	for _, p := range c.Provision {
		if p.Mode == "user" {
			found = append(found, "a user provision step has root write into the user's home at every boot")
		} else if p.Path != "" && users(p.Path) {
			found = append(found, "root writes "+p.Path+" at every boot, in a folder that the user can write")
		}
	}
	return slices.Compact(found)
}

// limaFiles lists the person's files that Lima merges into every VM.
func limaFiles() []string {
	home, _ := lima.Home()
	var found []string
	for _, name := range []string{"override.yaml", "default.yaml", "base.yaml"} {
		path := filepath.Join(home, "_config", name)
		if _, err := os.Stat(path); err == nil {
			found = append(found, path)
		}
	}
	return found
}

func limaFilesHint() string {
	if files := limaFiles(); len(files) > 0 {
		return "\nLima also takes settings from " + strings.Join(files, " and ")
	}
	return ""
}

func bullets(lines []string) string { return "\n  - " + strings.Join(lines, "\n  - ") }
