package hostctl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// waits bound how long a guest is waited for.
type waits struct {
	// service is for the status socket to answer after a boot.
	service time.Duration
	// policy is for the guest to confirm a policy and its lock.
	policy time.Duration
	// fault is how long a fault must last to count: the service may be
	// restarting, and a failed audit may be the one from before the change.
	fault time.Duration
	poll  time.Duration
}

var defaultWaits = waits{service: 3 * time.Minute, policy: 90 * time.Second, fault: 15 * time.Second, poll: 100 * time.Millisecond}

// errNotYet marks a difference that the guest is expected to remove by itself.
var errNotYet = errors.New("the guest has not confirmed")

// client returns a client of the running VM's status socket.
func (h *Host) client(vm *VM) (*api.Client, error) {
	if !vm.Running || statusSocket(vm.inst) == "" {
		return nil, vm.usable()
	}
	return api.NewClient(statusSocket(vm.inst)), nil
}

// enforce waits until a running VM has the policy file in force. For a VM that
// is stopped or unfinished it returns false: the next up applies the file.
func (h *Host) enforce(ctx context.Context, vm *VM) (applied bool, err error) {
	if vm.Status == statusStopped || vm.Status == statusUnfinished {
		return false, nil
	}
	if err := vm.usable(); err != nil {
		return false, err
	}
	if _, err := h.awaitPolicy(ctx, vm); err != nil {
		return false, fail(nil, "look closer with: limabean doctor "+vm.Name+"\nor make sure with:  limabean stop "+vm.Name,
			"the change is saved, but may not be in force in %s: %w", vm.Name, err)
	}
	return true, nil
}

// awaitPolicy returns the guest's status once it matches the policy file. It
// follows the file, so another process's later change is as good as this one's.
func (h *Host) awaitPolicy(ctx context.Context, vm *VM) (api.Status, error) {
	c, err := h.client(vm)
	if err != nil {
		return api.Status{}, err
	}
	deadline, lastHope := time.Now().Add(h.waits.policy), time.Now()
	// The service notices the file by itself too, so a failed request is no reason to give up.
	ask := c.Reload
	for {
		status, err := h.compareWithGuest(ctx, vm, ask)
		if err == nil {
			return status, nil
		}
		ask = c.Status
		now := time.Now()
		if errors.Is(err, errNotYet) {
			lastHope = now
		}
		if now.After(deadline) || now.Sub(lastHope) > h.waits.fault {
			return status, err
		}
		if err := sleep(ctx, h.waits.poll); err != nil {
			return status, err
		}
	}
}

func (h *Host) compareWithGuest(ctx context.Context, vm *VM, ask func(context.Context) (api.Status, error)) (api.Status, error) {
	status, err := ask(ctx)
	if err != nil {
		return status, err
	}
	f, err := h.Policy(vm)
	if err != nil {
		return status, err
	}
	return status, errors.Join(policyFault(f, status), lockFault(f, status))
}

// policyFault returns nil if the guest enforces f.
func policyFault(f *policy.File, s api.Status) error {
	switch {
	case s.Digest != f.Digest() && s.Error != "":
		return fmt.Errorf("the guest refused the policy: %s", s.Error)
	case s.Digest != f.Digest():
		return fmt.Errorf("%w the policy", errNotYet)
	case s.Table != "" && s.Table != "intact":
		return fmt.Errorf("the guest's firewall is not intact: %s", s.Table)
	}
	return nil
}

// lockFault returns nil if the guest's lock is as f asks.
func lockFault(f *policy.File, s api.Status) error {
	switch {
	case f.Locked() && s.Lock == api.LockHeld, !f.Locked() && s.Lock == api.LockOff:
		return nil
	case s.Lock == api.LockFailed:
		return fmt.Errorf("the lock has failed: %s", s.LockError)
	case f.Locked():
		return fmt.Errorf("%w the lock", errNotYet)
	}
	return fmt.Errorf("%w that the lock is off", errNotYet)
}
