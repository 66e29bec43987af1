package network

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

const (
	// statusTimeout is how long a command about one VM waits for its service.
	statusTimeout = 5 * time.Second
	// listTimeout is how long a service may hold up the list of VMs.
	listTimeout = 2 * time.Second
)

// State is what a VM enforces. It is what the policy file asks for, unless the
// VM's service says otherwise.
type State struct {
	// Summary is the state in a few words.
	Summary string `json:"network"`
	// Mode is empty, and Locked nil, if neither the file nor the service can tell.
	Mode    policy.Mode `json:"mode"`
	Offline bool        `json:"offline"`
	Locked  *bool       `json:"locked"`
	// InForce says whether the service confirmed the file and its lock.
	InForce bool `json:"in_force"`
	// Error says why the file can't be read, or isn't in force in a running VM. Hint says what to do.
	Error string `json:"error,omitempty"`
	Hint  string `json:"-"`

	// File is nil if it can't be read, and Status is zero if the service gave none.
	File   *policy.File `json:"-"`
	Status api.Status   `json:"-"`
}

// States returns the state of each VM.
func States(ctx context.Context, m *vm.Manager, vms []vm.VM) []State {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	states := make([]State, len(vms))
	forEach(vms, func(i int, v *vm.VM) { states[i] = StateOf(ctx, m, v) })
	return states
}

// StateOf reads the VM's policy file, and asks its service if it runs.
func StateOf(ctx context.Context, m *vm.Manager, v *vm.VM) (s State) {
	f, err := m.Policy(v.Name)
	if s.Summary = "unreadable policy"; err == nil {
		s.File = f
		s.describe(v.Under(f))
	}
	switch v.Status {
	case vm.Running:
		err = s.ask(ctx, m, v, err)
	case vm.Detached, vm.Broken, vm.Legacy:
		err = v.Usable()
	case vm.Stopped:
		if err == nil && spec.LeftOpen(f) {
			m.Note("the policy of %s has neither a rule that allows anything nor `open`, so it starts offline if it was closed before", v.Name)
		}
	}
	if err != nil {
		s.Error, s.Hint = ui.Printable(err.Error()), ui.HintOf(err)
	}
	return s
}

func (s *State) describe(have spec.Spec) {
	s.Summary, s.Mode, s.Offline, s.Locked = have.Summary(), have.Policy.Mode(), have.Policy.Offline(), new(have.Locked())
}

// ask corrects s by what the service reports. fileErr is why the file can't be read, or nil.
func (s *State) ask(ctx context.Context, m *vm.Manager, v *vm.VM, fileErr error) error {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	c, err := m.Client(v)
	if err == nil {
		s.Status, err = c.Status(ctx)
	}
	if err != nil {
		s.Summary += " (its network service doesn't answer)"
		return ui.Failure("%w", errors.Join(fileErr, err)).Hint("start the service with: limabean up %s\nor look closer with: limabean doctor %[1]s", v.Name)
	}
	if fileErr != nil {
		s.describeStatus("unreadable policy")
		return fileErr
	}
	if enforced := vm.Enforced(s.File, s.Status); enforced != s.File {
		s.describe(v.Under(enforced))
		return ui.Failure("%w", policy.ErrNotOpened).
			Hint("to open it: %s\nto keep it so: %s", spec.NetworkCommand("open", v.Name), spec.NetworkCommand("offline", v.Name))
	}
	if err = m.Fault(v, s.File, s.Status); s.Status.Digest != s.File.Digest() {
		s.describeStatus(s.Summary)
	}
	s.InForce = err == nil
	return err
}

// describeStatus describes the policy that the service has in place of the file's.
func (s *State) describeStatus(file string) {
	status := s.Status
	s.Mode, s.Offline, s.Locked = status.Mode, status.Offline, new(status.Locked && !status.Gateway)
	text := string(status.Mode)
	if status.Offline {
		text = "offline"
	} else if status.Mode == policy.Allowlist {
		text = fmt.Sprintf("an allowlist of %d", status.Rules)
	}
	if *s.Locked {
		text += ", locked"
	}
	s.Summary = file + " (in force: " + text + ")"
}
