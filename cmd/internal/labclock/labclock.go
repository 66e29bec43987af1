// Package labclock is the clock of the programs that are built only for tests.
package labclock

import (
	"fmt"
	"os"
	"time"

	"github.com/limabean/limabean/cmd/internal/service"
)

// New returns a clock that a test can step. The file named by $LABSERVE_CLOCK
// holds two durations, which are added to the uptime and to the time of day: "13h 0s".
func New() service.Clock { return steppedClock{service.SystemClock(), os.Getenv("LABSERVE_CLOCK")} }

type steppedClock struct {
	service.Clock
	path string
}

func (c steppedClock) Uptime() time.Duration { return c.Clock.Uptime() + c.offset(0) }
func (c steppedClock) Now() time.Time        { return c.Clock.Now().Round(0).Add(c.offset(1)) }

// offset is zero without the file, which is to be replaced atomically.
func (c steppedClock) offset(field int) time.Duration {
	if c.path == "" {
		return 0
	}
	data, _ := os.ReadFile(c.path)
	var fields [2]string
	_, _ = fmt.Sscan(string(data), &fields[0], &fields[1])
	offset, _ := time.ParseDuration(fields[field])
	return offset
}
