package service

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/regular"
	"github.com/limabean/limabean/policy/setup"
)

const (
	requestsName = "requests.json"
	// maxRequests bounds the rows. Past it, the answered one that was asked longest ago goes.
	maxRequests = 500
	// maxListSize bounds the files of requests and declines.
	maxListSize = 8 << 20
)

// A request is a row of requests.json.
type request struct {
	api.Request
	// Spent is the time of a decline that the person overrode by allowing the target.
	Spent time.Time `json:"spent,omitzero"`
	// rule has the request's target and, for a push, its repository and branches.
	rule policy.Rule
}

type savedRequests struct {
	Version  int        `json:"version"`
	Requests []*request `json:"requests"`
}

// requests holds what the guest has asked for. Every answer comes from the
// policy or the file of declines, neither of which the guest can write.
type requests struct {
	// saving makes one write at a time. It is taken before mu.
	saving sync.Mutex

	mu       sync.Mutex
	rows     []*request
	declines map[string]setup.Decline
	reviewed *compiled // the policy that the rows were last held to
	unsaved  bool
}

// Ask records a request and answers it if it can. It looks nothing up.
func (s *Service) Ask(ask api.Ask) (api.Request, error) {
	r, isNew, err := s.addRequest(ask)
	if isNew && r.State == api.RequestPending {
		s.saveRequests() // The rest wait for the next poll, so that a flood costs no more writes.
	}
	return r, err
}

func (s *Service) addRequest(ask api.Ask) (_ api.Request, isNew bool, err error) {
	q, now := &s.requests, s.cfg.Clock.Now().Round(0).UTC()
	r := request{Request: api.Request{Target: ask.Target, Push: ask.Push, First: now}}
	if r.rule, err = r.Rule(s.cfg.Gateway); err != nil {
		return api.Request{}, false, err
	}
	// Where there is no reading, as at an address, every request is for writing.
	r.Write = s.cfg.Gateway && (ask.Write || !r.rule.Read)
	private, address := s.refusedAsPrivate(r.rule.Name)

	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.IndexFunc(q.rows, func(old *request) bool { return old.Target == r.Target && old.Write == r.Write && old.Push == r.Push })
	if i >= 0 {
		r = *q.rows[i]
	}
	isNew = r.State != api.RequestPending
	r.State, r.Message, r.Reason = api.RequestPending, "", cmp.Or(ask.Reason, r.Reason)
	r.Private, r.PrivateAddress = r.Private || private, cmp.Or(address, r.PrivateAddress)
	r.Count, r.Last = r.Count+1, now
	if s.answer(&r, s.policyInForce().policy); isNew && r.State == api.RequestPending && q.pending() >= api.MaxPending {
		return api.Request{}, false, api.ErrTooManyRequests
	}
	if q.unsaved = true; i >= 0 {
		*q.rows[i] = r
		return r.Request, isNew, nil
	}
	if len(q.rows) >= maxRequests {
		answered := slices.DeleteFunc(slices.Clone(q.rows), func(r *request) bool { return r.State == api.RequestPending })
		oldest := slices.MinFunc(answered, func(a, b *request) int { return a.Last.Compare(b.Last) })
		q.rows = slices.DeleteFunc(q.rows, func(r *request) bool { return r == oldest })
	}
	q.rows = append(q.rows, &r)
	return r.Request, isNew, nil
}

// answer gives r the answer that it now has, if any. The caller holds s.requests.mu.
func (s *Service) answer(r *request, p *policy.Policy) {
	decline, declined := s.requests.declines[r.Target]
	if !declined {
		decline, declined = s.requests.declines[policy.Target{Name: r.rule.Name, Prefix: r.rule.Prefix}.String()]
	}
	v := s.decide(p, r.rule.Target, r.Private)
	if v.ReadOnly() && (r.Write || r.Push != "") {
		v.Rule = p.PushRule(r.rule)
		v.Allowed = v.Rule != nil
	}
	switch {
	case v.Allowed:
		r.State, r.Message, r.Spent = api.RequestAllowed, ruleOf(v), decline.Time
	case declined && (r.Spent.IsZero() || !r.Spent.Equal(decline.Time)):
		r.State, r.Message = api.RequestDeclined, decline.Message
	case v.Reason == policy.Denied:
		r.State, r.Message = api.RequestDeclined, ruleOf(v)
	case v.Reason == policy.ServiceDNS, v.Reason == policy.ReservedAddress && s.cfg.Gateway: // No rule opens these.
		r.State, r.Message = api.RequestDeclined, string(v.Reason)
	}
}

// reviewRequests answers the waiting requests if the policy or the declines have changed.
// An allowed request stays so until it is repeated: a rule's end must not ask the person again.
func (s *Service) reviewRequests() {
	q := &s.requests
	q.mu.Lock()
	defer q.mu.Unlock()
	inForce := s.policyInForce()
	if inForce == q.reviewed {
		return
	}
	q.reviewed = inForce
	for _, r := range q.rows {
		if before := *r; r.State != api.RequestAllowed {
			s.answer(r, inForce.policy)
			q.unsaved = q.unsaved || *r != before
		}
	}
}

// Requests returns the requests, in the order that they were first made.
func (s *Service) Requests() []api.Request {
	s.requests.mu.Lock()
	defer s.requests.mu.Unlock()
	list := make([]api.Request, len(s.requests.rows))
	for i, r := range s.requests.rows {
		list[i] = r.Request
	}
	return list
}

// pending counts the requests without an answer. The caller holds q.mu.
func (q *requests) pending() (n int) {
	for _, r := range q.rows {
		if r.State == api.RequestPending {
			n++
		}
	}
	return n
}

// Check gives the verdict on a destination. It looks nothing up.
func (s *Service) Check(t policy.Target) api.Decision {
	private, _ := s.refusedAsPrivate(t.Name)
	v := s.decide(s.policyInForce().policy, t, private)
	return api.Decision{Target: t.String(), Allowed: v.Allowed, Reason: v.Reason, Rule: ruleOf(v), ReadOnly: v.ReadOnly()}
}

// somePrivateAddress stands for the address of a name that is known to have a private one.
var somePrivateAddress = netip.MustParseAddr("fd00::1")

func (s *Service) decide(p *policy.Policy, t policy.Target, private bool) policy.Verdict {
	addr := t.Prefix.Addr()
	v := p.Decide(policy.Flow{
		Name: t.Name, Addr: addr, Port: t.Port, CheckNames: s.cfg.Gateway || p.Locked(),
		Gateway: s.cfg.Gateway && !addr.IsLoopback(), // The guest's loopback is its own.
	}).Verdict
	if v.Allowed && private && p.AnswerPorts(t.Name, somePrivateAddress).Empty() {
		return policy.Verdict{Reason: policy.PrivateAddress}
	}
	return v
}

// refusedAsPrivate reports whether name has led to a private address and its last
// lookup was refused. If so, it returns that address too.
func (s *Service) refusedAsPrivate(name policy.Name) (bool, netip.Addr) {
	if e := s.recorder.Lookup(name); e.Private && !e.Allowed {
		return true, e.PrivateAddress
	}
	return false, netip.Addr{}
}

func ruleOf(v policy.Verdict) string {
	if v.Rule == nil {
		return ""
	}
	return v.Rule.String()
}

// readDeclines reads the file beside the policy if it has changed. The caller holds s.reading.
func (s *Service) readDeclines() {
	path := filepath.Join(filepath.Dir(s.cfg.PolicyFile), setup.DeclinesName)
	at := stampOf(path)
	if at == s.declinesRead {
		return
	}
	var file setup.Declines
	data, err := regular.Read(path, maxListSize)
	if err == nil {
		file, err = setup.ParseDeclines(data)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if _, unread := errors.AsType[*fs.PathError](err); !unread {
		s.declinesRead = at
	}
	if s.SetFault("declines", err); err != nil {
		return
	}
	declines := map[string]setup.Decline{}
	for _, d := range file.Declined {
		declines[d.Target] = d
	}
	s.requests.mu.Lock()
	s.requests.declines, s.requests.reviewed = declines, nil
	s.requests.mu.Unlock()
	s.reviewRequests()
}

func (s *Service) saveRequests() {
	q := &s.requests
	q.saving.Lock()
	defer q.saving.Unlock()
	q.mu.Lock()
	file, unsaved := savedRequests{Version: setup.FormatVersion}, q.unsaved
	if q.unsaved = false; unsaved {
		for _, r := range q.rows {
			file.Requests = append(file.Requests, new(*r))
		}
	}
	q.mu.Unlock()
	if !unsaved {
		return
	}
	err := writeJSON(filepath.Join(s.cfg.StateDir, requestsName), file)
	if err != nil {
		err = fmt.Errorf("a restart would lose the latest requests: %w", err)
		q.mu.Lock()
		q.unsaved = true
		q.mu.Unlock()
	}
	s.SetFault("requests", err)
}

// loadRequests starts with no requests if their file is damaged.
func (s *Service) loadRequests() {
	path := filepath.Join(s.cfg.StateDir, requestsName)
	removeLeftovers(path)
	var file savedRequests
	data, err := regular.Read(path, maxListSize)
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err == nil && file.Version != setup.FormatVersion {
		err = fmt.Errorf("it has format %d, and this release reads %d", file.Version, setup.FormatVersion)
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			s.cfg.Log.Error("dropping the saved requests", zap.Error(err))
		}
		return
	}
	q := &s.requests
	for _, r := range file.Requests[:min(len(file.Requests), maxRequests)] {
		if r == nil || r.State == api.RequestPending && q.pending() >= api.MaxPending {
			continue
		}
		if r.rule, err = r.Rule(s.cfg.Gateway); err == nil {
			q.rows = append(q.rows, r)
		}
	}
}
