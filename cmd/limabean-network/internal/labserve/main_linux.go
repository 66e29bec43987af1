// Labserve is `limabean-network serve` for tests that need to move its clocks.
// It also fails if the service leaves a goroutine behind.
//
// The file named by $LABSERVE_CLOCK holds two durations, which are added to
// the uptime and to the time of day: "13h 0s".
package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/goleak"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/cmd/limabean-network/internal/serve"
)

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

func main() {
	root := &cobra.Command{Use: "labserve", SilenceUsage: true}
	root.AddCommand(serve.Command("lab", steppedClock{service.SystemClock(), os.Getenv("LABSERVE_CLOCK")}))
	if root.Execute() != nil {
		os.Exit(1)
	}
	if err := goleak.Find(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(3)
	}
}
