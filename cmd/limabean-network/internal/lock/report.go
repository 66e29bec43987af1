//go:build linux

package lock

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
)

const (
	recordFile = setup.RootDir + "/audit.json"
	// requestFile is in the service's own folder. systemd watches it for root.
	requestFile = setup.RunDir + "/audit.request"

	// refreshAfter is the age at which a Reporter asks for a new audit.
	refreshAfter = 2 * time.Second
	// staleAfter is the age at which an audit proves nothing. A timer audits
	// every minute, so only a fault lets one get this old.
	staleAfter = 5 * time.Minute
)

// A Record is what root last did and found. Only root can write it.
type Record struct {
	Version int `json:"version"`
	// Digest names the policy that was last applied, and Locked is what it asked for.
	Digest string `json:"digest"`
	Locked bool   `json:"locked"`
	// Error is why the lock could not be engaged or released.
	Error    string      `json:"error,omitempty"`
	Checks   []api.Check `json:"checks,omitempty"`
	Complete bool        `json:"complete"`
	// Time and Uptime are when the audit began. Ages come from Uptime, because
	// the user can set the wall clock through Lima's guest agent.
	Time   time.Time     `json:"time"`
	Uptime time.Duration `json:"uptime"`
}

// LastRecord returns the latest Record of this boot, or fs.ErrNotExist.
func LastRecord(m *machine.Machine) (r Record, err error) {
	err = m.ReadJSON(recordFile, &r)
	return r, err
}

// Publish audits the lock if r.Locked, and stores r with the result for a Reporter.
func (l *Lock) Publish(r Record) error {
	r.Version, r.Time, r.Uptime = setup.FormatVersion, time.Now(), uptime()
	r.Checks, r.Complete = nil, true
	if r.Locked {
		r.Checks, r.Complete = l.Audit()
	}
	return l.m.WriteJSON(recordFile, r)
}

// Reporter returns the function that puts the lock's state, as root last found
// it, in the status of the service that runs in runDir. If the audit is not
// fresh, the function asks root for another without waiting. It needs no privilege.
func Reporter(runDir string) func(*api.Status) {
	return func(s *api.Status) {
		if filepath.Clean(runDir) == setup.RunDir {
			s.Lock, s.LockError, s.Audit, s.AuditTime = report(machine.Local(), s.Locked, uptime())
		} else {
			// Root audits only for the VM's own service, and no other may touch its folders.
			s.Lock, s.LockError = Record{}.state(s.Locked, 0)
		}
	}
}

func report(m *machine.Machine, asked bool, now time.Duration) (api.Lock, string, []api.Check, time.Time) {
	r, err := LastRecord(m)
	switch {
	case errors.Is(err, fs.ErrNotExist) && asked:
		return api.LockPending, "", nil, time.Time{}
	case errors.Is(err, fs.ErrNotExist):
		return api.LockOff, "", nil, time.Time{}
	case err != nil:
		return api.LockFailed, err.Error(), nil, time.Time{}
	}
	age := now - r.Uptime
	if age > refreshAfter || r.Locked != asked {
		// If this fails, the timer brings the next audit.
		if request, err := os.OpenFile(m.Path(requestFile), os.O_WRONLY|os.O_CREATE|unix.O_NONBLOCK, 0o600); err == nil {
			request.Close()
		}
	}
	state, problem := r.state(asked, age)
	return state, problem, r.Checks, r.Time
}

func (r Record) state(asked bool, age time.Duration) (api.Lock, string) {
	switch {
	case r.Locked != asked:
		return api.LockPending, ""
	case r.Error != "":
		return api.LockFailed, r.Error
	case !asked:
		return api.LockOff, ""
	}
	for _, c := range r.Checks {
		if !c.OK {
			return api.LockFailed, c.Name + ": " + c.Detail
		}
	}
	switch {
	case !r.Complete:
		return api.LockPending, "Lima's boot scripts are still running"
	case age > staleAfter:
		return api.LockPending, "the last audit is " + age.Round(time.Second).String() + " old"
	}
	return api.LockHeld, ""
}

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Fails only for an unknown clock.
	return time.Duration(now.Nano())
}
