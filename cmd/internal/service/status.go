package service

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// faults holds each part's current error.
type faults struct {
	log  *zap.Logger
	mu   sync.Mutex
	errs map[string]error
}

// SetFault puts a part's error in the status, and logs it once. nil clears it.
func (s *Service) SetFault(part string, err error) {
	f := &s.faults
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil && oneLine(err) != oneLine(f.errs[part]) {
		f.log.Error(oneLine(err))
	}
	f.errs[part] = err
}

func (f *faults) current() map[string]error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.errs)
}

func oneLine(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(err.Error(), "\n", "; ")
}

// compiled is a policy with what status says of its file.
type compiled struct {
	policy      *policy.Policy
	advisor     *learn.Advisor
	offline     bool
	ended       []string
	endedDigest string
	hasEnded    map[policy.Rule]bool
}

// policyInForce returns the latest policy that the enforcer has put in force.
func (s *Service) policyInForce() *compiled {
	last := s.inForce.Load()
	if latest := s.latest.Load(); latest != last && latest.policy == s.enforcer.State().Policy {
		s.inForce.CompareAndSwap(last, latest)
	}
	return s.inForce.Load()
}

// Status never waits for the policy file or the kernel.
func (s *Service) Status() api.Status {
	inForce, state := s.policyInForce(), s.enforcer.State()
	p := inForce.policy
	status := api.Status{
		Version: s.cfg.Version, Gateway: s.cfg.Gateway, Mode: p.Mode(), Offline: inForce.offline, Locked: p.Locked(), Lock: api.LockOff,
		Rules: p.Len(), Digest: p.Digest(), Ended: inForce.ended, EndedDigest: inForce.endedDigest, Saved: s.fromSaved.Load(),
		Upstreams: state.Upstreams, Listeners: state.Listeners, Table: cmp.Or(oneLine(state.Fault), "intact"), Counters: s.recorder.Counters(),
	}
	status.Counters.Addresses, status.Counters.Repairs, status.Counters.Reloads = uint64(state.Addresses), state.Repairs, s.reloads.Load()

	faults := s.faults.current()
	faults[api.PartEnforcer], faults["addresses"], faults["record"] = state.Fault, state.Unsaved, s.recorder.Err()
	if s.cfg.Secrets != nil {
		status.Secrets = s.cfg.Secrets()
	}
	for _, secret := range status.Secrets {
		faults["secret "+secret.Name] = errors.New(secret.Error) // An empty one is no fault.
	}
	var messages []string
	for _, part := range slices.Sorted(maps.Keys(faults)) {
		if message := oneLine(faults[part]); message != "" {
			status.Faults, messages = append(status.Faults, api.Fault{Part: part, Message: message}), append(messages, message)
		}
	}
	status.Error = strings.Join(messages, "; ")
	s.requests.mu.Lock()
	status.Pending = s.requests.pending()
	s.requests.mu.Unlock()
	if s.cfg.VM != nil {
		status.VM = s.cfg.VM()
	}
	if s.cfg.Lock != nil {
		s.cfg.Lock(&status)
	}
	return status
}

// backend is what the status socket serves.
type backend struct {
	*Service
	*learn.Recorder
}

// Lookups gives each entry the advice of the policy in force.
func (b backend) Lookups() iter.Seq[api.Entry] { return b.advise(b.Recorder.Lookups()) }

// Latest does so too.
func (b backend) Latest(n int) iter.Seq[api.Entry] { return b.advise(b.Recorder.Latest(n)) }

func (b backend) advise(entries iter.Seq[api.Entry]) iter.Seq[api.Entry] {
	advisor := b.policyInForce().advisor
	return func(yield func(api.Entry) bool) {
		for e := range entries {
			if e.Advice = advisor.Advise(e); !yield(e) {
				return
			}
		}
	}
}

// Rules yields the rules of the policy in force.
func (b backend) Rules() iter.Seq[api.RuleLine] {
	inForce := b.policyInForce()
	return func(yield func(api.RuleLine) bool) {
		for r := range inForce.policy.Rules() {
			if !yield(api.RuleLine{Rule: r.String(), Ended: inForce.hasEnded[r]}) {
				return
			}
		}
	}
}

// ServeGuest serves the guest of a gateway on l, until ctx ends. An Enforcer may call it from its Run.
func (s *Service) ServeGuest(ctx context.Context, l net.Listener) error {
	return api.ServeGuest(ctx, l, backend{s, s.recorder})
}

func (s *Service) serveStatus(ctx context.Context, path string) error {
	l, err := ListenUnix(path, s.cfg.SocketMode)
	if err != nil {
		return err
	}
	status := s.Status()
	s.cfg.Log.Info("serving", zap.String("mode", string(status.Mode)), zap.Int("rules", status.Rules), zap.Strings("listeners", status.Listeners))
	if s.cfg.Ready != nil {
		s.cfg.Ready()
	}
	return api.Serve(ctx, l, backend{s, s.recorder})
}
