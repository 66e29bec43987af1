// Package settings writes Lima's settings for a sandbox, and reviews the ones
// that Lima will really use.
package settings

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/gateway"
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy/setup"
)

// defaultImages has Ubuntu's images and nothing else: template:ubuntu-24.04
// would mount the person's home.
const defaultImages = "template:_images/ubuntu-24.04"

// bootMark begins the boot script of every release.
const bootMark = "# limabean:"

// bootScript hands each boot to the guest binary, once the mounts are there and
// before anything of the user's starts. The find stops cloud-init from writing
// ssh keys through a link as root. The remount is for the boot that adopts a VM:
// its old fstab gave the policy folder a cache, which would hide every change.
//
// It holds back sysinit.target too: once D-Bus's socket listens, networkd and
// resolved connect, and give up for good if D-Bus itself is held for long.
const bootScript = bootMark + ` holds back the user's jobs until the host's policy is in force.
find '{{.Home}}/.ssh' -maxdepth 1 -type l \( -name .ssh -o -name 'authorized_keys*' \) -delete 2>/dev/null
systemd-run --unit=limabean-boot --no-block --service-type=oneshot -p DefaultDependencies=no \
  -p 'After=cloud-init.service cloud-init-network.service' -p 'Before=sysinit.target basic.target' \
  -p StandardError=journal+console --description='Hold back the boot for the limabean policy' \
  /bin/sh -c 'findmnt -t 9p -no OPTIONS ` + setup.SharedDir + ` | grep -qE "cache|loose|mmap" && umount ` + setup.SharedDir + ` && mount ` + setup.SharedDir + `
    findmnt -t 9p,virtiofs ` + setup.SharedDir + ` && ` + setup.SharedDir + `/limabean-network boot {{.User}} || ` + setup.Binary + ` boot {{.User}}'
`

var proxyVariables = []string{
	"ftp_proxy", "http_proxy", "https_proxy", "no_proxy",
	"FTP_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
}

// Template returns the Lima YAML of a definition. Given its own output as
// the definition's template, it returns the same again.
func Template(s *store.Store, r report.Reporter, name string, def *store.Definition) (*lima.Template, error) {
	t, err := lima.Parse(def.Template)
	if err != nil {
		return nil, fmt.Errorf("the template of %s: %w", name, err)
	}
	if len(t.Entries("images")) == 0 {
		t.Default([]any{defaultImages}, "base")
	}
	t.Default(lima.MinVersion, "minimumLimaVersion")
	dropEarlierSteps(t)
	setResources(t, def)
	setIsolation(t)
	setMountType(r, t)
	setMounts(t, s.SharedDir(name), def.Mounts)
	setPortForwards(t, def)
	if def.Gateway {
		setGateway(t, gateway.Of(s, name))
	}
	setProvision(t)
	return t, nil
}

func setResources(t *lima.Template, def *store.Definition) {
	if def.CPUs > 0 {
		t.Set(def.CPUs, "cpus")
	}
	if def.Memory > 0 {
		t.Set(lima.Size(def.Memory), "memory")
	}
	if def.Disk > 0 {
		t.Set(lima.Size(def.Disk), "disk")
	}
}

// setIsolation turns off what Lima shares by default. What a template turns on
// stays on, and is named by Review.
func setIsolation(t *lima.Template) {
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
func setMountType(r report.Reporter, t *lima.Template) {
	kind, _ := t.Get("mountType").(string)
	driver, _ := t.Get("vmType").(string)
	arch, _ := t.Get("arch").(string)
	if fault := mountTypeFault(kind, driver, arch); fault != nil {
		r.Note(MountTypeDropped{kind, fault})
		t.Set(nil, "mountType")
	}
	unsupported, _ := t.Get("mountTypesUnsupported").([]any)
	if !slices.Contains(unsupported, any("reverse-sshfs")) {
		t.Set(append(unsupported, "reverse-sshfs"), "mountTypesUnsupported")
	}
}

func setMounts(t *lima.Template, sharedDir string, mounts []store.Mount) {
	ours := append([]store.Mount{{Location: sharedDir, MountPoint: setup.SharedDir}}, mounts...)
	entries := otherMounts(t, ours)
	for _, m := range ours {
		entries = append(entries, lima.Entry{
			"location":   lima.Literal(m.Location),
			"mountPoint": lima.Literal(m.MountPoint),
			"writable":   m.Writable,
		})
		if !m.Writable {
			// With Lima's cache for read-only mounts, a replaced file stays stale for minutes.
			entries[len(entries)-1]["9p"] = lima.Entry{"cache": "none"}
		}
	}
	t.SetEntries("mounts", entries)
}

// limabeanStep matches the provision steps of this limabean and of the dnsmasq-based one.
var limabeanStep = regexp.MustCompile(`limabean-network|zz-limabean-lock|/mnt/host/limabean|inet limabean`)

// dropEarlierSteps takes limabean's own steps out of the YAML of a VM that it
// has set up before. Any other template's scripts may mention it freely.
func dropEarlierSteps(t *lima.Template) {
	if !slices.ContainsFunc(t.Entries("mounts"), func(e lima.Entry) bool { return e["mountPoint"] == setup.SharedDir }) {
		return
	}
	t.SetEntries("provision", slices.DeleteFunc(t.Entries("provision"), func(e lima.Entry) bool {
		return !inPrivateDir(stringAt(e, "path")) && limabeanStep.MatchString(fmt.Sprintln(e["script"], e["path"], e["content"]))
	}))
}

func inPrivateDir(guestPath string) bool { return strings.HasPrefix(guestPath, setup.PrivateDir+"/") }

func stringAt(e lima.Entry, key string) string {
	s, _ := e[key].(string)
	return s
}

// setProvision turns the steps that Lima would run at every boot into files
// that the guest binary runs, or copies into place, once. As data entries they
// still have their {{.User}} and {{.Param.X}} filled in by Lima.
func setProvision(t *lima.Template) {
	var dependencies, scripts, others []lima.Entry
	for _, e := range t.Entries("provision") {
		switch mode, file := stringAt(e, "mode"), stringAt(e, "path"); {
		case mode == "dependency":
			dependencies = append(dependencies, e)
		case mode == "" || mode == "system" || mode == "user":
			scripts = append(scripts, e)
		case mode == "data" && file != "" && !inPrivateDir(file):
			e["path"] = setup.FilesDir + "/" + strings.TrimPrefix(file, "/")
			others = append(others, e)
		default:
			others = append(others, e)
		}
	}
	// Lima joins boot steps into one script, so ours comes first.
	entries := append([]lima.Entry{{"mode": "boot", "script": bootScript + paramComment(t)}}, others...)
	// Scripts added with `limactl edit` follow those that are files already.
	first := len(slices.DeleteFunc(slices.Clone(others), func(e lima.Entry) bool {
		return !strings.HasPrefix(stringAt(e, "path"), setup.ScriptsDir+"/")
	}))
	scripts = slices.DeleteFunc(append(dependencies, scripts...), func(e lima.Entry) bool { return stringAt(e, "script") == "" })
	for i, e := range scripts {
		entries = append(entries, scriptFile(first+i, e["mode"] == "user", stringAt(e, "script")))
	}
	t.SetEntries("provision", entries)
	// Probes wait for scripts, as up does itself, and would fail on later boots
	// if they need sudo or the network.
	t.Set(nil, "probes")
}

func scriptFile(index int, asUser bool, script string) lima.Entry {
	name := fmt.Sprintf("%03d.system", index)
	if asUser {
		name = fmt.Sprintf("%03d.user", index)
	}
	return lima.Entry{
		"mode": "data", "path": path.Join(setup.ScriptsDir, name),
		"content": script, "owner": "root:root", "permissions": "600",
	}
}

// paramComment mentions each parameter, since Lima refuses one that only a
// dropped probe used.
func paramComment(t *lima.Template) string {
	params, _ := t.Get("param").(lima.Entry)
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(params)) {
		fmt.Fprintf(&b, "# %q\n", "PARAM_"+key)
	}
	return b.String()
}

// HasOwnScripts reports whether Lima runs scripts at each boot that aren't limabean's.
func HasOwnScripts(c *lima.Config) bool {
	return slices.ContainsFunc(c.Provision, func(p lima.Provision) bool {
		return p.Mode != "boot" && p.Mode != "yq" && !limabeanStep.MatchString(p.Script)
	})
}

// maxTemplateSize is Lima's own limit.
const maxTemplateSize = 4 << 20

// ReadTemplate returns a template's text with all that it refers to embedded.
func ReadTemplate(ctx context.Context, path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxTemplateSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxTemplateSize {
		return "", report.Fail(nil, nil, "the file is larger than %d MiB", maxTemplateSize>>20)
	}
	t, err := lima.Parse(string(data))
	if err != nil {
		return "", err
	}
	if t.Empty() {
		return "", report.Fail(nil, OmitTemplate, "the file has no settings")
	}
	return t.Embed(ctx, filepath.Dir(path))
}
