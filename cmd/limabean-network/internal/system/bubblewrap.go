//go:build linux

package system

import (
	"context"
	"errors"
)

const (
	usernsRestricted = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
	bwrapProfile     = "/etc/apparmor.d/bwrap-userns-restrict"
	// Ubuntu 24.04 ships the profile only as an extra. Later releases load it.
	bwrapExtraProfile = "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict"
)

// allowBubblewrap lets the agents' own sandboxes work where AppArmor restricts
// user namespaces. The restriction stays for every other program.
func (p *provisioner) allowBubblewrap(ctx context.Context) error {
	if value, err := p.Read(usernsRestricted); value != "1\n" {
		return err
	}
	if err := p.installPackages(ctx, []string{"apparmor-profiles", "bubblewrap"}); err != nil || p.Exists(bwrapProfile) {
		return err
	}
	profile, err := p.Read(bwrapExtraProfile)
	if profile == "" {
		return errors.Join(errors.New(bwrapExtraProfile+" is missing"), err)
	}
	if _, err := p.Write(bwrapProfile, profile, 0o644); err != nil {
		return err
	}
	return p.Run(ctx, "apparmor_parser", "--replace", bwrapProfile)
}
