package network

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// Notes and advice on requests.
const (
	NotRequested     report.Code = "not-requested"
	RestartToUpgrade report.Code = "restart-to-upgrade"
	DeleteDeclines   report.Code = "delete-declines"
)

// AllowedAlready notes a declined target that the policy allows.
type AllowedAlready struct {
	VM     string
	Target policy.Target
}

// Request is something that a VM's agent has asked for. Its Reason is the guest's text.
type Request struct {
	VM string `json:"vm"`
	api.Request
}

// Requests returns the requests of the named VM, or of every running VM if name
// is empty, with the pending ones first. Then a VM that can't be asked gets a note.
func Requests(ctx context.Context, m *vm.Manager, name string) ([]Request, error) {
	vms, err := selectVMs(ctx, m, name)
	if err != nil {
		return nil, err
	}
	lists, errs := make([][]Request, len(vms)), make([]error, len(vms))
	forEach(vms, func(i int, v *vm.VM) {
		if name != "" || v.Running {
			lists[i], errs[i] = requestsOf(ctx, m, v)
		}
	})
	all := []Request{}
	for i, err := range errs {
		if err != nil && name != "" {
			return nil, err
		} else if err != nil {
			m.Note([]report.Message{err.Error(), report.Advice(err)})
		}
		all = append(all, lists[i]...)
	}
	pending := slices.DeleteFunc(slices.Clone(all), func(r Request) bool { return r.State != api.RequestPending })
	return append(pending, slices.DeleteFunc(all, func(r Request) bool { return r.State == api.RequestPending })...), nil
}

// maxRequests is more than an honest service keeps.
const maxRequests = 1000

func requestsOf(ctx context.Context, m *vm.Manager, v *vm.VM) (requests []Request, err error) {
	c, err := m.Client(v)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	list, err := c.Requests(ctx)
	for _, r := range list[:min(len(list), maxRequests)] {
		requests = append(requests, Request{v.Name, r})
	}
	return requests, requestError(v.Name, err)
}

// requestError adds advice to the error of a call that older guests lack.
func requestError(name string, err error) error {
	if errors.Is(err, api.ErrUnsupported) {
		return report.Fail(report.ErrConflict, RestartToUpgrade.About(name), "%s runs an older limabean, which takes no requests", name)
	}
	return guestError(name, err)
}

// CountPending returns how many requests each VM has pending. One that doesn't answer has none.
func CountPending(ctx context.Context, m *vm.Manager, vms []vm.VM) []int {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	counts := make([]int, len(vms))
	forEach(vms, func(i int, v *vm.VM) {
		if c, err := m.Client(v); err == nil {
			status, _ := c.Status(ctx)
			counts[i] = max(0, status.Pending)
		}
	})
	return counts
}

// countTimeout is how long a guest may hold up the list of VMs.
const countTimeout = 2 * time.Second

// Ask files a request for each target, as the VM's own agent could. It changes no policy.
func Ask(ctx context.Context, m *vm.Manager, name string, targets []policy.Target, reason string) error {
	c, err := clientOf(ctx, m, name)
	for i := 0; err == nil && i < len(targets); i++ {
		_, err = c.Ask(ctx, targets[i].String(), reason)
	}
	return requestError(name, err)
}

// Decline answers no to the requests for targets, with a message for the agent.
// It reports whether a running VM has read the answer; a stopped one does at its start.
func Decline(ctx context.Context, m *vm.Manager, name string, targets []policy.Target, message string) (read bool, err error) {
	for _, t := range targets {
		if _, err := api.ParseRequestTarget(t.String()); err != nil {
			return false, report.Fail(report.ErrUsage, nil, "%s can't have been requested: name one host or address", t)
		}
	}
	v, err := m.Find(ctx, name)
	if err != nil {
		return false, err
	}
	if err := addDeclines(ctx, m, name, targets, message); err != nil || v.Status != vm.Running {
		return false, err
	}
	c, err := m.Client(v)
	if err == nil {
		_, err = c.Reload(ctx)
	}
	if err != nil {
		return false, report.Fail(nil, Examine.About(name), "the answer is saved, but %s may not have it: %w", name, err)
	}
	requests, err := requestsOf(ctx, m, v)
	if err != nil {
		return false, err
	}
	f, err := m.Policy(name)
	if err != nil {
		return false, err
	}
	p := rules.Compile(f)
	for _, t := range targets {
		i := slices.IndexFunc(requests, func(r Request) bool {
			asked, _ := policy.ParseTarget(r.Target)
			return asked == t || t.Port == 0 && asked.Name == t.Name && asked.Prefix == t.Prefix
		})
		switch {
		case rules.Decide(p, t).Reason == policy.Listed:
			m.Note(AllowedAlready{name, t})
		case i < 0:
			m.Note(NotRequested.About(t.String()))
		case requests[i].State == api.RequestPending:
			return false, report.Fail(nil, Examine.About(name), "the answer is saved, but %s still has %s pending", name, t)
		}
	}
	return true, nil
}

func addDeclines(ctx context.Context, m *vm.Manager, name string, targets []policy.Target, message string) error {
	unlock, err := m.Store.LockPolicy(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	path := filepath.Join(m.Store.SharedDir(name), setup.DeclinesName)
	data, err := os.ReadFile(path)
	var declines setup.Declines
	if err == nil {
		declines, err = setup.ParseDeclines(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return report.Fail(nil, DeleteDeclines.About(path), "%w", err)
	}
	if err := declines.Add(time.Now(), message, targets...); err != nil {
		return report.Fail(report.ErrUsage, nil, "%w", err)
	}
	if data, err = json.Marshal(declines); err != nil {
		return err
	}
	return m.Store.Share(name, setup.DeclinesName, data, 0o644)
}

// selectVMs returns the named VM, or all of them if name is empty.
func selectVMs(ctx context.Context, m *vm.Manager, name string) ([]vm.VM, error) {
	if name == "" {
		return m.List(ctx)
	}
	v, err := m.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	return []vm.VM{*v}, nil
}

// forEach visits the VMs at the same time, so that a slow guest delays no other.
func forEach(vms []vm.VM, visit func(int, *vm.VM)) {
	var wg sync.WaitGroup
	for i := range vms {
		wg.Go(func() { visit(i, &vms[i]) })
	}
	wg.Wait()
}
