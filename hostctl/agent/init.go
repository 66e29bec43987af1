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

// A draft is a project file to be written.
type draft struct {
	name, workspace string
	gateway, locked bool
	open            bool
	rules           map[spec.Verb][]string
}

// guess drafts a gateway VM that reads what the project in dir downloads from, the
// host of its origin, and the archive of the guest's own distribution.
func guess(ctx context.Context, dir string) draft {
	known := []string{"ubuntu"}
	if origin, err := url.Parse(workspace.Repo{Dir: dir}.Origin(ctx)); err == nil {
		known = append(known, origin.Host)
	}
	return draft{
		name: project.DefaultName(dir), workspace: workspaceOf(ctx, dir), gateway: true,
		rules: map[spec.Verb][]string{spec.Read: guessDownloads(dir, known...)},
	}
}

// workspaceOf chooses a clone wherever one can be made.
func workspaceOf(ctx context.Context, dir string) string {
	if repo, err := workspace.Open(ctx, dir); err == nil && hostpath.Same(repo.Dir, dir) {
		return project.Clone
	}
	return project.Mount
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
	d := draft{name: project.DefaultName(dir), workspace: workspaceOf(ctx, dir), gateway: v.Gateway, locked: v.Locked, open: f.Mode() == policy.Open, rules: map[spec.Verb][]string{}}
	for _, verb := range []spec.Verb{spec.Read, spec.Push, spec.Allow, spec.Deny} {
		d.rules[verb] = spec.WithPresets(slices.DeleteFunc(spec.Live(f, verb), func(r policy.Rule) bool { return !r.Until.IsZero() || r.Read && !v.Gateway }))
	}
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
	list := func(verb spec.Verb, comment string) {
		line(len(d.rules[verb]) > 0, "  %s: # %s", verb, comment)
		for _, item := range d.rules[verb] {
			line(true, "    - %s", scalarText(item))
		}
	}
	list(spec.Read, "presets or domains that it can download from, and can't upload to")
	list(spec.Push, "repositories that take its branches")
	line(d.gateway && !d.open && len(d.rules[spec.Push]) == 0, "  # push: [origin] # its branches under agent/")
	list(spec.Allow, "presets, domains or addresses that take uploads too")
	line(!d.open && len(d.rules[spec.Allow]) == 0, "  # allow: [api.example.com] # takes uploads too; what isn't listed is unreachable")
	list(spec.Deny, "blocked, whatever allows them")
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
		Long: `Write ` + project.FileName + ` in this folder, with read rules for what its manifests, lock
files, Dockerfiles and git remote call for. Then limabean agent or limabean up makes
the VM, and . stands for its name.`,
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
			a.Say("wrote %s\nstart an agent in its VM with: limabean agent claude\nor only make the VM with: limabean up", path)
			return nil
		}),
	}
	cmd.Flags().StringVar(&from, "from", "", "take the rules from the VM `NAME`")
	cli.CompleteFlags(cmd, a.CompleteVM, "from")
	return cmd
}
