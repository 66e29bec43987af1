// Package service is the part of limabean's network service that the guest and
// the gateway share. It follows the policy file, ends temporary rules, and
// connects the resolver, the recorder and the status socket to an Enforcer.
package service

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/resolver"
)

// An Enforcer lets traffic pass as a policy says. Its methods are called
// concurrently, but Enforce calls never overlap, and the first comes before Run.
type Enforcer interface {
	resolver.Admitter
	// Host returns the addresses that lead to the host's loopback.
	Host() []netip.Prefix
	// Enforce puts a policy in force and cuts the connections that it refuses.
	// After an error the enforcer admits nothing new, and keeps trying.
	Enforce(*policy.Policy) error
	// Sweep drops the admitted addresses whose lifetime has ended.
	Sweep()
	// State must not wait for the kernel or the network.
	State() State
	// Run gives dns its upstream and serves it until ctx ends. It calls ready
	// once it is listening.
	Run(ctx context.Context, dns *resolver.Resolver, ready func()) error
}

// State is an Enforcer's part of the status.
type State struct {
	// Policy is the last one that Enforce put in force.
	Policy    *policy.Policy
	Addresses int
	Repairs   uint64
	// Fault is why the latest policy may not be in force, and Unsaved is why a
	// restart would lose addresses.
	Fault, Unsaved       error
	Listeners, Upstreams []string
}

// Config is what a Service needs. It touches no path but those named here.
type Config struct {
	Version                      string
	PolicyFile, RunDir, StateDir string
	// SocketMode says who may call the status socket.
	SocketMode fs.FileMode
	Clock      Clock
	Log        *zap.Logger
	// Gateway says that the service runs on the host, outside the guest's reach.
	Gateway bool
	// DNS holds the enforcer's own settings for the resolver, such as Control.
	DNS resolver.Config
	// Search is the search domains that the command of `limabean run` has.
	Search []policy.Name
	// VM gives the host's name for the VM, and must not block. It is nil for `limabean run`.
	VM func() string
	// Lock, if set, fills in the lock's part of a status. Otherwise the lock is off.
	Lock func(*api.Status)
	// Secrets, if set, gives the state of a gateway's secrets.
	Secrets func() []api.SecretStatus
	// Ready, if set, is called once the status socket is there.
	Ready func()
}

// A Service runs once. Its methods may be called concurrently.
type Service struct {
	cfg      Config
	enforcer Enforcer
	resolver *resolver.Resolver
	recorder *learn.Recorder

	// reading is full while one of the host's files is read. It is taken before mu.
	reading      chan struct{}
	declinesRead stamp // guarded by reading
	requests     requests

	// mu makes one change at a time, and guards the fields below it.
	mu       sync.Mutex
	lastRead stamp // of the policy file
	file     *policy.File
	unsaved  bool  // The state folder lacks the latest file or time.
	emptyErr error // Why an earlier policy may still be there.
	expiry   expiry
	// learnsAgain says that learning has ended and begun again unseen, so the record is the earlier one's.
	learnsAgain bool

	// Status reads these without mu.
	faults          faults
	latest, inForce atomic.Pointer[compiled]
	fromSaved       atomic.Bool
	reloads         atomic.Uint64
}

// New reads the policy file or, failing that, the saved copy of the last good one.
func New(cfg Config) (*Service, error) {
	s := &Service{cfg: cfg, reading: make(chan struct{}, 1), faults: faults{log: cfg.Log, errs: map[string]error{}}}
	if err := s.readFirstPolicy(); err != nil {
		return nil, err
	}
	return s, nil
}

// Run puts the policy in force, then starts the enforcer, and then serves the
// status socket, until ctx ends.
func (s *Service) Run(ctx context.Context, e Enforcer) (err error) {
	if err := errors.Join(os.MkdirAll(s.cfg.RunDir, 0o755), os.MkdirAll(s.cfg.StateDir, 0o755)); err != nil {
		return err
	}
	socket := filepath.Join(s.cfg.RunDir, api.SocketName)
	_ = os.Remove(socket) // A service that was killed leaves its socket behind.
	defer os.Remove(socket)
	s.recorder, err = learn.Open(learn.Config{
		RunDir: s.cfg.RunDir, StateDir: s.cfg.StateDir, Now: s.cfg.Clock.Now, Search: s.cfg.Search,
		OnError: func(err error) { s.cfg.Log.Error("recording lookups", zap.Error(err)) },
	})
	if err != nil {
		return err
	}
	s.enforcer = e
	dns := s.cfg.DNS
	dns.Admitter, dns.Recorder, dns.Now, dns.Log = e, lookupRecorder{s.recorder}, s.cfg.Clock.Now, s.cfg.Log
	s.resolver = resolver.New(dns)
	defer s.resolver.Close()
	s.loadRequests()
	defer s.saveRequests()
	if err := s.Refresh(); err != nil {
		return err
	}
	s.readDeclines()

	// The recorder stops last, so that it has every lookup that was answered.
	recording, stopRecording := context.WithCancel(context.WithoutCancel(ctx))
	var recorder errgroup.Group
	recorder.Go(func() error { return s.recorder.Run(recording) })

	g, ctx := errgroup.WithContext(ctx)
	ready := sync.OnceFunc(func() { g.Go(func() error { return s.serveStatus(ctx, socket) }) })
	g.Go(func() error { return e.Run(ctx, s.resolver, ready) })
	g.Go(func() error { return s.followFile(ctx) })
	g.Go(func() error { return Poll(ctx, s.expire) })
	g.Go(func() error {
		return Poll(ctx, func() {
			s.reviewRequests() // The enforcer may have taken a policy at its second try.
			s.saveRequests()
		})
	})
	err = g.Wait()
	stopRecording()
	return errors.Join(err, recorder.Wait())
}

// Refresh enforces the current policy again. An Enforcer calls it from its Run
// when its network has changed.
func (s *Service) Refresh() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.enforce()
}

// enforce compiles the policy for this moment and hands it to the enforcer, from
// which the resolver takes it too. The caller holds s.mu.
func (s *Service) enforce() error {
	if s.learnsAgain { // Once the policy is saved, nothing shows that the record is old.
		s.learnsAgain = false
		s.recorder.SetLearning(false)
	}
	ended, added := s.expiry.review(s.file, s.cfg.Clock, s.trustsWallClock())
	s.unsaved = s.unsaved || added
	// The policy is saved before it is enforced, so that no crash brings back an older and wider one.
	var saving sync.WaitGroup
	saving.Go(s.saveOrEmpty)
	file := s.file
	if s.cfg.Gateway {
		file = file.BehindGateway()
	}
	p := file.Without(func(r policy.Rule) bool { return ended[r] }, s.enforcer.Host()...)
	latest := &compiled{policy: p, advisor: learn.NewAdvisor(p, s.cfg.Gateway), offline: s.file.Offline(), hasEnded: ended}
	latest.ended, latest.endedDigest = api.DescribeEnded(slices.Collect(maps.Keys(ended)))
	saving.Wait()

	if p.Mode() == policy.Learning {
		s.recorder.SetLearning(true) // The record is there before anything passes on its account.
	}
	err := s.enforcer.Enforce(p)
	s.endLearning()
	s.latest.Store(latest)
	s.reviewRequests()
	return err
}

// endLearning drops what was learned if the person's file says that learning is
// over. A policy that only stands in for the file doesn't. The caller holds s.mu.
func (s *Service) endLearning() {
	if s.file.Mode() != policy.Learning && s.faults.current()[api.PartFile] == nil {
		s.recorder.SetLearning(false)
	}
}

// trustsWallClock reports whether setting the clock gains the guest's user nothing. The caller holds s.mu.
func (s *Service) trustsWallClock() bool { return s.cfg.Gateway || !s.file.Locked() }

// expire ends the rules whose time has come, and retries a save that failed.
func (s *Service) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.expiry.due(s.cfg.Clock, s.trustsWallClock()) {
		s.cfg.Log.Info("a temporary rule has ended")
		_ = s.enforce() // The enforcer keeps trying, and status has the error.
	}
	s.save()
}

// RecordConnection logs a connection that passed while learning. An Enforcer may
// call it once it has been given a policy.
func (s *Service) RecordConnection(c policy.Connection) { s.recorder.RecordConnection(c) }

// RecordSent counts the bytes that a request has carried to a host whose requests the gateway reads.
func (s *Service) RecordSent(name policy.Name, bytes uint64) { s.recorder.RecordSent(name, bytes) }

// RecordLoss notes that connections came faster than the enforcer could report them.
func (s *Service) RecordLoss() { s.recorder.NoteGap(api.GapFlood) }

// SetContainers gives the function that tells a container's address from the guest's own.
func (s *Service) SetContainers(isContainer func(netip.Addr) bool) {
	s.recorder.SetContainers(isContainer)
}

// SetSearch tells the recorder the guest's DNS search domains.
func (s *Service) SetSearch(domains []policy.Name) { s.recorder.SetSearch(domains) }

type lookupRecorder struct{ recorder *learn.Recorder }

func (r lookupRecorder) Record(l resolver.Lookup) {
	r.recorder.Record(learn.Record{
		Kind: learn.Lookup, Name: l.Name, Type: l.Type, Client: l.Client,
		Allowed: l.Allowed, Failed: l.Failed, Reason: l.Reason, Addrs: l.Addrs, HasRecords: l.HasRecords, Private: l.Private,
	})
}

// pollInterval is how often the service looks at what sends no events, such as
// a policy file on a mount.
const pollInterval = 250 * time.Millisecond

// Poll calls step four times a second until ctx ends, and returns nil.
func Poll(ctx context.Context, step func()) error {
	for ticker := time.NewTicker(pollInterval); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			step()
		}
	}
}
