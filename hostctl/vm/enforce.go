package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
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
	if err := vm.Usable(); err != nil {
		return false, err
	}
	if err := m.awaitPolicy(ctx, vm); err != nil {
		return false, ui.Failure("the change is saved, but may not be in force in %s: %s", vm.Name, err.Error()).
			Hint("%s\nlook closer with: limabean doctor %s\nor make sure with:  limabean stop %[2]s", ui.HintOf(err), vm.Name)
	}
	return true, nil
}

// awaitPolicy waits until the guest's status matches the policy file, and notes
// whatever else the guest reports. It follows the file, so another process's
// later change is as good as this one's.
func (m *Manager) awaitPolicy(ctx context.Context, vm *VM) error {
	c, err := m.Client(vm)
	if err != nil {
		return err
	}
	deadline, lastPending := time.Now().Add(m.Waits.Policy), time.Now()
	// The service notices the file by itself too, so a failed request is no reason to give up.
	ask := c.Reload
	for {
		status, err := m.compare(ctx, vm, ask)
		if err == nil {
			if status.Error != "" {
				m.Note("%s enforces its policy, but reports: %s", vm.Name, status.Error)
			}
			if faultOf(status, api.PartSave) != "" {
				m.Note("%s could not save the policy, so its next boot is closed until it has read the host's file", vm.Name)
			}
			return nil
		}
		ask = c.Status
		now := time.Now()
		if errors.Is(err, errNotYet) {
			lastPending = now
		}
		if now.After(deadline) || now.Sub(lastPending) > m.Waits.Fault {
			return err
		}
		if err := m.Pause(ctx, 1); err != nil {
			return err
		}
	}
}

// compare asks for the guest's status once, and returns an error unless it matches the policy file.
func (m *Manager) compare(ctx context.Context, vm *VM, ask func(context.Context) (api.Status, error)) (api.Status, error) {
	status, err := ask(ctx)
	if err != nil {
		return status, err
	}
	f, err := m.Policy(vm.Name)
	if err != nil {
		return status, err
	}
	return status, m.Fault(vm, Enforced(f, status), status)
}

// Enforced returns f, or f made offline if the service has kept the VM closed, as [policy.File.After] does.
func Enforced(f *policy.File, s api.Status) *policy.File {
	if !s.Offline || !spec.LeftOpen(f) {
		return f
	}
	closed := *f
	if closed.SetOffline(); closed.Digest() != s.Digest {
		return f
	}
	return &closed
}

// Fault returns an error unless the status says that f and its lock are in force.
func (m *Manager) Fault(vm *VM, f *policy.File, status api.Status) error {
	err := errors.Join(PolicyFault(f, status), TableFault(status), LockFault(vm.Under(f).Locked(), status))
	// The host has read the file, so a guest that refuses it doesn't know its syntax.
	refused := status.Digest != f.Digest() && faultOf(status, api.PartFile) != ""
	if status.Version != m.Version && (refused || status.Digest == f.Digest() && status.EndedDigest == "") {
		return olderGuest(vm.Name, err)
	}
	if err != nil && !strings.Contains(err.Error(), status.Error) {
		err = fmt.Errorf("%w\nthe guest reports: %s", err, status.Error)
	}
	return err
}

// PolicyFault returns nil if the guest's live rules are those of f.
func PolicyFault(f *policy.File, s api.Status) error {
	if s.Digest != f.Digest() {
		if refusal := faultOf(s, api.PartFile); refusal != "" {
			return fmt.Errorf("the guest refused the policy: %s", refusal)
		}
		return fmt.Errorf("%w the policy", errNotYet)
	}
	const disagrees = "the guest has the policy, but disagrees on which temporary rules have ended"
	switch same, early, late := s.CompareRules(f, time.Now()); {
	case same:
		return nil
	case len(early) > 0:
		return ui.Failure(disagrees+": it has ended %q", early[0]).
			Hint("compare the VM's clock with this computer's; a rule that has ended early must be given again")
	case len(late) > 0:
		return ui.Failure(disagrees+": it still has %q", late[0]).
			Hint("compare the VM's clock with this computer's; a rule that has ended early must be given again")
	}
	return ui.Failure(disagrees).
		Hint("compare the VM's clock with this computer's; a rule that has ended early must be given again")
}

// faultOf returns the error of one part of the guest's service, or "".
func faultOf(s api.Status, part string) string {
	if i := slices.IndexFunc(s.Faults, func(f api.Fault) bool { return f.Part == part }); i >= 0 {
		return s.Faults[i].Message
	}
	return ""
}

// TableFault returns nil unless the guest's firewall is damaged.
func TableFault(s api.Status) error {
	if s.Table != "" && s.Table != "intact" {
		return fmt.Errorf("the guest's firewall is not intact: %s", s.Table)
	}
	return nil
}

// LockFault returns nil if the guest's lock is as wanted.
func LockFault(locked bool, s api.Status) error {
	switch {
	case locked && s.Lock == api.LockHeld, !locked && s.Lock == api.LockOff:
		return nil
	case s.Lock == api.LockFailed:
		return fmt.Errorf("the lock has failed: %s", s.LockError)
	case locked:
		return fmt.Errorf("%w the lock", errNotYet)
	}
	return fmt.Errorf("%w that the lock is off", errNotYet)
}
