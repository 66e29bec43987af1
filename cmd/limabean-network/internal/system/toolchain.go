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
	p.installExtras(ctx)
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

// extras are what a VM has if its distribution does, each with a command that
// finds it and a dependency as apt reads one. The names differ between
// distributions, and an older docker-compose is not the plugin.
var extras = []struct{ name, check, dependency string }{
	{"Docker's client", "command -v docker", "docker-cli"},
	{"docker compose", "docker compose version", "docker-compose-plugin | docker-compose-v2 | docker-compose (>= 2)"},
	{"docker buildx", "docker buildx version", "docker-buildx-plugin | docker-buildx"},
	{"certutil, which has Chromium trust a gateway", "command -v certutil", "libnss3-tools"},
}

func (p *provisioner) installExtras(ctx context.Context) {
	var lacking []string
	for _, extra := range extras {
		if p.Run(ctx, "sh", "-c", extra.check) != nil && p.apt(ctx, "satisfy", extra.dependency) != nil {
			lacking = append(lacking, extra.name)
		}
	}
	if lacking != nil {
		p.warn("these are missing, since the distribution has no package that could be installed: %s", strings.Join(lacking, "; "))
	}
	if err := p.asUser(ctx, p.user, embedded("node-headers.sh"), p.Path(p.user.Home)); err != nil {
		p.warn("a native npm module will need nodejs.org: %v", err)
	}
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
	return p.apt(ctx, "install", packages...)
}

// apt runs one of apt-get's commands that install, with lists that are up to date.
func (p *provisioner) apt(ctx context.Context, command string, args ...string) error {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return fmt.Errorf("%w; on this distribution, install them in a system script of the template", err)
	}
	// A new cloud image is often busy with its own upgrades.
	options := []string{"-q", "-o", "DPkg::Lock::Timeout=600", "-o", "Acquire::Retries=3"}
	// A name is never read as a regular expression. An SRV record could name a host that isn't allowed.
	options = append(options, "-o", "APT::Cmd::Pattern-Only=true", "-o", "Acquire::EnableSrvRecords=false")
	if !p.aptReady {
		// An interrupted installation may have left dpkg halfway. If either of these
		// fails, the installation may work all the same, and shows the cause if not.
		_ = p.runLogged(ctx, nil, "dpkg", "--configure", "--pending")
		_ = p.runLogged(ctx, nil, "apt-get", append(options, "-q", "update")...)
		p.aptReady = true
	}
	return p.runLogged(ctx, nil, "apt-get", slices.Concat(options, []string{command, "-y", "--no-install-recommends", "--no-remove", "--"}, args)...)
}
