package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

// manifests has, for each preset, the files that show that a project needs it.
var manifests = map[string][]string{
	"docker": {"Dockerfile", "Containerfile", "compose.y*ml", "docker-compose.y*ml"},
	"dotnet": {"*.csproj", "*.fsproj", "*.sln"},
	"elixir": {"mix.exs"},
	"go":     {"go.mod", "go.work"},
	"java":   {"pom.xml", "build.gradle*"},
	"npm":    {"package.json"},
	"python": {"pyproject.toml", "requirements*.txt", "setup.py", "Pipfile"},
	"ruby":   {"Gemfile"},
	"rust":   {"Cargo.toml"},
}

// A draft is a project file to be written.
type draft struct {
	name, workspace string
	gateway, locked bool
	open            bool
	allow, deny     []string
}

// guess drafts a gateway VM that reaches what the manifests in dir, and in the
// folders just under it, call for, and the host of its origin.
func guess(ctx context.Context, dir string) draft {
	d := draft{name: project.DefaultName(dir), workspace: project.Mount, gateway: true}
	for preset, patterns := range manifests {
		if slices.ContainsFunc(patterns, func(pattern string) bool {
			here, _ := fs.Glob(os.DirFS(dir), pattern)
			below, _ := fs.Glob(os.DirFS(dir), "[^.]*/"+pattern)
			return len(here)+len(below) > 0
		}) {
			d.allow = append(d.allow, preset)
		}
	}
	if repo, err := workspace.Open(ctx, dir); err == nil {
		if hostpath.Same(repo.Dir, dir) {
			d.workspace = project.Clone
		}
		if origin, err := url.Parse(repo.Origin(ctx)); err == nil {
			// An alias from ~/.ssh/config is no domain, and is left out.
			if t, err := policy.ParseTarget(origin.Host); err == nil && t.Name.Under("github.com") {
				d.allow = append(d.allow, "github")
			} else if err == nil && t.CheckRemote() == nil {
				d.allow = append(d.allow, t.String())
			}
		}
	}
	slices.Sort(d.allow)
	return d
}

// fromVM drafts the named VM's lasting rules, and its workspace if that is dir.
func fromVM(ctx context.Context, m *vm.Manager, name, dir string) (draft, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return draft{}, err
	}
	def, defErr := v.Definition()
	f, err := m.Policy(name)
	if err := errors.Join(defErr, err); err != nil {
		return draft{}, err
	}
	lasting := func(verb spec.Verb) []string {
		return spec.WithPresets(slices.DeleteFunc(spec.Live(f, verb), func(r policy.Rule) bool { return !r.Until.IsZero() }))
	}
	d := draft{name: project.DefaultName(dir), workspace: guess(ctx, dir).workspace, gateway: v.Gateway, locked: v.Locked, open: f.Mode() == policy.Open, allow: lasting(spec.Allow), deny: lasting(spec.Deny)}
	// A VM that works on this folder already is the one that the file is about.
	if hostpath.Same(def.Clone, dir) {
		d.name, d.workspace = name, project.Clone
	} else if slices.ContainsFunc(def.Mounts, func(m spec.Mount) bool { return m.Writable && hostpath.Same(m.Location, dir) }) {
		d.name, d.workspace = name, project.Mount
	}
	return d, nil
}

func (d draft) text() string {
	var b strings.Builder
	line := func(when bool, format string, a ...any) {
		if when {
			fmt.Fprintf(&b, format+"\n", a...)
		}
	}
	line(true, "# This project's sandbox. `limabean up` makes it, and asks before a change here widens it.")
	line(true, "name: %s", scalarText(d.name))
	line(true, "workspace: %s # clone: the VM has its own copy of the commits; mount: it writes to this folder", d.workspace)
	line(true, "# cpus: 4\n# memory: 8 # GiB\n# packages: [postgresql-client]\n# ports: [3000]")
	line(d.gateway, "# secrets: [GH_TOKEN]")
	line(true, "network:")
	line(d.open, "  open: true")
	line(!d.gateway && !d.locked, "  gateway: false")
	line(d.gateway, "  gateway: true # the rules hold against root in the VM")
	line(d.locked, "  locked: true # the VM's user has no sudo")
	line(!d.open, "  allow: # presets, domains with their subdomains, or addresses; nothing else is reachable")
	for _, item := range d.allow {
		line(true, "    - %s", scalarText(item))
	}
	line(len(d.deny) > 0, "  deny:")
	for _, item := range d.deny {
		line(true, "    - %s", scalarText(item))
	}
	return b.String()
}

// scalarText quotes s if YAML needs that.
func scalarText(s string) string {
	data, _ := yaml.Marshal(s) // A string always encodes.
	return strings.TrimSpace(string(data))
}

// writeProject writes a project file in the current folder, with the rules of the VM
// named from, or with guessed ones. It returns the file's path and text.
func writeProject(ctx context.Context, m *vm.Manager, from string) (path, text string, err error) {
	dir, err := project.CurrentDir()
	if err != nil {
		return "", "", err
	}
	var d draft
	if from == "" {
		d = guess(ctx, dir)
	} else if d, err = fromVM(ctx, m, from, dir); err != nil {
		return "", "", err
	}
	path, text = filepath.Join(dir, project.FileName), d.text()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return "", "", ui.Conflict("%s exists already; edit it, or delete it first", path)
	} else if err != nil {
		return "", "", err
	}
	_, err = f.WriteString(text)
	return path, text, errors.Join(err, f.Close())
}

// guessProject returns the project that init would describe at the top of the current
// repository, and writes nothing.
func guessProject(ctx context.Context) (*project.Project, error) {
	repo, err := workspace.Open(ctx, ".")
	if err != nil {
		return nil, err
	}
	p, err := project.Parse([]byte(guess(ctx, repo.Dir).text()))
	if err != nil {
		return nil, err
	}
	p.Dir, p.Source = repo.Dir, repo.Dir
	return p, nil
}

func initCommand(a *cli.App) *cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write " + project.FileName + ", which describes this project's VM",
		Long: `Write ` + project.FileName + ` in this folder, with the presets that its manifests and its
git remote call for. Then limabean up makes the VM, and . stands for its name.`,
		Example: "  limabean init\n  limabean init --from scout",
		Args:    cli.Takes(0),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			return cli.RefuseEmpty(cmd, "from")
		},
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, _ []string) error {
			from, err := cli.ResolveName(m, from)
			if err != nil {
				return err
			}
			path, text, err := writeProject(ctx, m, from)
			if err != nil {
				return err
			}
			fmt.Fprint(a.Out, text)
			a.Say("wrote %s\nmake its VM with: limabean up", path)
			return nil
		}),
	}
	cmd.Flags().StringVar(&from, "from", "", "take the rules from the VM `NAME`")
	cli.CompleteFlags(cmd, a.CompleteVM, "from")
	return cmd
}
