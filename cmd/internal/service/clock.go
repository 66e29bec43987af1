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
