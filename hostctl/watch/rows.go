package watch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// A section is one of the screen's lists.
type section int

const (
	requests section = iota
	blocks
	lookups
)

// keepAnswered is how long a request stays on the screen after its answer.
const keepAnswered = time.Minute

// rowKey identifies a row from one view to the next.
type rowKey struct {
	section  section
	vm, name string
	kind     api.Kind
}

type row struct {
	rowKey
	request api.Request // of a request
	entry   api.Entry   // of a block or a lookup
	// lastPending is when a view last had the request pending.
	lastPending time.Time
}

func (r *row) pending() bool { return r.request.State == api.RequestPending }

// vmState is what the screen knows of a VM.
type vmState struct {
	err     error
	file    *policy.File // nil until the VM has answered
	policy  *policy.Policy
	advisor *learn.Advisor
}

// merge brings the rows up to date with a view. Those of a VM that is away stay as they were.
func (s *model) merge(view network.View) {
	state := cmp.Or(s.vms[view.VM], new(vmState))
	s.vms[view.VM], state.err = state, view.Err
	switch {
	case errors.Is(view.Err, ui.ErrNotFound):
		if s.selected != nil && s.selected.vm == view.VM {
			s.choose(nil)
		}
		delete(s.vms, view.VM)
	case view.Err != nil:
		return
	case state.file != view.Policy || expired(state.policy):
		state.file, state.policy = view.Policy, spec.Compile(view.Policy)
		state.advisor = learn.NewAdvisor(state.policy, view.Gateway)
		if s.selected != nil {
			s.offer = s.offerFor(s.selected, s.offer.target)
		}
	}
	s.mergeRows(view.VM, rowsOf(view))
	// Only a request is ever selected unasked, and only if nothing has been.
	if i := slices.IndexFunc(s.rows, (*row).pending); s.selected == nil && !s.chosen && i >= 0 {
		s.choose(s.rows[i])
	}
}

func expired(p *policy.Policy) bool {
	at, ok := p.NextExpiry()
	return ok && !at.After(time.Now())
}

func rowsOf(view network.View) (rows []*row) {
	for _, r := range view.Requests {
		rows = append(rows, &row{rowKey: rowKey{requests, view.VM, r.Target, ""}, request: r.Request})
	}
	slices.SortStableFunc(rows, func(a, b *row) int { return a.request.First.Compare(b.request.First) })
	for i, entries := range [][]api.Entry{view.Blocks, view.Lookups} {
		for _, e := range entries {
			rows = append(rows, &row{rowKey: rowKey{blocks + section(i), view.VM, learn.Label(e), e.Kind}, entry: e})
		}
	}
	return rows
}

// mergeRows updates a VM's rows in place. A new request joins the end of its
// list, and any other new row the start. The selected row is never dropped.
func (s *model) mergeRows(name string, fresh []*row) {
	known, keep := map[rowKey]*row{}, map[*row]bool{s.selected: true}
	for _, r := range s.rows {
		known[r.rowKey] = r
	}
	var first []*row
	for _, f := range fresh {
		r := known[f.rowKey]
		if r == nil {
			if r, known[f.rowKey] = f, f; r.section == requests {
				s.rows = append(s.rows, r)
			} else {
				first = append(first, r)
			}
		}
		if r.request, r.entry = f.request, f.entry; r.pending() {
			r.lastPending = time.Now()
		}
		keep[r] = keep[r] || r.section != requests || time.Since(r.lastPending) < keepAnswered
	}
	s.rows = slices.DeleteFunc(append(first, s.rows...), func(r *row) bool { return r.vm == name && !keep[r] })
	slices.SortStableFunc(s.rows, func(a, b *row) int { return cmp.Compare(a.section, b.section) })
}

func (s *model) visible() []*row {
	return slices.DeleteFunc(slices.Clone(s.rows), func(r *row) bool { return r.section == lookups && !s.lookups })
}

func (s *model) advice(r *row) api.Advice { return s.vms[r.vm].advisor.Advise(r.entry) }

// verdict says what today's rules make of a block or a lookup.
func (s *model) verdict(r *row) string {
	advice := s.advice(r)
	if advice.Now == api.Allowed {
		return "allowed now"
	}
	return string(cmp.Or(advice.Reason, r.entry.Reason))
}

// An offer is the rule that a key would add for the selected row.
type offer struct {
	target   policy.Target
	warnings []string
	refusal  string // why no key adds a rule, or ""
}

// choose selects r, which may be nil. The rule on offer is fixed until the next choice.
func (s *model) choose(r *row) {
	s.selected, s.chosen, s.draft, s.offer = r, true, nil, offer{}
	if r == nil {
		return
	}
	target, _ := policy.ParseTarget(r.name) // A name that is no rule gives the zero Target.
	if r.section != requests {
		target = s.advice(r).Allow.Target
	}
	s.offer = s.offerFor(r, target)
}

func (s *model) offerFor(r *row, t policy.Target) offer {
	state, o := s.vms[r.vm], offer{target: t}
	switch v := spec.Decide(state.policy, t); {
	case t == policy.Target{} && r.section == requests:
		o.refusal = "This can't be a rule."
	case t == policy.Target{} && s.advice(r).Remove.Target != policy.Target{}:
		o.refusal = "A deny rule blocks it. To lift that: " + spec.NetworkCommand("rm", r.vm, s.advice(r).Remove.Target)
	case t == policy.Target{}:
		o.refusal = "There is no rule to add: " + s.verdict(r) + "."
	case v.Reason == policy.Denied && v.Rule != nil:
		o.refusal = fmt.Sprintf("No rule would help: %q blocks it.", v.Rule)
	case v.Reason == policy.ServiceDNS || v.Reason == policy.Loopback:
		o.refusal = "No rule would help: " + string(v.Reason) + "."
	case v.Allowed && v.Rule != nil && v.Rule.Target == t && v.Rule.Until.IsZero():
		o.refusal = fmt.Sprintf("%s has the rule %q.", r.vm, v.Rule)
	}
	o.warnings = spec.Warnings(state.file, policy.Rule{Target: t})
	return o
}
