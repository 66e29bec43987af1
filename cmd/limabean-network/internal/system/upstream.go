//go:build linux

package system

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/limabean/limabean/policy/setup"
)

// Where Node and GitHub publish their releases, and the keys that sign them. The
// fingerprints are those in docs/install_linux.md of github.com/cli/cli.
const (
	nodeReleases = "https://nodejs.org/dist"
	nodeKeyring  = "https://github.com/nodejs/release-keys/raw/HEAD/gpg/pubring.kbx"
	ghRepository = "https://cli.github.com/packages"
	ghSigners    = "2C6106201985B60E6C7AC87323F3D4EA75716059,7F38BBB59D064DBCB3D84D725612B36462313325"
)

// installUpstream installs the missing programs whose distribution packages are
// too old for agents to work with. Those packages serve if a maker's release
// can't be fetched or verified, as behind a proxy that allows only a mirror.
func (p *provisioner) installUpstream(ctx context.Context) error {
	var fallback []string
	for _, tool := range []struct {
		program, packages string
		install           func(context.Context) error
	}{{"gh", "gh", p.installGh}, {"node", "nodejs npm", p.installNode}} {
		if installed(tool.program) {
			continue
		}
		if err := tool.install(ctx); err != nil {
			p.warn("%s is the distribution's older one: its maker's could not be fetched and verified (%v)", tool.program, err)
			fallback = append(fallback, strings.Fields(tool.packages)...)
		}
	}
	if installed("node") && !installed("npm") {
		fallback = append(fallback, "npm")
	}
	if err := p.installPackages(ctx, fallback); err != nil {
		return fmt.Errorf("installing %s: %w", strings.Join(fallback, ", "), err)
	}
	return nil
}

func (p *provisioner) installGh(ctx context.Context) error {
	file := p.Path(setup.PrivateDir + "/gh.deb")
	defer os.Remove(file)
	if err := p.runEmbedded(ctx, "fetch-gh.sh", ghRepository, ghSigners, file); err != nil {
		return err
	}
	return p.runLogged(ctx, nil, "apt-get", "-q", "-o", "DPkg::Lock::Timeout=600", "install", "-y", file)
}

func (p *provisioner) installNode(ctx context.Context) error {
	if !installed("gpgv") {
		if err := p.installPackages(ctx, []string{"gpgv"}); err != nil {
			return err
		}
	}
	return p.runEmbedded(ctx, "install-node.sh", nodeReleases, nodeKeyring, p.Path("/usr/local"))
}

func (p *provisioner) runEmbedded(ctx context.Context, script string, args ...string) error {
	return p.runLogged(ctx, nil, "/bin/sh", append([]string{"-c", embedded(script), script}, args...)...)
}

func installed(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
