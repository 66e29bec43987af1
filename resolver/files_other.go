//go:build !unix

package resolver

import "math"

func openFileLimit() int { return math.MaxInt32 }
