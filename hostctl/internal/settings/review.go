package settings

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/gateway"
	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy/setup"
)

// Check refuses a Lima configuration in which the sandbox can't hold.
func Check(s *store.Store, name string, def *store.Definition, c *lima.Config, locked bool) error {
	switch {
	case c.Plain:
		return report.Fail(report.ErrUsage, WithLimaFiles(DropPlain), "Lima's plain mode has no mounts, and the policy comes through one")
	case c.OS != "" && !strings.EqualFold(c.OS, "linux"):
		return report.Fail(report.ErrUsage, UseLinux, "limabean can't limit a %s guest", c.OS)
	}
	if err := checkMounts(s, name, def, c); err != nil {
		return err
	}
	if def.Gateway {
		g := gateway.Of(s, name)
		return cmp.Or(checkGateway(g, name, c), CheckSecrets(def.Secrets, g.StateDir, c))
	}
	if ways := waysToRoot(c); locked && len(ways) > 0 {
		return report.Fail(report.ErrUsage, WithLimaFiles(ways, DropOrUnlock), "%s can't be locked, because its user could become root:", name)
	}
	return nil
}

// NoteWeaknesses notes what Review finds, with the files that it may come from.
func NoteWeaknesses(r report.Reporter, name string, def *store.Definition, c *lima.Config) {
	if found := Review(def, c); len(found) > 0 {
		sources := LimaFiles()
		if def.TemplateFile != "" {
			sources = slices.Insert(sources, 0, def.TemplateFile)
		}
		r.Note(Weakened{name, sources, found})
	}
}

// Review lists what gives a VM more than its flags asked for.
func Review(def *store.Definition, c *lima.Config) Weaknesses {
	found := slices.Concat(mountWeaknesses(def, c), forwardWeaknesses(c), waysToRoot(c), unknownFields(def.Template))
	add := func(when bool, m report.Message) {
		if when {
			found = append(found, m)
		}
	}
	proxy := c.PropagateProxyEnv || slices.ContainsFunc(proxyVariables, func(v string) bool { return c.Env[v] != "" })
	add(c.SSH.ForwardAgent, ForwardsAgent)
	add(c.SSH.ForwardX11 || c.SSH.ForwardX11Trusted, ForwardsX11)
	add(proxy, SharesProxy)
	add(len(c.Networks) > 0 && !def.Gateway, HasNetworks)
	add(len(c.AdditionalDisks) > 0, HasDisks)
	add(c.Containerd.System, SystemContainerd)
	for _, device := range c.BlockDevices {
		add(true, HasBlockDevice.About(device))
	}
	for _, f := range c.CopyToHost {
		add(true, CopiesToHost.About(f.Host))
	}
	for _, p := range c.Provision {
		ours := inPrivateDir(p.Path) || p.Mode == "boot" && strings.HasPrefix(p.Script, bootMark)
		add(p.Mode == "ansible", AnsibleStep)
		add(!ours && p.Mode != "ansible" && p.Mode != "user", RootStep.About(cmp.Or(p.Mode, "system")))
	}
	return slices.Compact(found)
}

func mountWeaknesses(def *store.Definition, c *lima.Config) (found Weaknesses) {
	limaHome, _ := lima.Home()
	key := guarded{path: filepath.Join(limaHome, "_config")}
	for _, m := range c.Mounts {
		if m.MountPoint != setup.SharedDir && !slices.Contains(def.Mounts, store.Mount(m)) {
			found = append(found, ExtraMount(m))
		}
		if key.exposedBy(m.Location) {
			found = append(found, HoldsLimaHome.About(m.Location))
		}
	}
	return found
}

func forwardWeaknesses(c *lima.Config) (found Weaknesses) {
	for _, p := range c.PortForwards {
		hostIP, err := netip.ParseAddr(p.HostIP)
		switch {
		case p.Ignore:
		case p.Reverse:
			found = append(found, ReverseForward.About(p.HostSocket))
		case p.GuestSocket != "" && p.GuestSocket != setup.Socket:
			found = append(found, SocketForward.About(p.GuestSocket))
		case err == nil && !hostIP.IsLoopback():
			found = append(found, PublicForward.About(p.HostIP))
		}
	}
	return found
}

// waysToRoot lists the settings under which root, at boot, acts on a path that
// the guest's user controls. The guest's audit fails the lock for them too.
func waysToRoot(c *lima.Config) (found Weaknesses) {
	users := func(path string) bool {
		return c.User.Home != "" && hostpath.Within(path, c.User.Home) || slices.ContainsFunc(c.Mounts, func(m lima.Mount) bool {
			return m.Writable && m.MountPoint != path && hostpath.Within(path, m.MountPoint)
		})
	}
	if c.Containerd.User {
		found = append(found, UserContainerd)
	}
	for _, m := range c.Mounts {
		if users(m.MountPoint) {
			found = append(found, UsersMountPoint.About(m.MountPoint))
		}
	}
	for _, disk := range c.AdditionalDisks {
		e, _ := disk.(lima.Entry)
		if point := stringAt(e, "mountPoint"); point != "" && users(point) {
			found = append(found, UsersMountPoint.About(point))
		}
	}
	for _, p := range c.Provision {
		if p.Mode == "user" {
			found = append(found, UserStep)
		} else if p.Path != "" && users(p.Path) {
			found = append(found, UsersFile.About(p.Path))
		}
	}
	return slices.Compact(found)
}

// LimaFiles lists the person's files that Lima merges into every VM.
func LimaFiles() []string {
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

// WithLimaFiles adds to advice the files from which Lima takes more settings.
func WithLimaFiles(advice ...report.Message) report.Message {
	if files := LimaFiles(); len(files) > 0 {
		return append(advice, AlsoFrom(files))
	}
	return advice
}
