//go:build !linux

package local

import (
	"context"

	"github.com/limabean/limabean/hostctl/internal/report"
)

// Run fails: only Linux has the namespaces.
func Run(context.Context, Config) (Result, error) {
	return Result{}, report.Fail(nil, LinuxOnly, "run works only on Linux, whose namespaces it uses")
}

// Helper reports that this process is none of Run's helpers, which exist only on Linux.
func Helper([]string) (exitCode int, isHelper bool) { return 0, false }
