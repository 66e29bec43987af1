//go:build linux

package system

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/cmd/limabean-network/internal/lock"
	"github.com/limabean/limabean/policy"
)

// serviceTimeout bounds a call to the service, whose socket the user can crowd.
const serviceTimeout = 30 * time.Second

// errLock marks a failure to engage or release the lock.
var errLock = errors.New("the lock is not as the policy asks")

func (g *guest) hostPolicy() (*policy.File, error) { return policy.Read(g.Path(policyFile)) }

// apply brings the lock and the DNS settings in line with the host's policy,
// and publishes an audit. If that policy can't be read, the lock is repaired
// but neither engaged nor released. Only an errLock means that the lock is wrong.
func (g *guest) apply(ctx context.Context) error {
	err := g.withLock(func(l *lock.Lock) error { return g.setLock(ctx, l) })
	if err != nil {
		err = fmt.Errorf("%w: %w", errLock, err)
	}
	return errors.Join(err, g.exclusively(func() error { return g.configureDNS(ctx) }))
}

// audit publishes a new audit. It repairs nothing, so that damage shows, unless
// the policy has changed or the last attempt to apply it failed.
func (g *guest) audit(ctx context.Context) error {
	var due bool
	err := g.withLock(func(l *lock.Lock) error {
		last, err := lock.LastRecord(g.Machine)
		file, policyErr := g.hostPolicy()
		due = err != nil || last.Error != "" || policyErr == nil && file.Digest() != last.Digest
		if due {
			return nil
		}
		return l.Publish(last)
	})
	if due {
		return g.apply(ctx)
	}
	return err
}

func (g *guest) withLock(f func(*lock.Lock) error) error {
	user, err := g.user()
	if err != nil {
		return err
	}
	return g.exclusively(func() error { return f(lock.New(g.Machine, user)) })
}

func (g *guest) setLock(ctx context.Context, l *lock.Lock) error {
	record := lock.Record{Locked: l.Engaged()}
	// The user can start this at any moment, and half of a file lacks its "locked" line.
	current := policy.New()
	current.SetLocked(record.Locked)
	if file, err := service.ReadPolicy(g.Path(policyFile), current); err == nil {
		record.Digest, record.Locked = file.Digest(), file.Locked()
	} else {
		g.log.Printf("keeping the lock as it is: %v", err)
	}
	change := l.Release
	if record.Locked {
		change = l.Engage
		if user, err := g.user(); err == nil {
			if err := g.explainSudo(user); err != nil {
				g.log.Print(err)
			}
		}
	}
	err := change(ctx)
	if err != nil {
		record.Error = err.Error()
	}
	return errors.Join(err, l.Publish(record))
}

// reload returns once the service has tried the host's file.
func (g *guest) reload(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	_, err := g.service.Reload(ctx)
	return err
}

// applyThroughSystemd is apply for a caller of sudo. The user can suspend or
// freeze that process, so it must hold nothing that root's other work needs.
func (g *guest) applyThroughSystemd(ctx context.Context) error {
	err := g.Systemctl(ctx, "start", applyUnit)
	if err == nil {
		return nil
	}
	if last, _ := lock.LastRecord(g.Machine); last.Error != "" {
		return fmt.Errorf("%w: %s", errLock, last.Error)
	}
	if reloadErr := g.reload(ctx); reloadErr != nil {
		return reloadErr
	}
	return err
}
