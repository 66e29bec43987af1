package watch

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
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
	kind     string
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
	gateway bool
}

// follow takes the view's policy, and reports whether the rules in force have changed.
func (state *vmState) follow(view network.View) bool {
	if state.file == view.Policy && !expired(state.policy) {
		return false
	}
	state.file, state.policy, state.gateway = view.Policy, spec.Compile(view.Policy), view.Gateway
	state.advisor = learn.NewAdvisor(state.policy, view.Gateway)
	return true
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
	case state.follow(view) && s.selected != nil:
		s.judgeOffer()
	}
	wasPending := s.selected != nil && s.selected.pending()
	s.mergeRows(view.VM, rowsOf(view))
	s.offer.answered = s.offer.answered || wasPending && !s.selected.pending()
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
		rows = append(rows, &row{rowKey: rowKey{requests, view.VM, r.Label(), ""}, request: r.Request})
	}
	slices.SortStableFunc(rows, func(a, b *row) int { return a.request.First.Compare(b.request.First) })
	for i, entries := range [][]api.Entry{view.Blocks, view.Lookups} {
		for _, e := range entries {
			rows = append(rows, &row{rowKey: rowKey{blocks + section(i), view.VM, learn.Label(e), string(e.Kind) + e.Protocol}, entry: e})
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

// verdict says what today's rules make of a block.
func (state *vmState) verdict(e api.Entry) string {
	advice := state.advisor.Advise(e)
	switch {
	case advice.Now == api.Allowed:
		return "allowed now"
	case advice.Reason == "" && e.Allowed: // Its reason is that of a later lookup, which passed.
		return "blocked earlier"
	}
	return string(cmp.Or(advice.Reason, e.Reason))
}

// An offer is the rule that a key would add for the selected row.
type offer struct {
	rule policy.Rule
	// private says that the name is known to lead to a private address, and address is that one, if it is known.
	private  bool
	address  netip.Addr
	warnings []string
	refusal  string // why no key adds a rule, or ""
	// answered is set once the row has had its answer. A further key was surely meant for another row.
	answered bool
}

// choose selects r, which may be nil. The rule on offer is fixed until the next choice.
func (s *model) choose(r *row) {
	s.selected, s.chosen, s.draft, s.offer = r, true, nil, offer{}
	if r == nil {
		return
	}
	o := &s.offer
	if r.section == requests {
		o.private, o.address = r.request.Private, r.request.PrivateAddress
		if rule, err := r.request.Rule(s.vms[r.vm].gateway); err == nil {
			o.rule = rule
		}
	} else {
		o.private, o.address = r.entry.Private, r.entry.PrivateAddress
		o.rule, _ = s.advice(r).Rule()
	}
	// A rule opens a private address only if the screen shows that address.
	o.rule = o.rule.OnlyPublic()
	o.private = o.private && o.rule.Public
	if o.private && policy.IsPrivate(o.address) {
		o.rule.Public = false
	}
	s.judgeOffer()
}

// judgeOffer works out the offer's warnings, and whether its rule would help under today's rules.
func (s *model) judgeOffer() {
	r, o := s.selected, &s.offer
	state, none := s.vms[r.vm], o.rule.Target == policy.Target{}
	has := func(old policy.Rule) bool { return old.Target == o.rule.Target && old.Covers(o.rule) }
	switch v := spec.Decide(state.policy, o.rule.Target); {
	case none && r.section == requests:
		o.refusal = "This can't be a rule."
	case none && !s.advice(r).Remove.IsZero():
		o.refusal = "A deny rule blocks it. To lift that: " + spec.NetworkCommand("rm", r.vm, s.advice(r).Remove.Target)
	case none:
		o.refusal = "There is no rule to add: " + state.verdict(r.entry) + "."
	case v.Reason == policy.Denied && v.Rule != nil:
		o.refusal = fmt.Sprintf("No rule would help: %q blocks it.", v.Rule)
	case v.Reason == policy.ServiceDNS || v.Reason == policy.Loopback:
		o.refusal = "No rule would help: " + string(v.Reason) + "."
	case o.private && o.rule.Public:
		o.refusal = "It leads to a private address, which the VM doesn't name. To open that: " + spec.AllowCommand(r.vm, o.rule)
	case slices.ContainsFunc(state.file.Rules(), has):
		o.refusal = fmt.Sprintf("%s has a rule for that already.", r.vm)
	default:
		o.refusal = ""
	}
	o.warnings = spec.Warnings(state.file, o.rule)
	if o.private {
		o.warnings = append(o.warnings, fmt.Sprintf("it opens %s, on a private network, and any other private address that the name gets", o.address))
	}
	if state.gateway && spec.VerbOf(o.rule) == spec.Allow && api.CanRead(o.rule.Target) {
		o.warnings = append(o.warnings, "it lets every request through, so the VM can upload there")
	}
}
