package lima

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
)

// BuilderPrefix begins the name of each VM that builds a base.
const BuilderPrefix = "limabean-base-"

// Builders have a Lima home of their own, inside the person's. Lima gives every
// VM of a home the mounts and forwards in its _config folder, and has no way to
// leave them out for one.
const buildersFolder = "_build"

type buildersKey struct{}

// ForBuilders returns a context under which limactl works in the builders' home.
func ForBuilders(ctx context.Context) context.Context {
	return context.WithValue(ctx, buildersKey{}, true)
}

// homeOf returns the Lima home that the named VM is in.
func homeOf(name string) (string, error) {
	home, err := Home()
	if strings.HasPrefix(name, BuilderPrefix) {
		home = filepath.Join(home, buildersFolder)
	}
	return home, err
}

// homeVariables returns what limactl's environment needs for the home that ctx chooses.
func homeVariables(ctx context.Context) []string {
	if ctx.Value(buildersKey{}) == nil {
		return nil
	}
	home, _ := homeOf(BuilderPrefix) // The caller has found the bases' folder, so there is a home.
	return []string{"LIMA_HOME=" + home}
}

// BasesDir returns the folder of the bases. It is in Lima's home so that it is on
// the same file system as the disks, where macOS copies a file for nothing.
func BasesDir() (string, error) {
	home, err := Home()
	return filepath.Join(home, "_bases"), err
}

// diskFields are the settings that a builder takes from the VM that needs the
// base. The others share something of the person's, or leave no mark on a disk.
var diskFields = []string{
	"arch", "caCerts", "containerd", "disk", "dns", "env", "firmware", "guestInstallPrefix", "hostResolver", "images",
	"mountType", "nestedVirtualization", "os", "param", "rosetta", "tpm", "upgradePackages", "user", "vmOpts", "vmType",
}

// A Recipe is the part of a VM's Lima settings from which its base is built.
type Recipe struct {
	settings *Template
	// cpus and memory are the builder's, and make no difference to the base.
	cpus, memory any
}

// Recipe returns the recipe of the VM whose YAML is t.
func (s Sandbox) Recipe(ctx context.Context, t *Template) (*Recipe, error) {
	var out []byte
	err := t.withFile(func(path string) (err error) {
		out, err = run(ctx, nil, "template", "copy", "--fill", path, "-")
		return err
	})
	filled, parseErr := Parse(string(out))
	steps, stepsErr := s.provisionSteps()
	if err := cmp.Or(err, parseErr, stepsErr); err != nil {
		return nil, err
	}
	r := &Recipe{&Template{map[string]any{}}, filled.Get("cpus"), filled.Get("memory")}
	for _, field := range diskFields {
		r.settings.Set(filled.Get(field), field)
	}
	files, _ := filled.Get("caCerts", "files").([]any)
	r.settings.Set(append([]any{}, spec.Except(files, []any{NetworkOf(s.Name).GuardFile()})...), "caCerts", "files")
	r.settings.SetEntries("provision", steps)
	return r, nil
}

// provisionSteps returns the steps of Lima's own files and of the template, as they were written.
func (s Sandbox) provisionSteps() (steps []Entry, err error) {
	for _, file := range ConfigFiles() {
		data, err := os.ReadFile(file)
		t, parseErr := Parse(string(data))
		if err := cmp.Or(err, parseErr); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		if filepath.Base(file) == "override.yaml" && len(t.Entries("images")) > 0 {
			return nil, ui.Failure("%s gives every VM an image, in place of the disk that limabean prepares", file).
				Hint("move its `images` to a template, and give that to --template")
		}
		steps = append(steps, t.Entries("provision")...)
	}
	t, err := Parse(s.Template)
	if err != nil {
		return nil, err
	}
	dropEarlierSteps(t)
	// An ansible step runs on this computer, and a file's path means nothing in another folder.
	return slices.DeleteFunc(append(steps, t.Entries("provision")...), func(e Entry) bool { return e["mode"] == "ansible" || e["file"] != nil }), nil
}

// GoArch returns the guest's architecture.
func (r *Recipe) GoArch() string {
	arch, _ := r.settings.Get("arch").(string)
	return GoArch(arch)
}

// HasSteps reports whether the recipe runs anything but limabean's own code.
func (r *Recipe) HasSteps() bool { return len(r.settings.Entries("provision")) > 0 }

// Proxies returns the values of the proxy variables that the recipe sets.
func (r *Recipe) Proxies() (values []string) {
	for _, name := range proxyVariables {
		if value, _ := r.settings.Get("env", name).(string); value != "" && !strings.EqualFold(name, "no_proxy") {
			values = append(values, value)
		}
	}
	return values
}

// Fingerprint returns text that differs for recipes that could give different disks.
func (r *Recipe) Fingerprint() ([]byte, error) {
	data, err := r.settings.Bytes()
	for _, image := range r.settings.Entries("images") {
		// A local image may be replaced under the same name.
		if info, err := os.Stat(spec.ExpandHome(strings.TrimPrefix(stringAt(image, "location"), "file://"))); err == nil {
			data = fmt.Appendln(data, info.Size(), info.ModTime().Unix())
		}
	}
	return data, err
}

// BuilderYAML returns the Lima YAML of s, a builder, for the recipe.
func (s Sandbox) BuilderYAML(r *Recipe) (*Template, error) {
	text, err := r.settings.Bytes()
	if err != nil {
		return nil, err
	}
	s.Template = string(text)
	t, err := s.NewYAML(ui.Reporter{})
	if err == nil {
		t.Set(r.cpus, "cpus")
		t.Set(r.memory, "memory")
	}
	return t, err
}

// baseVariant marks a base among a VM's images. Lima tries only images of the
// first one's variant, so it can't fall back on one that was never provisioned.
const baseVariant = "limabean-base"

// The files of a Lima VM that its base consists of. Only the disk is always there.
const diskFile, kernelFile, cmdlineFile, initrdFile = "disk", "kernel", "kernel.cmdline", "initrd"

// UseBase makes the base in dir the image of a new VM. Lima copies it.
func (t *Template) UseBase(dir string) {
	image := Entry{"location": filepath.Join(dir, diskFile), "variant": baseVariant}
	for _, name := range []string{kernelFile, initrdFile} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			image[name] = Entry{"location": filepath.Join(dir, name)}
		}
	}
	if kernel, ok := image[kernelFile].(Entry); ok {
		cmdline, _ := os.ReadFile(filepath.Join(dir, cmdlineFile)) // A kernel need not have one.
		kernel["cmdline"] = string(cmdline)
	}
	t.SetEntries("images", append([]Entry{image}, t.Entries("images")...))
}

// dropBase undoes UseBase, for YAML that was taken from a VM.
func dropBase(t *Template) {
	if images := t.Entries("images"); len(images) > 0 {
		t.SetEntries("images", slices.DeleteFunc(images, func(e Entry) bool { return e["variant"] == baseVariant }))
	}
}

// A Disk is the disk of a builder that has been created.
type Disk struct {
	dir string
	// magic is how the file began before the builder ran.
	magic []byte
}

// DiskOf returns the named builder's disk. It is called before the builder starts.
func DiskOf(name string) (d Disk, err error) {
	if d.dir, err = homeOf(name); err == nil {
		d.dir = filepath.Join(d.dir, name)
		d.magic, err = d.readMagic()
	}
	return d, err
}

func (d Disk) readMagic() ([]byte, error) {
	f, err := os.Open(filepath.Join(d.dir, diskFile))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, 4))
}

// Faults returns what the logs of the builder say went wrong, since they are deleted with it.
func (d Disk) Faults() (faults []string) {
	inst := Instance{Dir: d.dir}
	for _, level := range []string{"error", "fatal"} {
		for _, line := range inst.lastLines(`"level":"`+level+`"`, "ha.stderr.log") {
			var record struct{ Msg string }
			if json.Unmarshal([]byte("{"+line), &record) == nil {
				faults = append(faults, record.Msg)
			}
		}
	}
	return append(faults, inst.ConsoleLines("limabean:")...)
}

// MoveTo moves the disk of a stopped builder into a base's folder.
func (d Disk) MoveTo(dir string) error {
	// Lima tells an image's format by its first bytes, and a guest can write those
	// of a raw disk. As qcow2, the image could name any file here as its backing file.
	if magic, err := d.readMagic(); err != nil || !bytes.Equal(magic, d.magic) {
		return cmp.Or(err, errors.New("a script has made the disk look like another kind of image"))
	}
	for _, name := range []string{diskFile, kernelFile, cmdlineFile, initrdFile} {
		if err := os.Rename(filepath.Join(d.dir, name), filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
