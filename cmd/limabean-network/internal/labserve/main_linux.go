// Labserve is `limabean-network serve` for tests that need to move its clocks.
// It also fails if the service leaves a goroutine behind.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"go.uber.org/goleak"

	"github.com/limabean/limabean/cmd/internal/labclock"
	"github.com/limabean/limabean/cmd/limabean-network/internal/serve"
)

func main() {
	root := &cobra.Command{Use: "labserve", SilenceUsage: true}
	root.AddCommand(serve.Command("lab", labclock.New()))
	if root.Execute() != nil {
		os.Exit(1)
	}
	if err := goleak.Find(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(3)
	}
}
