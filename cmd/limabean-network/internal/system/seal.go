//go:build linux

package system

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

// identity matches the files by which one machine is told from another, and the
// builder's account of its own boot. Each is made again when it is missing.
var identity = []string{
	"/var/lib/dbus/machine-id",
	"/var/lib/systemd/random-seed",
	"/var/lib/systemd/credential.secret",
	"/var/lib/docker/engine-id",
	"/etc/docker/key.json", // Docker's ID before release 23
	"/var/lib/containerd/io.containerd.grpc.v1.introspection/uuid",
	"/etc/ssh/ssh_host_*",
	"/var/log/journal/*",
	setup.StateDir,
}

// writers are the units that would write one of those files again as they stop.
var writers = []string{"docker.socket", "docker.service", "containerd.service", "systemd-random-seed.service", auditPath, auditTimer, serviceUnit}

// keepNameFile sorts after the files that cloud-init writes, and before systemd's default.
const keepNameFile = "/etc/systemd/network/98-limabean.link"

// seal makes the builder's disk one that any number of VMs can start from.
func (p *provisioner) seal(ctx context.Context) error {
	// The service starts before a VM's first packet. Behind a gateway, boot removes it.
	if err := p.addServiceUser(ctx); err != nil {
		return err
	}
	if _, err := p.installUnits(ctx); err != nil {
		return err
	}
	if err := errors.Join(p.deferDocker(ctx), p.Systemctl(ctx, append([]string{"stop"}, p.present(writers...)...)...)); err != nil {
		return err
	}
	var err error
	for _, path := range p.Glob(identity...) {
		err = errors.Join(err, os.RemoveAll(p.Path(path)))
	}
	// With an empty saved policy, the service is offline until it has read the host's.
	_, policyErr := p.Write(setup.StateDir+"/policy.json", "", 0o644)
	// An empty file has systemd make an ID, where a missing one would reset which units are enabled.
	_, idErr := p.Write("/etc/machine-id", "", 0o444)
	_, linkErr := p.Write(keepNameFile, machine.Marker+embedded("keep-name.link"), 0o644)
	err = errors.Join(err, policyErr, idErr, linkErr, p.forgetMounts(), p.WriteJSON(stateFile, state{Version: setup.FormatVersion, User: p.user.Name}))
	if p.Root == "" {
		syscall.Sync()
	}
	return err
}

// deferDocker leaves Docker to be started by its socket, so that a boot doesn't
// wait for it. A template's system scripts may have set it up otherwise.
func (p *provisioner) deferDocker(ctx context.Context) error {
	const unit = "docker-containers.service"
	if !p.HasUnit("docker.socket") || len(p.scripts("system")) > 0 {
		return nil
	}
	if _, err := p.Write(machine.UnitDir+"/"+unit, machine.Marker+embedded(unit), 0o644); err != nil {
		return err
	}
	return errors.Join(
		p.Systemctl(ctx, append([]string{"disable", "--no-reload"}, p.present("docker.service", "containerd.service")...)...),
		p.Systemctl(ctx, "enable", "--no-reload", "docker.socket", unit))
}

// forgetMounts takes the builder's mount out of fstab, where it would fail at a VM's first boot.
func (p *provisioner) forgetMounts() error {
	old, err := p.Read("/etc/fstab")
	var text strings.Builder
	for line := range strings.Lines(old) {
		if !strings.Contains(line, setup.SharedDir) {
			text.WriteString(line)
		}
	}
	if err == nil && text.String() != old {
		_, err = p.Write("/etc/fstab", text.String(), 0o644)
	}
	return err
}
