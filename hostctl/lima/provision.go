package lima

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/policy/setup"
)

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

// limabeanStep matches the provision steps of this limabean and of the dnsmasq-based one.
var limabeanStep = regexp.MustCompile(`limabean-network|zz-limabean-lock|/mnt/host/limabean|inet limabean`)

// dropEarlierSteps takes limabean's own steps out of the YAML of a VM that it
// has set up before. Any other template's scripts may mention it freely.
func dropEarlierSteps(t *Template) {
	if !slices.ContainsFunc(t.Entries("mounts"), func(e Entry) bool { return e["mountPoint"] == setup.SharedDir }) {
		return
	}
	t.SetEntries("provision", slices.DeleteFunc(t.Entries("provision"), func(e Entry) bool {
		return !inPrivateDir(stringAt(e, "path")) && limabeanStep.MatchString(fmt.Sprintln(e["script"], e["path"], e["content"]))
	}))
}

func inPrivateDir(guestPath string) bool { return strings.HasPrefix(guestPath, setup.PrivateDir+"/") }

func stringAt(e Entry, key string) string {
	s, _ := e[key].(string)
	return s
}

// setProvision turns the steps that Lima would run at every boot into files
// that the guest binary runs, or copies into place, once. As data entries they
// still have their {{.User}} and {{.Param.X}} filled in by Lima.
func setProvision(t *Template) {
	var dependencies, scripts, others []Entry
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
	entries := append([]Entry{{"mode": "boot", "script": bootScript + paramComment(t)}}, others...)
	// Scripts added with `limactl edit` follow those that are files already.
	first := len(slices.DeleteFunc(slices.Clone(others), func(e Entry) bool {
		return !strings.HasPrefix(stringAt(e, "path"), setup.ScriptsDir+"/")
	}))
	scripts = slices.DeleteFunc(append(dependencies, scripts...), func(e Entry) bool { return stringAt(e, "script") == "" })
	for i, e := range scripts {
		entries = append(entries, scriptFile(first+i, e["mode"] == "user", stringAt(e, "script")))
	}
	t.SetEntries("provision", entries)
	// Probes wait for scripts, as up does itself, and would fail on later boots
	// if they need sudo or the network.
	t.Set(nil, "probes")
}

func scriptFile(index int, asUser bool, script string) Entry {
	name := fmt.Sprintf("%03d.system", index)
	if asUser {
		name = fmt.Sprintf("%03d.user", index)
	}
	return Entry{
		"mode": "data", "path": path.Join(setup.ScriptsDir, name),
		"content": script, "owner": "root:root", "permissions": "600",
	}
}

// paramComment mentions each parameter, since Lima refuses one that only a
// dropped probe used.
func paramComment(t *Template) string {
	params, _ := t.Get("param").(Entry)
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(params)) {
		fmt.Fprintf(&b, "# %q\n", "PARAM_"+key)
	}
	return b.String()
}

// HasOwnScripts reports whether Lima runs scripts at each boot that aren't limabean's.
func HasOwnScripts(c *Config) bool {
	return slices.ContainsFunc(c.Provision, func(p Provision) bool {
		return p.Mode != "boot" && p.Mode != "yq" && !limabeanStep.MatchString(p.Script)
	})
}
