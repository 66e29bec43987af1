package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// Request is something that a VM's agent has asked for. Its Reason is the guest's text.
type Request struct {
	VM string `json:"vm"`
	api.Request
	// Grant is the line of the narrowest rule that grants it, if one does.
	Grant string `json:"rule,omitempty"`

	rule policy.Rule
}

// Label returns what was asked for, as the guest's ask command spells it.
func (r Request) Label() string {
	switch {
	case r.Push != "":
		return "--push " + r.Push
	case r.Write:
		return "--write " + r.Target
	}
	return r.Target
}

// Command returns the shell command that grants the request, or "" if none does.
func (r Request) Command() string {
	if r.Grant == "" {
		return ""
	}
	return spec.AllowCommand(r.VM, r.rule)
}

// String returns the request as one line.
func (r Request) String() string {
	text := fmt.Sprintf("%s  %s  %s", r.VM, r.State, r.Label())
	if r.PrivateAddress.IsValid() {
		text += fmt.Sprintf("  (private: %s)", r.PrivateAddress)
	}
	if r.Reason != "" {
		text += `  "` + ui.OneLine(r.Reason) + `"`
	}
	if r.Message != "" {
		text += "  (answer: " + ui.OneLine(r.Message) + ")"
	}
	return text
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
			lists[i], errs[i] = RequestsOf(ctx, m, v)
		}
	})
	all := []Request{}
	var stopped []string
	for i, err := range errs {
		if err != nil && name != "" {
			return nil, err
		} else if err != nil {
			m.Notes(strings.TrimSpace(err.Error() + "\n" + ui.HintOf(err)))
		}
		if name == "" && vms[i].Status == vm.Stopped {
			stopped = append(stopped, vms[i].Name)
		}
		all = append(all, lists[i]...)
	}
	if len(stopped) > 0 {
		m.Note("a stopped VM's requests can't be read until it runs again: %s", strings.Join(stopped, ", "))
	}
	return PendingFirst(all), nil
}

// PendingFirst returns the pending requests, and then the others.
func PendingFirst(all []Request) []Request {
	pending := slices.DeleteFunc(slices.Clone(all), func(r Request) bool { return r.State != api.RequestPending })
	return append(pending, slices.DeleteFunc(all, func(r Request) bool { return r.State == api.RequestPending })...)
}

// maxRequests is more than an honest service keeps.
const maxRequests = 1000

// RequestsOf returns the requests of a running VM, in the order that they were made.
func RequestsOf(ctx context.Context, m *vm.Manager, v *vm.VM) (requests []Request, err error) {
	c, err := m.Client(v)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	list, err := c.Requests(ctx)
	for _, r := range list[:min(len(list), maxRequests)] {
		request := Request{VM: v.Name, Request: r}
		if rule, err := r.Rule(v.Gateway); err == nil {
			request.rule, request.Grant = rule, rule.String()
		}
		requests = append(requests, request)
	}
	return requests, vm.GuestError(v.Name, err)
}

// answering returns rules that a person is adding, with `public` on each that
// answers a pending request: the guest chose that name, and the person was shown
// no private address for it.
func answering(ctx context.Context, m *vm.Manager, v *vm.VM, rules []policy.Rule) []policy.Rule {
	if v.Status != vm.Running {
		return rules
	}
	requests, _ := RequestsOf(ctx, m, v) // The change will fail too, and say why.
	pending := map[policy.Name]Request{}
	for _, r := range requests {
		if r.State == api.RequestPending && r.rule.Name != "" {
			pending[r.rule.Name] = r
		}
	}
	rules = slices.Clone(rules)
	for i, r := range rules {
		switch asked, ok := pending[r.Name]; {
		case !ok || !r.OnlyPublic().Public:
		case asked.PrivateAddress.IsValid():
			m.Note("%s is %s, on a private network, which this opens", r.Name, asked.PrivateAddress)
		case !asked.Private:
			rules[i].Public = true
		}
	}
	return rules
}

// Decline answers no to the requests for targets, with a message for the agent.
// It reports whether a running VM has read the answer; a stopped one does at its start.
func Decline(ctx context.Context, m *vm.Manager, name string, targets []policy.Target, message string) (read bool, err error) {
	for _, t := range targets {
		if _, err := api.ParseRequestTarget(t.String()); err != nil {
			return false, ui.Usage("%s can't have been requested: name one host or address", t)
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
		return false, ui.Failure("the answer is saved, but %s may not have it: %w", name, err).
			Hint("look closer with: limabean doctor %s", name)
	}
	requests, err := RequestsOf(ctx, m, v)
	if err != nil {
		return false, err
	}
	f, err := m.Policy(name)
	if err != nil {
		return false, err
	}
	p, requests := spec.Compile(f), PendingFirst(requests)
	for _, t := range targets {
		i := slices.IndexFunc(requests, func(r Request) bool {
			asked, _ := policy.ParseTarget(r.Target)
			return asked == t || t.Port == 0 && asked.Name == t.Name && asked.Prefix == t.Prefix
		})
		switch v := spec.Decide(p, t); {
		case v.Reason == policy.Listed && !v.ReadOnly():
			m.Note("%s is allowed, and stays so; to block it: %s", t, spec.NetworkCommand("deny", name, t))
		case i < 0:
			m.Note("there is no request for %s yet; a later one gets this answer", t.String())
		case requests[i].State == api.RequestPending:
			return false, ui.Failure("the answer is saved, but %s still has %s pending", name, t).
				Hint("look closer with: limabean doctor %s", name)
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
		return ui.Failure("%w", err).Hint("delete %s; it holds nothing but earlier answers", ui.Quote(path))
	}
	if err := declines.Add(time.Now(), message, targets...); err != nil {
		return ui.Usage("%w", err)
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
