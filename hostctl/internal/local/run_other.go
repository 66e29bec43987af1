//go:build !linux

package local

import (
	"context"
	"errors"

	"github.com/limabean/limabean/hostctl"
)

// Run fails: only Linux has the namespaces.
func Run(context.Context, Config) (Result, error) {
	return Result{}, &hostctl.Error{
		Err: errors.New("run works only on Linux, whose namespaces it uses"),
		Hint: "a VM takes the same --allow flags:\n" +
			"limabean up work --mount .:w --allow DOMAIN --locked\n" +
			"limabean ssh work COMMAND",
	}
}

// Helper reports that this process is none of Run's helpers, which exist only on Linux.
func Helper([]string) (exitCode int, isHelper bool) { return 0, false }
