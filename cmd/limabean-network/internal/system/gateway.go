//go:build linux

package system

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/google/nftables"

	"github.com/limabean/limabean/cmd/limabean-network/internal/lock"
	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

var errGateway = errors.New("this VM's policy is enforced by its gateway, on the host: there is nothing to apply")

func (g *guest) behindGateway() bool {
	s, _ := g.readState() // Whatever needs the state next reports the error.
	return s.Gateway
}

// leaveToGateway sets up a VM whose policy the host enforces. If it had the
// service, the table and the lock, they go.
func (g *guest) leaveToGateway(ctx context.Context) error {
	if err := g.retireOldService(ctx); err != nil {
		return err
	}
	if _, err := g.installBinary(); err != nil {
		return err
	}
	installed := slices.DeleteFunc(slices.Clone(units), func(unit string) bool { return !g.Exists(machine.UnitDir + "/" + unit) })
	// The fallback unit may be what is running this.
	if running := slices.DeleteFunc(slices.Clone(installed), func(unit string) bool { return unit == fallbackUnit }); len(running) > 0 {
		if err := g.Systemctl(ctx, append([]string{"stop"}, running...)...); err != nil {
			return err
		}
	}
	// Releasing also gives the user Docker in the sessions that are already open.
	err := errors.Join(g.deleteTable(), g.useGatewayDNS(ctx), g.retireOldLock(), os.RemoveAll(g.Path(setup.RunDir)),
		g.withLock(func(l *lock.Lock) error { return l.Release(ctx) }))
	if err != nil || len(installed) == 0 {
		return err
	}
	for _, unit := range installed {
		for _, path := range g.Glob(machine.UnitDir+"/*.wants/"+unit, machine.UnitDir+"/"+unit) {
			err = errors.Join(err, os.Remove(g.Path(path)))
		}
	}
	return errors.Join(err, g.Systemctl(ctx, "daemon-reload"))
}

// startForwarder lets forwarded ports reach servers on the guest's loopback. The unit lasts for this boot.
func (g *guest) startForwarder(ctx context.Context) error {
	return g.Run(ctx, "systemd-run", "--unit=limabean-forward", "--no-block", "--property=Restart=always", "--property=RestartSec=500ms",
		"--property=StartLimitIntervalSec=0", "--property=User=nobody", "--property=NoNewPrivileges=yes", setup.Binary, "forward")
}

// deleteTable deletes the service's nftables table, if there is one.
func deleteTable() error {
	var conn nftables.Conn
	tables, _ := conn.ListTablesOfFamily(nftables.TableFamilyINet) // A kernel without nftables has none.
	for _, table := range tables {
		if table.Name == "limabean" {
			conn.DelTable(table)
		}
	}
	return conn.Flush()
}
