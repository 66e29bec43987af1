// Package vm makes, starts, stops and finds limabean's Lima VMs, and waits until
// they enforce their policies. Nothing that comes from a guest is trusted.
package vm

import (
	"context"
	"net/netip"
	"time"

	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
)

// Manager performs operations on this computer's VMs. It is safe for concurrent
// use, also beside other processes. A copy may be given another Reporter.
type Manager struct {
	ui.Reporter
	// Version is limabean's own.
	Version string
	Store   *store.Store
	Waits   Waits
	// Resolver finds the private addresses that a builder may reach. Without one, no name has any.
	Resolver Resolver
}

// A Resolver looks names up, as [net.Resolver] does.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Waits bound how long a guest is waited for.
type Waits struct {
	// Service is for the status socket to answer after a boot.
	Service time.Duration
	// Policy is for the guest to confirm a policy and its lock.
	Policy time.Duration
	// Fault is how long a fault must last to count: the service may be
	// restarting, and a failed audit may be the one from before the change.
	Fault time.Duration
	// Keeper is for a gateway to say how it is.
	Keeper time.Duration
	Poll   time.Duration
}

var defaultWaits = Waits{Service: 3 * time.Minute, Policy: 90 * time.Second, Fault: 15 * time.Second, Keeper: 5 * time.Second, Poll: 100 * time.Millisecond}

// NewManager creates nothing, and doesn't yet need Lima.
func NewManager(version string, r ui.Reporter) (*Manager, error) {
	s, err := store.Open()
	if err != nil {
		return nil, err
	}
	return &Manager{Reporter: r, Version: version, Store: s, Waits: defaultWaits}, nil
}

// Pause waits for a number of polling intervals, or until ctx ends.
func (m *Manager) Pause(ctx context.Context, polls int) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Duration(polls) * m.Waits.Poll):
		return nil
	}
}
