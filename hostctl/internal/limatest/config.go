package limatest

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"
	"text/template"

	"go.yaml.in/yaml/v3"

	"github.com/limabean/limabean/hostctl/lima"
)

type config struct {
	lima.Config  `yaml:",inline"`
	CPUs         int `yaml:"cpus"`
	Memory, Disk string
	Images       []map[string]any
}

// load reads a YAML file, with the mounts of the override file added.
func load(file, dir string) (*config, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var c, override config
	if err := yaml.Unmarshal(data, &c); err != nil {
		return nil, err
	}
	data, _ = os.ReadFile(inHome("_config", "override.yaml"))
	if err := yaml.Unmarshal(data, &override); err != nil {
		return nil, err
	}
	c.Mounts = append(c.Mounts, override.Mounts...)
	c.User = lima.User{Name: "user", Home: "/home/user.guest", UID: 501}
	expand := func(text string) string {
		var b strings.Builder
		_ = template.Must(template.New("").Parse(text)).Execute(&b, map[string]string{"Dir": dir, "Home": c.User.Home})
		if rest, ok := strings.CutPrefix(b.String(), "~"); ok {
			return os.Getenv("HOME") + rest
		}
		return b.String()
	}
	for i, m := range c.Mounts {
		c.Mounts[i].Location, c.Mounts[i].MountPoint = expand(m.Location), expand(cmp.Or(m.MountPoint, m.Location))
	}
	for i, p := range c.PortForwards {
		c.PortForwards[i].HostSocket = expand(p.HostSocket)
	}
	return &c, nil
}

func copyTemplate(file string, fill bool) error {
	if fill {
		c, err := load(file, inHome())
		if err != nil {
			return err
		}
		return yaml.NewEncoder(os.Stdout).Encode(c)
	}
	data, err := os.ReadFile(file)
	if err == nil {
		_, err = os.Stdout.Write(data)
	}
	return err
}

func inspect(name string) (*lima.Instance, error) {
	c, err := load(inHome(name, "lima.yaml"), inHome(name))
	if err != nil {
		return nil, err
	}
	inst := &lima.Instance{
		Name: name, Status: lima.Stopped, Dir: inHome(name), VMType: "qemu",
		Arch: map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH],
		CPUs: cmp.Or(c.CPUs, 4), Memory: size(cmp.Or(c.Memory, "4GiB")), Disk: size(cmp.Or(c.Disk, "100GiB")),
		Config: c.Config,
	}
	if running(name) {
		inst.Status = lima.Running
	}
	return inst, nil
}

func size(text string) int64 {
	var n int64
	var unit string
	_, _ = fmt.Sscanf(text, "%d%s", &n, &unit)
	if unit == "MiB" {
		return n << 20
	}
	return n << 30
}
