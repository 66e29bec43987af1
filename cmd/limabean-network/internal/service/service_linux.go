// Package service is `limabean-network serve`: it wires the policy, the
// resolver, the firewall, the name check and the record together.
package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/limabean/limabean/cmd/limabean-network/internal/namecheck"
	"github.com/limabean/limabean/cmd/limabean-network/internal/netwatch"
	"github.com/limabean/limabean/firewall"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/resolver"
)

type service struct {
	opts  options
	clock Clock
	log   *zap.Logger

	firewall *firewall.Firewall
	resolver *resolver.Resolver
	checker  *namecheck.Checker
	recorder *learn.Recorder

	reading chan struct{} // held while the policy file is read; taken before mu

	// mu makes one change at a time.
	mu      sync.Mutex
	read    stamp // of the policy file when it was last read
	file    *policy.File
	unsaved bool // the state folder lacks file or time
	time    ratchet
	policy  *policy.Policy
	links   netwatch.Links
	search  []policy.Name

	// What status reads, without mu.
	listeners    listeners
	faults       faults
	given, shown atomic.Pointer[shown]
	upstreams    atomic.Pointer[[]netip.AddrPort]
	fromSaved    atomic.Bool
	reloads      atomic.Uint64
}

// serve runs until ctx ends. It leaves the rules in place.
func serve(ctx context.Context, opts options, clock Clock, log *zap.Logger) (err error) {
	s := &service{opts: opts, clock: clock, log: log, reading: make(chan struct{}, 1)}
	s.faults.log, s.listeners.open = log, map[endpoint]context.CancelFunc{}
	if s.links, err = netwatch.ReadLinks(); err != nil {
		return fmt.Errorf("listing the interfaces: %w", err)
	}
	if i := slices.IndexFunc(opts.upstreams, s.isSelf); i >= 0 {
		return fmt.Errorf("--upstream %s is this service itself", opts.upstreams[i])
	}
	if err := s.firstPolicy(); err != nil {
		return err
	}
	if s.firewall, err = firewall.Open(firewall.Config{StateDir: opts.stateDir, Uptime: clock.Uptime, Report: s.recordPacket, Log: log}); err != nil {
		return err
	}
	defer s.firewall.Close()
	if err := s.assemble(); err != nil {
		return err
	}
	defer s.resolver.Close()
	return s.run(ctx)
}

func (s *service) isSelf(server netip.AddrPort) bool {
	return server.Port() == firewall.DNSPort && slices.Contains(networkOf(s.links).Listeners, server.Addr())
}

// firstPolicy takes the host's file or, failing that, the last good one.
func (s *service) firstPolicy() error {
	var savedErr error
	s.file, s.time, savedErr = loadPolicy(s.opts.stateDir)
	file, at, err := readWhole(s.opts.policy, s.file, pause)
	s.read = at
	switch {
	case err == nil:
		s.take(file, at)
	case errors.Is(savedErr, fs.ErrNotExist):
		return fmt.Errorf("%w; there is no saved policy either, so nothing was changed", err)
	case savedErr != nil:
		return fmt.Errorf("%w; the saved policy is no use either (%w), so nothing was changed", err, savedErr)
	default:
		s.fromSaved.Store(true)
		s.faults.set(faultFile, err)
	}
	return nil
}

// assemble makes the parts around the firewall.
func (s *service) assemble() (err error) {
	if err := errors.Join(os.MkdirAll(s.opts.runDir, 0o755), os.MkdirAll(s.opts.stateDir, 0o755)); err != nil {
		return err
	}
	s.recorder, err = learn.Open(learn.Config{
		RunDir: s.opts.runDir, StateDir: s.opts.stateDir, Now: s.clock.Now,
		OnError: func(err error) { s.log.Error("recording lookups", zap.Error(err)) },
	})
	if err != nil {
		return err
	}
	s.resolver = resolver.New(resolver.Config{Admitter: s.firewall, Recorder: s, Control: firewall.MarkUpstream, Now: s.clock.Now, Log: s.log})
	s.checker = namecheck.New(namecheck.Config{
		Admitted: s.firewall.Admitted, Control: firewall.MarkChecked, Refused: s.recordRefusal, VM: s.vmName, Log: s.log,
	})
	return nil
}

// run puts the rules in, then the listeners, then the status socket, and keeps them up.
func (s *service) run(ctx context.Context) error {
	socket := filepath.Join(s.opts.runDir, "status.sock")
	_ = os.Remove(socket) // a killed service's
	defer os.Remove(socket)
	if err := s.enforce(); err != nil {
		return err
	}
	// The recorder stops last, so that it has every lookup that was answered.
	recording, stopRecording := context.WithCancel(context.WithoutCancel(ctx))
	var recorder errgroup.Group
	recorder.Go(func() error { return s.recorder.Run(recording) })

	g, ctx := errgroup.WithContext(ctx)
	s.tend(ctx)
	g.Go(func() error { return s.firewall.Run(ctx) })
	g.Go(func() error { return s.followFile(ctx) })
	g.Go(func() error { return netwatch.FollowLinks(ctx, func() error { return s.relink(ctx) }) })
	g.Go(func() error { return every(ctx, pollEvery, func() { s.tend(ctx) }) })
	g.Go(func() error {
		l, err := listenStatus(socket)
		if err != nil {
			return err
		}
		status := s.Status()
		s.log.Info("serving", zap.String("mode", string(status.Mode)), zap.Int("rules", status.Rules), zap.Strings("listeners", status.Listeners))
		if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
			s.log.Warn("can't tell systemd that the service is ready", zap.Error(err))
		}
		return api.Serve(ctx, l, s)
	})
	err := g.Wait()
	s.listeners.serving.Wait()
	stopRecording()
	return errors.Join(err, recorder.Wait())
}
