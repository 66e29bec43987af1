//go:build !linux

package resolver

// Only Linux gives a socket a new port, so elsewhere none is reused.
type reuse struct{}

func (reuse) disconnect() bool { return false }
func (reuse) reconnect() bool  { return false }
