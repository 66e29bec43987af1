//go:build linux

package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

// boot runs while systemd holds back sshd, cron, Docker and the user's own
// services. Returning lets them start, so it keeps trying until the policy and
// the lock are in force. An empty userName
// means the user of the last boot.
func (g *guest) boot(ctx context.Context, userName string) error {
	for {
		err := g.tryBoot(ctx, userName)
		if err == nil {
			return nil
		}
		g.tellHost("holding back the boot: " + err.Error())
		select {
		case <-ctx.Done():
			return err
		case <-time.After(g.retry):
		}
	}
}

func (g *guest) tryBoot(ctx context.Context, userName string) error {
	s, err := g.readState()
	if err != nil {
		return err
	}
	user, err := g.User(cmp.Or(userName, s.User))
	if err != nil {
		return err
	}
	want, setupErr := g.readSetup()
	if setupErr == nil {
		s.Gateway = want.Gateway
	} else if !s.Ready {
		return setupErr
	}
	s.User = user.Name
	if err := errors.Join(g.makeDirs(), g.WriteJSON(stateFile, s)); err != nil {
		return err
	}
	if err := errors.Join(g.repairMounts(ctx), g.writeLimaVariables(ctx)); err != nil {
		g.log.Print(err)
	}
	if err := g.enforce(ctx, s.Gateway); err != nil {
		return err
	}
	if want.Provision {
		return g.scheduleProvision(ctx, user, want)
	}
	if !s.Ready {
		if err := g.ownMountParents(user); err != nil {
			g.log.Print(err)
		}
	}
	// This is the VM's first boot, or the first with other git settings.
	if !s.Ready || setupErr == nil && s.GitRevision != want.GitRevision {
		s.Ready, s.GitRevision = true, want.GitRevision
		if err := g.WriteJSON(stateFile, s); err != nil {
			return err
		}
		if err := g.configureUser(ctx, user, want); err != nil {
			g.log.Print(err)
		}
	}
	if setupErr != nil {
		g.log.Printf("keeping the environment as it is: %v", setupErr)
	} else if err := g.configureEnvironment(ctx, user, want.Environment); err != nil {
		g.log.Print(err)
	}
	if err := g.explainSandbox(ctx, user); err != nil {
		g.log.Print(err)
	}
	return g.report(setup.Boot{State: setup.BootDone})
}

// scheduleProvision has provision run once Lima's own boot scripts have. It is
// not one of them, because Lima gives those only ten minutes.
func (g *guest) scheduleProvision(ctx context.Context, user machine.User, want setup.Setup) error {
	if err := g.configureEnvironment(ctx, user, want.Environment); err != nil {
		g.log.Print(err) // An image may lack what the toolchain is about to bring.
	}
	if err := g.report(setup.Boot{State: setup.BootRunning, Step: "Lima's boot scripts"}); err != nil {
		return err
	}
	return g.Run(ctx, "systemd-run", "--unit=limabean-provision", "--no-block",
		"--property=After=cloud-final.service",
		"--property=KillMode=process", // A script may leave a daemon behind.
		"--property=TasksMax=infinity",
		setup.Binary, "provision")
}

// enforce installs and starts the service, and returns nil once the host's
// policy, or the last good one if the host's is refused, is in force with its lock.
// Behind a gateway it leaves all that to the host.
func (g *guest) enforce(ctx context.Context, gateway bool) error {
	if err := g.nameSelf(); err != nil {
		g.log.Print(err)
	}
	if gateway {
		if err := g.leaveToGateway(ctx); err != nil {
			return err
		}
		if err := g.startForwarder(ctx); err != nil {
			g.log.Print(err)
		}
		return nil
	}
	if err := g.retireOldService(ctx); err != nil {
		return err
	}
	if err := g.installService(ctx); err != nil {
		return err
	}
	if err := g.apply(ctx); errors.Is(err, errLock) {
		return err
	} else if err != nil {
		g.log.Print(err) // The firewall redirects DNS whatever the settings say.
	}
	if err := g.retireOldLock(); err != nil {
		return err
	}
	return g.confirmPolicy(ctx)
}

func (g *guest) confirmPolicy(ctx context.Context) error {
	reloadErr := g.reload(ctx)
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	status, err := g.service.Status(ctx)
	if err != nil {
		return fmt.Errorf("the service does not answer: %w", err)
	}
	if file, err := g.hostPolicy(); err == nil && file.Digest() != status.Digest {
		return errors.Join(errors.New("the service has not loaded the host's policy"), reloadErr)
	}
	return nil
}
