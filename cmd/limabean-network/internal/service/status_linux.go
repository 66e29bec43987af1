package service

import (
	"errors"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/limabean/limabean/cmd/limabean-network/internal/lock"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// The parts that can fail without stopping the service, in the order that status gives them.
const (
	faultFile = iota
	faultSave
	faultLinks
	faultListen
	faultKinds
)

// faults keeps each part's current error, and logs it once.
type faults struct {
	log  *zap.Logger
	mu   sync.Mutex
	errs [faultKinds]error
}

func (f *faults) set(part int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if last := f.errs[part]; err != nil && (last == nil || last.Error() != err.Error()) {
		f.log.Error(oneLine(err))
	}
	f.errs[part] = err
}

func (f *faults) has(part int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.errs[part] != nil
}

func (f *faults) all() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Join(f.errs[:]...)
}

func oneLine(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(err.Error(), "\n", "; ")
}

// shown is the policy that every part has been given.
type shown struct {
	policy  *policy.Policy
	offline bool
}

// show makes status report a policy, unless the kernel is still on an earlier one.
func (s *service) show() *shown {
	if latest := s.given.Load(); latest.policy == s.firewall.Status().Policy {
		s.shown.Store(latest)
	}
	return s.shown.Load()
}

// Status never waits for the policy file or the kernel.
func (s *service) Status() api.Status {
	table, inForce := s.firewall.Status(), s.show()
	p := inForce.policy
	status := api.Status{
		Version: s.opts.version, Mode: p.Mode(), Offline: inForce.offline, Locked: p.Locked(),
		Rules: p.Len(), Digest: p.Digest(), Saved: s.fromSaved.Load(),
		Upstreams: []string{}, Listeners: s.listeners.names(), Table: "intact", Counters: s.recorder.Counters(),
		Error: oneLine(errors.Join(s.faults.all(), table.Fault, table.Unsaved, s.recorder.Err())),
	}
	if table.Fault != nil {
		status.Table = oneLine(table.Fault)
	}
	for _, server := range *s.upstreams.Load() {
		status.Upstreams = append(status.Upstreams, server.String())
	}
	status.Counters.Addresses, status.Counters.Repairs, status.Counters.Reloads = uint64(table.Addresses), table.Repairs, s.reloads.Load()
	status.Lock, status.LockError, status.Audit, status.AuditTime = lock.Report(p.Locked())
	return status
}
