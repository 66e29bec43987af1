//go:build !linux

package run

import (
	"context"

	"github.com/limabean/limabean/hostctl/ui"
)

// Run fails: only Linux has the namespaces.
func Run(context.Context, Config) (Result, error) {
	return Result{}, ui.Failure("run works only on Linux, whose namespaces it uses").Hint("a VM takes the same --allow flags:\nlimabean up work --mount .:w --allow DOMAIN --locked\nlimabean ssh work COMMAND")
}

// Helper reports that this process is none of Run's helpers, which exist only on Linux.
func Helper([]string) (exitCode int, isHelper bool) { return 0, false }
