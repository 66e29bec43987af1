//go:build linux

package system

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

const (
	resolvConf     = "/etc/resolv.conf"
	resolvedUnit   = "systemd-resolved.service"
	resolvedDropIn = "/etc/systemd/resolved.conf.d/zz-limabean.conf"
	// resolvedServers is where the service finds its upstream servers once
	// resolvConf no longer names them.
	resolvedServers = "/run/systemd/resolve/resolv.conf"
)

// configureDNS points programs and systemd-resolved straight at the service.
// Containers need nothing: the firewall redirects DNS sent to any other server.
// That also serves a guest without systemd-resolved, whose resolv.conf is left
// alone because it is the only record of the upstream servers.
func (g *guest) configureDNS(ctx context.Context) error {
	if !g.Exists(resolvedServers) {
		return nil
	}
	if err := g.writeResolvConf("127.0.0.2"); err != nil {
		return err
	}
	changed, err := g.Write(resolvedDropIn, machine.Marker+embedded("resolved.conf"), 0o644)
	if err != nil || !changed {
		return err
	}
	// As it stops it may wait for D-Bus, which at boot is waiting for us.
	return g.Systemctl(ctx, "try-restart", "--no-block", resolvedUnit)
}

// useGatewayDNS points programs straight at the gateway, and gives systemd-resolved
// its own settings back. Through that, each refused lookup would be made twice.
func (g *guest) useGatewayDNS(ctx context.Context) error {
	if g.Exists(resolvedServers) || g.isOurs(resolvConf) {
		if err := g.writeResolvConf(setup.HostAddr.String()); err != nil {
			return err
		}
	}
	if changed, err := g.Remove(resolvedDropIn); err != nil || !changed {
		return err
	}
	return g.Systemctl(ctx, "try-restart", "--no-block", resolvedUnit)
}

// writeResolvConf keeps the network's search domains. It leaves out the root,
// which stands for none and has glibc look every refused name up again.
func (g *guest) writeResolvConf(server string) error {
	servers, err := g.Read(resolvedServers)
	if err != nil {
		return err
	}
	text := machine.Marker + "nameserver " + server + "\noptions edns0\n"
	for line := range strings.Lines(servers) {
		if strings.HasPrefix(line, "search ") && line != "search .\n" {
			text += line
		}
	}
	_, err = g.Write(resolvConf, text, 0o644)
	return err
}

// nameSelf puts the guest's own name, which no allowlist has, in /etc/hosts.
// sudo looks it up on every call.
func (g *guest) nameSelf() error {
	name, err := os.Hostname()
	if err != nil {
		return err
	}
	hosts, err := g.Read("/etc/hosts")
	if err != nil || slices.Contains(strings.Fields(hosts), name) {
		return err
	}
	return g.SetBlock("/etc/hosts", "127.0.1.1\t"+name+"\n", 0o644)
}
