//go:build linux

package system

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

const (
	serviceUser  = "limabean-network"
	serviceUnit  = "limabean-network.service"
	fallbackUnit = "limabean-fallback.service"
	applyUnit    = "limabean-apply.service"
	auditUnit    = "limabean-audit.service"
	auditPath    = "limabean-audit.path"
	auditTimer   = "limabean-audit.timer"
)

var units = []string{serviceUnit, fallbackUnit, applyUnit, auditUnit, auditPath, auditTimer}

// installService leaves this release of the service running and enabled. A
// restart leaves the firewall in place.
func (g *guest) installService(ctx context.Context) error {
	if err := g.addServiceUser(ctx); err != nil {
		return err
	}
	newBinary, err := g.installBinary()
	if err != nil {
		return err
	}
	newUnits, err := g.installUnits(ctx)
	if err != nil {
		return err
	}
	verb := "start"
	if newBinary || newUnits {
		verb = "restart"
	}
	if err := g.Systemctl(ctx, verb, serviceUnit); err != nil {
		_, policyErr := g.hostPolicy()
		return errors.Join(fmt.Errorf("the service did not start: %w", err), policyErr)
	}
	return g.Systemctl(ctx, "start", "--no-block", auditPath, auditTimer)
}

func (g *guest) addServiceUser(ctx context.Context) error {
	if _, err := g.User(serviceUser); !errors.Is(err, machine.ErrNoUser) {
		return err
	}
	return g.Run(ctx, "useradd", "--system", "--user-group", "--no-create-home",
		"--home-dir", "/nonexistent", "--shell", "/usr/sbin/nologin", serviceUser)
}

// installBinary copies the running binary, which at boot is the host's, to the
// guest's disk, where it can start before anything is mounted.
func (g *guest) installBinary() (changed bool, err error) {
	data, err := os.ReadFile(g.self)
	if err != nil {
		return false, err
	}
	changed, err = g.Write(setup.Binary, string(data), 0o755)
	if err != nil && g.isOurs(setup.Binary) {
		// A full disk must not keep the person from logging in to free it.
		g.log.Printf("keeping the installed binary: %v", err)
		return false, nil
	}
	return changed, err
}

func (g *guest) installUnits(ctx context.Context) (changed bool, err error) {
	for _, unit := range units {
		wrote, err := g.Write(machine.UnitDir+"/"+unit, machine.Marker+embedded(unit), 0o644)
		if err != nil {
			return false, err
		}
		changed = changed || wrote
	}
	enabled := []string{serviceUnit, fallbackUnit, auditPath, auditTimer}
	if changed || slices.ContainsFunc(enabled, func(unit string) bool { return g.Glob(machine.UnitDir+"/*.wants/"+unit) == nil }) {
		if err := g.Systemctl(ctx, append([]string{"enable", "--no-reload"}, enabled...)...); err != nil {
			return false, err
		}
	}
	if changed {
		err = g.Systemctl(ctx, "daemon-reload")
	}
	return changed, err
}
