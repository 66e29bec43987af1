package relay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/limabean/limabean/firewall/internal/inspect"
	"github.com/limabean/limabean/policy"
)

const (
	// fallbackDelay is how long an address may be silent before the next is
	// tried beside it. curl waits as long, and RFC 8305 suggests 250 ms.
	fallbackDelay = 200 * time.Millisecond
	maxFallbacks  = 32 // addresses tried after the first
	// nameDelay is how long to wait for a name that would choose the fallbacks.
	nameDelay = 100 * time.Millisecond
	// bannerDelay is how long a silent client on a web port is taken for a web
	// client, if it could also be an ssh client that awaits the server's banner.
	bannerDelay = time.Second
)

// serverMaySpeakFirst reports whether the server must be dialled before any of
// the client's bytes have passed.
func (s *session) serverMaySpeakFirst() bool {
	if s.check == unchecked && s.relay.config.Intercepts == nil || !inspect.WebPort(s.Dest.Port()) {
		return true
	}
	if !s.relay.decide(s.Dest, inspect.Use{Port: s.Dest.Port(), SSH: true}).Allowed {
		return false
	}
	_ = s.Client.SetReadDeadline(time.Now().Add(bannerDelay)) // This fails only on a closed session.
	err := s.Client.WaitRead()
	_ = s.Client.SetReadDeadline(time.Time{})
	return errors.Is(err, os.ErrDeadlineExceeded)
}

// connect dials the server unless the session came with one, and reports whether
// the session goes on.
func (s *session) connect(ready bool) bool {
	server := s.Server
	if server != nil {
		s.down.src = server
		return true
	}
	server, peer, err := s.dial(ready)
	s.mu.Lock()
	wanted := s.state < explained
	if err == nil && !s.mayFallBackTo(peer) { // The policy changed during the dial.
		server.Reset()
		err = net.ErrClosed
	}
	if err == nil && wanted {
		s.Server, s.down.src, s.peer = server, server, peer
		s.updateTimeout()
		s.changed.Broadcast()
	}
	s.mu.Unlock()
	switch {
	case err == nil && !wanted:
		server.Reset()
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		s.abandon(policy.TooManyConnections)
	case err != nil && wanted:
		s.reset()
	}
	return err == nil && wanted
}

// awaitServer sets s.up.dst, dialling if nobody has, and reports whether the
// session goes on. Only the goroutine of s.up calls it.
func (s *session) awaitServer() bool {
	if !s.down.started {
		s.down.started = true
		if !s.connect(true) {
			return false
		}
		s.workers.Go(s.runDown)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.Server == nil && s.state != closed {
		s.changed.Wait()
	}
	s.up.dst = s.Server
	return s.state != closed
}

// dial connects to the destination. The client's connect has already succeeded,
// so it won't try the name's other addresses itself. If the destination fails or
// is silent, dial tries them as the client would have, and keeps the first that answers.
func (s *session) dial(ready bool) (Conn, netip.AddrPort, error) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	var mu sync.Mutex
	var winner Conn
	var peer netip.AddrPort
	try := func(to netip.AddrPort) error {
		conn, err := s.relay.config.Dial(ctx, to, ready)
		mu.Lock()
		defer mu.Unlock()
		if err == nil && winner == nil {
			winner, peer = conn, to
			cancel()
		} else if err == nil {
			conn.Reset()
		}
		return err
	}

	// Nearly every destination answers, and then no goroutine is started.
	firstFailed, done := make(chan struct{}), make(chan struct{})
	fallBack := func() {
		defer close(done)
		s.tryFallbacks(ctx, firstFailed, try)
	}
	timer := time.AfterFunc(fallbackDelay, fallBack)
	err := try(s.Dest)
	close(firstFailed)
	if !timer.Stop() {
		<-done
	} else if ctx.Err() == nil {
		fallBack()
	}
	if winner == nil {
		return nil, peer, err
	}
	return winner, peer, nil
}

// tryFallbacks starts on one address after another, each as soon as the one
// before has failed or been silent for fallbackDelay. It returns when all have ended.
func (s *session) tryFallbacks(ctx context.Context, firstFailed <-chan struct{}, try func(netip.AddrPort) error) {
	var tries sync.WaitGroup
	defer tries.Wait()
	r, previous := s.relay, firstFailed
	for _, to := range s.fallbacks(ctx) {
		// Dials side by side take descriptors that no limit on connections counts.
		if int(r.fallbacks.Load()) > r.config.MaxConns/8 {
			<-previous
		}
		if ctx.Err() != nil {
			return
		}
		ended := make(chan struct{})
		r.fallbacks.Add(1)
		tries.Go(func() {
			defer close(ended)
			defer r.fallbacks.Add(-1)
			_ = try(to) // The destination's own error is the one that counts.
		})
		select {
		case <-ended:
		case <-time.After(fallbackDelay):
		}
		previous = ended
	}
}

// fallbacks returns the other addresses of the name that the client meant, with
// the families in turn. If several names gave the destination and the client
// doesn't say which it meant, it returns only the addresses that all of them have.
func (s *session) fallbacks(ctx context.Context) []netip.AddrPort {
	ledger := s.relay.config.Ledger
	if ledger == nil {
		return nil
	}
	dest, port := s.Dest.Addr(), s.Dest.Port()
	names := slices.DeleteFunc(ledger.Names(dest), func(name policy.Name) bool {
		return !s.relay.decide(s.Dest, inspect.Use{Name: name, Port: port}).Allowed
	})
	if len(names) == 0 {
		return nil
	}
	if len(names) > 1 {
		select {
		case name := <-s.named:
			if slices.Contains(names, name) {
				names = []policy.Name{name}
			}
		case <-time.After(nameDelay):
		case <-ctx.Done():
		}
	}
	addrs := ledger.Addrs(names[0])
	for _, name := range names[1:] {
		its := ledger.Addrs(name)
		addrs = slices.DeleteFunc(addrs, func(a netip.Addr) bool { return !slices.Contains(its, a) })
	}

	var same, other, order []netip.AddrPort
	for _, addr := range addrs {
		switch to := netip.AddrPortFrom(addr, port); {
		case addr == dest || !s.mayFallBackTo(to):
		case addr.Is4() == dest.Is4():
			same = append(same, to)
		default:
			other = append(other, to)
		}
	}
	for i := range max(len(same), len(other)) {
		for _, family := range [][]netip.AddrPort{other, same} {
			if i < len(family) && len(order) < maxFallbacks {
				order = append(order, family[i])
			}
		}
	}
	return order
}

// mayFallBackTo reports whether the policy lets the session use another address.
// An unchecked session may use only one that needs no check either.
func (s *session) mayFallBackTo(to netip.AddrPort) bool {
	if to == s.Dest {
		return true
	}
	d := s.relay.decide(to, inspect.Use{})
	return d.Allowed && (s.check != unchecked || !d.Inspect)
}
