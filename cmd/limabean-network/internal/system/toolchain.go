//go:build linux

package system

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/limabean/limabean/policy/setup"
)

// toolchain lists the programs that a new VM has, with the Debian and Ubuntu
// packages that bring them. installUpstream adds gh and Node.
var toolchain = []struct{ program, packages string }{
	{"git", "git ca-certificates"},
	{"curl", "curl ca-certificates"},
	{"tmux", "tmux"},
	{"make", "build-essential"},
	{"gcc", "build-essential"},
	{"g++", "build-essential"},
	{"python3", "python3"},
	{"pip3", "python3-pip"},
	{"docker", "docker.io apparmor"},
}

func (p *provisioner) installToolchain(ctx context.Context) error {
	packages := p.missingPackages(ctx)
	if err := p.installPackages(ctx, packages); err != nil {
		return fmt.Errorf("installing %s: %w", strings.Join(packages, ", "), err)
	}
	if err := p.installUpstream(ctx); err != nil {
		return err
	}
	if err := p.allowBubblewrap(ctx); err != nil {
		p.warn("an agent's own sandbox may not start: %v", err)
	}
	if p.HasGroup("docker") {
		if err := p.Run(ctx, "gpasswd", "--add", p.user.Name, "docker"); err != nil {
			return err
		}
	}
	return p.configureNpm(ctx, p.user)
}

func (p *provisioner) missingPackages(ctx context.Context) []string {
	var packages []string
	for _, tool := range toolchain {
		if !installed(tool.program) {
			packages = append(packages, strings.Fields(tool.packages)...)
		}
	}
	if p.Run(ctx, "python3", "-c", "import ensurepip") != nil {
		packages = append(packages, "python3-venv")
	}
	slices.Sort(packages)
	return slices.Compact(packages)
}

func (p *provisioner) installPackages(ctx context.Context, packages []string) error {
	if len(packages) == 0 {
		return nil
	}
	for _, name := range packages {
		if err := setup.CheckPackage(name); err != nil {
			return err
		}
	}
	if _, err := exec.LookPath("apt-get"); err != nil {
		return fmt.Errorf("%w; on this distribution, install them in a system script of the template", err)
	}
	// An interrupted installation may have left dpkg halfway. If this fails for
	// another reason, apt-get says why.
	_ = p.runLogged(ctx, nil, "dpkg", "--configure", "--pending")
	// A new cloud image is often busy with its own upgrades.
	options := []string{"-q", "-o", "DPkg::Lock::Timeout=600", "-o", "Acquire::Retries=3"}
	// A name is never read as a regular expression. An SRV record could name a host that isn't allowed.
	options = append(options, "-o", "APT::Cmd::Pattern-Only=true", "-o", "Acquire::EnableSrvRecords=false")
	// The install may work with the lists at hand, and shows the cause if not.
	_ = p.runLogged(ctx, nil, "apt-get", append(options, "-q", "update")...)
	return p.runLogged(ctx, nil, "apt-get", slices.Concat(options, []string{"install", "-y", "--no-install-recommends", "--no-remove", "--"}, packages)...)
}
