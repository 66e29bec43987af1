package vm

import (
	"cmp"
	"context"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/secrets"
	"github.com/limabean/limabean/hostctl/internal/settings"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/policy/setup"
)

// UpOptions describe a VM. A zero field is a flag that was not given: a new VM
// gets the default, and an existing one keeps what it has.
type UpOptions struct {
	rules.PolicyOptions
	// Template is the path of a Lima YAML file.
	Template string
	// Mounts are host folders, as DIR, or DIR:w for a writable one.
	Mounts []string
	CPUs   int
	// Memory and Disk are in GiB.
	Memory, Disk float64
	// GitIdentity is "NAME <EMAIL>".
	GitIdentity string
	NoPush      bool
	// Gateway enforces the policy on the host, where root in the guest can't reach it.
	Gateway bool
	// Ports are the guest's TCP ports to have on localhost, as [HOST:]GUEST.
	Ports []string
	// Options has Secrets, OtherCredentials and Env, in the form of their flags.
	secrets.Options
	// Clone is a folder of a git repository, of whose commits the VM gets its own clone.
	Clone string
	// Packages are installed from the distribution's archive.
	Packages []string

	// MustCreate makes it ErrConflict if a VM, or what is left of one, has the name.
	MustCreate bool
	// MustExist makes it ErrNotFound if no VM has the name.
	MustExist bool
}

// parseOptions checks the options that shape the machine and returns them as a
// definition, in which a zero field is an option that was not given.
func (m *Manager) parseOptions(ctx context.Context, o UpOptions) (*store.Definition, error) {
	if o.CPUs < 0 || o.CPUs > 1024 {
		return nil, report.Fail(report.ErrUsage, CPUsExample, "--cpus must be from 1 to 1024, not %d", o.CPUs)
	}
	d := &store.Definition{CPUs: o.CPUs, NoPush: o.NoPush, Gateway: o.Gateway}
	var err error
	if d.Ports, err = parsePorts(o.Ports); err != nil {
		return nil, err
	}
	if d.Settings, err = o.Parse(); err != nil {
		return nil, err
	}
	if d.Memory, err = gibibytes("--memory", o.Memory, 0.25, 1024); err != nil {
		return nil, err
	}
	if d.Disk, err = gibibytes("--disk", o.Disk, 1, 16384); err != nil {
		return nil, err
	}
	if d.GitName, d.GitEmail, err = parseIdentity(o.GitIdentity); err != nil {
		return nil, err
	}
	if d.Mounts, err = settings.ParseMounts(m.Reporter, o.Mounts); err != nil {
		return nil, err
	}
	if d.Packages, err = parsePackages(o.Packages); err != nil {
		return nil, err
	}
	if o.Clone != "" {
		repo, err := workspace.Open(ctx, settings.ExpandHome(o.Clone))
		if err != nil {
			return nil, err
		}
		d.Clone = repo.Dir
	}
	if o.Template != "" {
		if d.TemplateFile, err = filepath.Abs(o.Template); err != nil {
			return nil, err
		}
		if d.Template, err = settings.ReadTemplate(ctx, d.TemplateFile); err != nil {
			return nil, report.Fail(nil, cmp.Or[report.Message](report.Advice(err), TemplateIsYAML), "--template %s: %w", o.Template, err)
		}
	}
	return d, nil
}

func parsePorts(args []string) (ports []control.Forward, err error) {
	for _, arg := range args {
		port, err := control.ParseForward(strings.TrimSpace(arg))
		if err != nil {
			return nil, report.Fail(report.ErrUsage, nil, "--port: %w", err)
		}
		if i := slices.IndexFunc(ports, func(p control.Forward) bool { return p.Host == port.Host }); i < 0 {
			ports = append(ports, port)
		} else if ports[i] != port {
			return nil, report.Fail(report.ErrUsage, PortOnce, "--port %s and --port %s both need your port %d", ports[i], port, port.Host)
		}
	}
	return ports, nil
}

func parsePackages(args []string) (names []string, err error) {
	for _, name := range strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " ")) {
		if err := setup.CheckPackage(name); err != nil {
			return nil, report.Fail(report.ErrUsage, PackageExample, "--package: %w", err)
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

// gibibytes returns a size in bytes, rounded to whole MiB. Zero stays zero.
func gibibytes(flag string, n, least, most float64) (int64, error) {
	if n != 0 && (math.IsNaN(n) || n < least || n > most) {
		return 0, report.Fail(report.ErrUsage, UnitIsGiB.About(flag), "%s must be from %v to %v, not %v", flag, least, most, n)
	}
	return int64(math.Round(n*1024)) << 20, nil
}

var identityPattern = regexp.MustCompile(`^([^<>\p{Cc}]*[^<>\p{Cc}\s]) *< *([^<>\p{Cc}\s]+) *>$`)

func parseIdentity(text string) (name, email string, err error) {
	if text == "" {
		return "", "", nil
	}
	m := identityPattern.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		return "", "", report.Fail(report.ErrUsage, IdentityExample, "--git-identity takes 'NAME <EMAIL>', not %q", text)
	}
	return m[1], m[2], nil
}

// merged returns def with the settings that were given in place of its own.
func merged(def, given *store.Definition) *store.Definition {
	d := *def
	d.Template, d.TemplateFile = cmp.Or(given.Template, d.Template), cmp.Or(given.TemplateFile, d.TemplateFile)
	d.CPUs, d.Memory, d.Disk = cmp.Or(given.CPUs, d.CPUs), cmp.Or(given.Memory, d.Memory), cmp.Or(given.Disk, d.Disk)
	d.GitName, d.GitEmail = cmp.Or(given.GitName, d.GitName), cmp.Or(given.GitEmail, d.GitEmail)
	d.NoPush, d.Gateway = d.NoPush || given.NoPush, d.Gateway || given.Gateway
	d.Settings = d.With(given.Settings)
	d.Clone = cmp.Or(given.Clone, d.Clone)
	if len(given.Packages) > 0 {
		d.Packages = given.Packages
	}
	if len(given.Ports) > 0 {
		d.Ports = given.Ports
	}
	if len(given.Mounts) > 0 {
		d.Mounts = slices.Clone(given.Mounts)
	}
	// A folder that is spelled another way this time stays where the guest has it.
	for i, m := range d.Mounts {
		if j := slices.IndexFunc(def.Mounts, func(o store.Mount) bool { return hostpath.Same(o.Location, m.Location) }); j >= 0 {
			d.Mounts[i].MountPoint = def.Mounts[j].MountPoint
		}
	}
	return &d
}
