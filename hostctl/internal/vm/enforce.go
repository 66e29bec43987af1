package vm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// errNotYet marks a difference that the guest is expected to remove by itself.
var errNotYet = errors.New("the guest has not confirmed")

// Enforce waits until a running VM has the policy file in force. For a VM that
// is stopped or unfinished it returns false: the next up applies the file.
func (m *Manager) Enforce(ctx context.Context, vm *VM) (applied bool, err error) {
	if vm.Status == Stopped || vm.Status == Unfinished {
		return false, nil
	}
	if err := Usable(vm); err != nil {
		return false, err
	}
	if _, err := m.awaitPolicy(ctx, vm); err != nil {
		return false, report.Fail(nil, ExamineOrStop.About(vm.Name),
			"the change is saved, but may not be in force in %s: %w", vm.Name, err)
	}
	return true, nil
}

// awaitPolicy returns the guest's status once it matches the policy file. It
// follows the file, so another process's later change is as good as this one's.
func (m *Manager) awaitPolicy(ctx context.Context, vm *VM) (api.Status, error) {
	c, err := m.Client(vm)
	if err != nil {
		return api.Status{}, err
	}
	deadline, lastPending := time.Now().Add(m.Waits.Policy), time.Now()
	// The service notices the file by itself too, so a failed request is no reason to give up.
	ask := c.Reload
	for {
		status, err := m.Compare(ctx, vm, ask)
		if err == nil {
			return status, nil
		}
		ask = c.Status
		now := time.Now()
		if errors.Is(err, errNotYet) {
			lastPending = now
		}
		if now.After(deadline) || now.Sub(lastPending) > m.Waits.Fault {
			return status, err
		}
		if err := m.Pause(ctx, 1); err != nil {
			return status, err
		}
	}
}

// Compare asks for the guest's status once, and returns an error unless it matches the policy file.
func (m *Manager) Compare(ctx context.Context, vm *VM, ask func(context.Context) (api.Status, error)) (api.Status, error) {
	status, err := ask(ctx)
	if err != nil {
		return status, err
	}
	f, err := m.Policy(vm.Name)
	if err != nil {
		return status, err
	}
	return status, errors.Join(policyFault(f, status), LockFault(f, status))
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

// LockFault returns nil if the guest's lock is as f asks.
func LockFault(f *policy.File, s api.Status) error {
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
