//go:build linux

package system

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/limabean/limabean/policy/setup"
)

const (
	packagesFile = setup.SharedDir + "/" + setup.PackagesName
	packagesLog  = "/var/log/limabean-packages.log"
)

// schedulePackages has systemd install the packages that the host is waiting
// for, if there are any that nothing has started on.
func (g *guest) schedulePackages(ctx context.Context) (scheduled bool, err error) {
	var request setup.Packages
	if err := g.ReadJSON(packagesFile, &request); errors.Is(err, fs.ErrNotExist) || err == nil && g.Exists(request.ReportFile()) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err := g.WriteJSON(request.ReportFile(), setup.Boot{Version: setup.FormatVersion, State: setup.BootRunning}); err != nil {
		return false, err
	}
	return true, g.Run(ctx, "systemd-run", "--no-block", "--collect", "--property=KillMode=process", setup.Binary, "packages")
}

// addPackages installs the packages that the host is waiting for, and reports
// the outcome. A package can bring a way to root, so the lock is then repaired
// and audited, even after a failure.
func (g *guest) addPackages(ctx context.Context) error {
	var request setup.Packages
	err := g.ReadJSON(packagesFile, &request)
	if err != nil {
		return err
	}
	p := &provisioner{guest: g}
	if p.output, err = os.OpenFile(g.Path(packagesLog), os.O_RDWR|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600); err == nil {
		defer p.output.Close()
		err = p.installPackages(ctx, request.Names)
	}
	if !g.behindGateway() {
		err = errors.Join(err, g.apply(ctx))
	}
	outcome := setup.Boot{Version: setup.FormatVersion, State: setup.BootDone}
	if err != nil {
		outcome.State, outcome.Error, outcome.Output = setup.BootFailed, err.Error(), p.tail()
	}
	return errors.Join(err, g.WriteJSON(request.ReportFile(), outcome))
}
