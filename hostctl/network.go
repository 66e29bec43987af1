package hostctl

import (
	"context"
	"fmt"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"golang.org/x/sync/errgroup"
)

// glanceWait is how long a listing waits for a guest's status.
const glanceWait = 5 * time.Second

// Network describes a VM's policy, and what its guest makes of it.
type Network struct {
	Name string `json:"name"`
	// Summary is the policy as Describe gives it.
	Summary string      `json:"network"`
	Mode    policy.Mode `json:"mode"`
	Offline bool        `json:"offline"`
	// Locked says whether the policy asks for the lock.
	Locked bool `json:"locked"`
	// Lock is the guest's own report; empty if it gave none.
	Lock    api.Lock `json:"lock,omitempty"`
	Running bool     `json:"running"`
	// InForce says whether the guest confirmed this policy and its lock.
	InForce    bool   `json:"in_force"`
	Rules      []Rule `json:"rules"`
	PolicyFile string `json:"policy_file"`
	// Error says why the policy can't be read, or isn't in force in a running VM.
	Error string `json:"error,omitempty"`
}

// Rule is a policy's rule, as listings show it.
type Rule struct {
	Action  string    `json:"action"` // "allow" or "deny"
	Target  string    `json:"target"`
	Until   time.Time `json:"until,omitzero"`
	Expired bool      `json:"expired,omitempty"`
}

// Printable returns s without what could drive a terminal or reorder its text.
// Newlines and tabs stay.
func Printable(s string) string { return printable(s) }

// Network returns one VM's policy.
func (h *Host) Network(ctx context.Context, name string) (Network, error) {
	vm, err := h.Find(ctx, name)
	if err != nil {
		return Network{}, err
	}
	return h.network(ctx, vm)
}

// Networks returns every VM's policy. One that can't be read has only its Error.
func (h *Host) Networks(ctx context.Context) ([]Network, error) {
	vms, err := h.List(ctx)
	if err != nil {
		return nil, err
	}
	networks := make([]Network, len(vms))
	var g errgroup.Group
	g.SetLimit(8)
	for i := range vms {
		g.Go(func() error {
			n, err := h.network(ctx, &vms[i])
			if err != nil {
				n.Error = err.Error()
			}
			networks[i] = n
			return ctx.Err()
		})
	}
	return networks, g.Wait()
}

func (h *Host) network(ctx context.Context, vm *VM) (Network, error) {
	n := Network{Name: vm.Name, Summary: vm.Network, Running: vm.Running, PolicyFile: vm.PolicyFile, Rules: []Rule{}}
	if vm.Status == statusLegacy {
		err := errLegacy(vm.Name)
		return n, fmt.Errorf("%w; %s", err, Hint(err))
	}
	f, err := h.Policy(vm)
	if err != nil {
		return n, err
	}
	n.Summary, n.Mode, n.Offline, n.Locked = Describe(f), f.Mode(), f.Offline(), f.Locked()
	now := time.Now()
	for _, r := range f.Rules() {
		action := "allow"
		if r.Deny {
			action = "deny"
		}
		n.Rules = append(n.Rules, Rule{Action: action, Target: r.Target.String(), Until: r.Until.UTC(), Expired: r.Expired(now)})
	}
	if vm.Status == statusRunning {
		n.Lock, err = h.glance(ctx, vm)
		if n.InForce = err == nil; err != nil {
			n.Error = printable(err.Error())
		}
	}
	return n, nil
}

// glance asks the guest once whether it enforces the policy file.
func (h *Host) glance(ctx context.Context, vm *VM) (api.Lock, error) {
	c, err := h.client(vm)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, glanceWait)
	defer cancel()
	status, err := h.compareWithGuest(ctx, vm, c.Status)
	return status.Lock, err
}
