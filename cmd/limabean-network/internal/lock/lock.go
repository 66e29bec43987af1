//go:build linux

// Package lock takes away the user's ways to root, gives them back, and audits
// them. Root does all three; the service only reads the result, with a Reporter.
package lock

import (
	"context"
	"errors"
	"io/fs"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
)

// StateFile exists from the start of Engage to the end of Release.
const StateFile = machine.StateDir + "/lock.json"

// state is what Release has to give back.
type state struct {
	Version int      `json:"version"`
	Groups  []string `json:"groups"`
}

// A Lock is the lock on one user of one machine. Callers must not run two of
// its methods at once, even in different processes.
type Lock struct {
	m    *machine.Machine
	user machine.User
}

// New returns the lock on user.
func New(m *machine.Machine, user machine.User) *Lock { return &Lock{m: m, user: user} }

// Engaged reports whether the lock was engaged and has not been released
// since. It says nothing of whether the lock holds: Audit does.
func (l *Lock) Engaged() bool { return l.m.Exists(StateFile) }

// Engage closes every way to root, for open shells too, and repairs whatever
// was reopened. One that can't be closed doesn't spare the others.
func (l *Lock) Engage(ctx context.Context) error {
	return errors.Join(
		l.denySudo(),
		l.leaveGroups(ctx),
		l.closeSockets(ctx),
		l.restrictMounts(ctx),
		l.confineAgent(ctx),
		l.confirmSudoDenied(ctx),
	)
}

// Release gives back sudo, Docker and the groups that Engage took.
func (l *Lock) Release(ctx context.Context) error {
	err := errors.Join(
		l.restoreSudo(),
		l.rejoinGroups(ctx),
		l.openDocker(ctx),
		l.freeAgent(ctx),
	)
	if err == nil {
		_, err = l.m.Remove(StateFile)
	}
	return err
}

// Audit looks at each way to root and changes nothing. The result is complete
// only once Lima's boot scripts have run, since some checks are about them.
func (l *Lock) Audit() (checks []api.Check, complete bool) {
	checks = []api.Check{
		check("sudo", "only limabean-network apply is allowed", l.auditSudo()),
		check("groups", "the user is in no privileged group", l.auditGroups()),
		check("sockets", "Docker and its like are closed to the user", l.auditSockets()),
		check("guest agent", "Lima's agent can't connect for the user", l.auditAgent()),
		check("mount options", "the host's folders are nosuid and nodev", l.auditMountOptions()),
	}
	if !l.m.Exists(LimaBootDone) {
		return checks, false
	}
	return append(checks,
		check("boot scripts", "Lima's scripts keep out of the user's folders", l.auditBootScripts()),
		check("mounts", "the user can't move a mount point", l.auditMounts()),
	), true
}

func check(name, good string, fault error) api.Check {
	if fault != nil {
		return api.Check{Name: name, Detail: fault.Error()}
	}
	return api.Check{Name: name, OK: true, Detail: good}
}

func (l *Lock) readState() (state, error) {
	s := state{Version: setup.FormatVersion}
	if err := l.m.ReadJSON(StateFile, &s); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	return s, nil
}

// setDropIn writes a unit's drop-in, or removes it if text is empty, and tells
// systemd of any change.
func (l *Lock) setDropIn(ctx context.Context, unit, text string) (err error) {
	var changed bool
	if text == "" {
		changed, err = l.m.Remove(dropIn(unit))
	} else {
		changed, err = l.m.Write(dropIn(unit), text, 0o644)
	}
	if err != nil || !changed {
		return err
	}
	return l.m.Systemctl(ctx, "daemon-reload")
}

// auditDropIn checks that a unit's drop-in is as setDropIn left it.
func (l *Lock) auditDropIn(unit, want string) error {
	text, err := l.m.Read(dropIn(unit))
	if err == nil && text != want {
		return errors.New(dropIn(unit) + " is missing or was edited")
	}
	return err
}

func dropIn(unit string) string { return machine.UnitDir + "/" + unit + ".d/zz-limabean.conf" }
