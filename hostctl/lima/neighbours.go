package lima

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/template"

	"go.yaml.in/yaml/v3"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
)

// startPath is a file in a VM's folder with the PATH that it was started with.
// Lima's host agent and the gateway search that for as long as the VM runs.
const startPath = "limabean-path"

// storedMounts returns the mounts of each of limabean's VMs, by its name. It reads
// Lima's files itself, because they decide which limactl may be run.
func storedMounts(s *store.Store) map[string][]spec.Mount {
	home, _ := Home()
	everyVM := ConfigFiles()
	all := map[string][]spec.Mount{}
	for _, name := range s.Names() {
		dir := filepath.Join(home, name)
		for _, file := range append([]string{filepath.Join(dir, "lima.yaml")}, everyVM...) {
			var c struct {
				Mounts []spec.Mount
				Param  map[string]string
			}
			data, err := os.ReadFile(file)
			if err != nil {
				break // The VM has not been created yet.
			}
			if yaml.Unmarshal(data, &c) != nil {
				// The VM may still be running with the mounts that it was given.
				if def, _ := s.Load(name); def != nil {
					all[name] = append(all[name], def.Mounts...)
				}
			}
			for _, m := range c.Mounts {
				m.Location = expandLocation(m.Location, dir, c.Param)
				all[name] = append(all[name], m)
			}
		}
	}
	return all
}

// expandLocation fills in a path on this computer as Lima does for the VM in dir.
func expandLocation(location, dir string, param map[string]string) string {
	if !strings.Contains(location, "{{") {
		return spec.ExpandHome(location)
	}
	home, _ := os.UserHomeDir()
	values := map[string]any{
		"Dir": dir, "Name": filepath.Base(dir), "Param": param, "Home": home, "User": os.Getenv("USER"),
		"UID": strconv.Itoa(os.Getuid()), "GlobalTempDir": "/tmp", "TempDir": os.TempDir(),
	}
	var text strings.Builder
	if t, err := template.New("").Parse(location); err == nil && t.Execute(&text, values) == nil {
		location = text.String()
	}
	return spec.ExpandHome(location)
}

// checkNeighbours refuses a VM whose mounts hold what another VM relies on, and
// one that relies on what another's mounts hold.
func (s Sandbox) checkNeighbours(c *Config) error {
	mounts, mine := storedMounts(s.Store), append(s.reliesOn(), limabeanPrograms()...)
	for _, name := range spec.Except(s.Store.Names(), []string{s.Name}) {
		if err := checkReach(name, mounts[name], mine); err != nil {
			return err
		}
		other := Sandbox{Name: name, Store: s.Store}
		if def, _ := s.Store.Load(name); def != nil {
			other.Spec = def.Spec
		} else if def := s.Store.LoadBackup(name); def != nil {
			other.Spec = def.Spec
		}
		if err := checkReach(s.Name, c.Mounts, other.reliesOn()); err != nil {
			return orForget(name, err)
		}
		if m, g, found := firstExposed(c.Mounts, searchedBy(name)); found {
			return ui.Conflict("%s can't be mounted writable while %s runs: that VM was started with %s on its PATH", m.Location, name, g.path).
				Hint("stop it with `limabean stop %s`, repeat this command, and then start it again", name)
		}
	}
	return nil
}

// orForget adds a way out to a refusal on behalf of a VM that Lima no longer has.
// Its files stay guarded, since up makes it again from them with no question.
func orForget(name string, refusal error) error {
	home, _ := Home()
	if isFolder(filepath.Join(home, name)) {
		return refusal
	}
	return ui.Usage("%w", refusal).
		Hint("%s\nLima has no VM %s, but up would make it again; if you are done with it: limabean rm %[2]s", ui.HintOf(refusal), name)
}

// searchedBy returns the folders in which a running VM's processes on this computer look for programs.
func searchedBy(name string) (dirs []guarded) {
	home, _ := Home()
	if _, err := os.Stat(filepath.Join(home, name, hostAgentPID)); err != nil {
		return nil
	}
	list, _ := os.ReadFile(filepath.Join(home, name, startPath))
	for _, dir := range filepath.SplitList(string(list)) {
		dirs = append(dirs, guarded{path: dir})
	}
	return dirs
}

// CheckSources refuses secrets whose sources are within reach of any VM.
func CheckSources(s *store.Store, secrets []control.Secret) error {
	sources, mounts := secretSources(secrets, ""), storedMounts(s)
	for _, name := range s.Names() {
		if err := checkReach(name, mounts[name], sources); err != nil {
			return err
		}
	}
	return nil
}

// checkReach refuses the mounts of the named VM if they expose one of the paths.
func checkReach(vm string, mounts []spec.Mount, paths []guarded) error {
	if m, g, found := firstExposed(mounts, paths); found {
		return ui.Usage("in %s, the mount %s holds %s: %s", vm, m.Location, g.what, g.path).
			Hint("the guest could get at that; move it, or give %s a narrower mount", vm)
	}
	return nil
}
