package project

import (
	"context"
	"math"
	"slices"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// patch returns the change from the file as it was approved to the file as it is
// now. What a person did to the VM with other commands therefore stays. old is
// the zero Approval if nothing was approved.
func (p *Project) patch(ctx context.Context, r ui.Reporter, have spec.Spec, old store.Approval) (spec.Patch, error) {
	flags := spec.Flags{Packages: spec.Except(p.Packages, old.Packages), Ports: spec.Except(p.Ports, old.Ports)}
	drop := spec.Drops{
		Packages: spec.Except(old.Packages, p.Packages),
		Secrets:  spec.Except(old.Secrets, p.Secrets),
		// A port or a size that the person has changed since is no longer the file's to take away.
		Ports:  slices.DeleteFunc(spec.Except(old.Ports, p.Ports), func(port string) bool { return !hasPort(have, port) }),
		CPUs:   p.CPUs == 0 && old.CPUs != 0 && old.CPUs == have.CPUs,
		Memory: p.Memory == 0 && old.Memory != 0 && int64(math.Round(old.Memory*1024))<<20 == have.Memory,
	}
	for _, name := range spec.Except(p.Secrets, old.Secrets) {
		if _, has := have.Secret(name); !has {
			flags.Secrets = append(flags.Secrets, name)
		}
	}
	if p.CPUs != old.CPUs {
		flags.CPUs = p.CPUs
	}
	if p.Memory != old.Memory {
		flags.Memory = p.Memory
	}
	if p.Workspace != old.Workspace {
		if old.Workspace == Mount {
			drop.Mounts = []string{p.Dir}
		}
		if err := p.addWorkspace(ctx, &flags, have); err != nil {
			return spec.Patch{}, err
		}
	}
	patch, err := flags.Patch(r)
	patch.Drop = drop
	patch.Policy = func(f *policy.File) (*policy.File, error) { return p.policyFor(f, old, have.Gateway) }
	return patch, err
}

func hasPort(s spec.Spec, text string) bool {
	return slices.ContainsFunc(s.Ports, func(port control.Forward) bool { return port.String() == text })
}

func (p *Project) addWorkspace(ctx context.Context, flags *spec.Flags, have spec.Spec) error {
	const hint = "`workspace: clone` needs the file at the top of a git repository; elsewhere, use `workspace: mount`"
	switch {
	case p.Workspace == Mount:
		flags.Mounts = []string{p.Dir + ":w"}
	case p.Workspace == Clone && !hostpath.Same(have.Clone, p.Dir):
		repo, err := workspace.Open(ctx, p.Dir)
		if err != nil {
			return ui.Usage("%w", err).Hint(hint)
		}
		if !hostpath.Same(repo.Dir, p.Dir) {
			return ui.Usage("a clone would hold all of %s, which is more than the project's folder", repo.Dir).Hint(hint)
		}
		flags.Clone = p.Dir
	}
	return nil
}
