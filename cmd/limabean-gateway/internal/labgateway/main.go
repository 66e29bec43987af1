// Labgateway is limabean-gateway for tests that need to move its clocks. It also
// fails if the keeper or the worker leaves a goroutine behind.
package main

import (
	"fmt"
	"os"

	"go.uber.org/goleak"

	"github.com/limabean/limabean/cmd/internal/labclock"
	"github.com/limabean/limabean/cmd/limabean-gateway/internal/command"
)

func main() {
	if code := command.Execute("lab", labclock.New()); code != 0 {
		os.Exit(code)
	}
	if err := goleak.Find(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(3)
	}
}
