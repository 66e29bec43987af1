package service

import (
	"time"

	"golang.org/x/sys/unix"
)

// A Clock tells the time of day, which the guest's user may be able to set,
// and the time since boot, which nobody can.
type Clock interface {
	Now() time.Time
	Uptime() time.Duration
}

type systemClock struct {
	start  time.Time
	uptime time.Duration // at start
}

// SystemClock returns the machine's clock. Its uptime stands still during
// sleep, so that waking up ends no address's lifetime.
func SystemClock() Clock {
	var now unix.Timespec
	_ = unix.ClockGettime(uptimeClock, &now) // It fails only for an unknown clock.
	return systemClock{time.Now(), time.Duration(now.Nano())}
}

func (systemClock) Now() time.Time          { return time.Now() }
func (c systemClock) Uptime() time.Duration { return c.uptime + time.Since(c.start) }

// A ratchet is the time that `until` rules are held to. It follows the wall
// clock forwards, and keeps running by uptime when the wall clock is set back.
type ratchet struct {
	Time   time.Time     `json:"time"`
	Uptime time.Duration `json:"uptime"` // the uptime at Time
	// Passed is the latest `until` that has ended. Not even a restart goes back before it.
	Passed time.Time `json:"passed"`
}

func (r *ratchet) advance(c Clock) time.Time {
	uptime := c.Uptime()
	// After a reboot this is too little, which is safe.
	r.Time = latest(c.Now(), r.Time.Add(max(0, uptime-r.Uptime)), r.Passed)
	r.Uptime = uptime
	return r.Time
}

// restart forgets a wall clock that once ran ahead, and takes a timestamp that is known to be in the past.
func (r *ratchet) restart(c Clock, known time.Time) {
	r.Time, r.Uptime = known, c.Uptime()
}

func latest(times ...time.Time) (last time.Time) {
	for _, t := range times {
		if t = t.Round(0); t.After(last) {
			last = t
		}
	}
	return last
}
