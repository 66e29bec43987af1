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
func (l *link) serverMaySpeakFirst() bool {
	if !l.checked && l.relay.config.Intercepts == nil || !inspect.WebPort(l.Dest.Port()) {
		return true
	}
	if !l.relay.decide(l.Dest, inspect.Use{Port: l.Dest.Port(), SSH: true}).Allowed {
		return false
	}
	_ = l.Client.SetReadDeadline(time.Now().Add(bannerDelay)) // This fails only on a closed link.
	err := l.Client.WaitRead()
	_ = l.Client.SetReadDeadline(time.Time{})
	return errors.Is(err, os.ErrDeadlineExceeded)
}

// connect dials the server unless the link came with one, and reports whether
// the link goes on.
func (l *link) connect(ready bool) bool {
	server := l.Server
	if server != nil {
		l.down.src = server
		return true
	}
	server, peer, err := l.dial(ready)
	l.mu.Lock()
	wanted := !l.closed && !l.explained
	if err == nil && !l.mayFallBackTo(peer) { // The policy changed during the dial.
		server.Reset()
		err = net.ErrClosed
	}
	if err == nil && wanted {
		l.Server, l.down.src, l.peer = server, server, peer
		l.updateTimeout()
		l.changed.Broadcast()
	}
	l.mu.Unlock()
	switch {
	case err == nil && !wanted:
		server.Reset()
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		l.abandon(policy.TooManyConnections)
	case err != nil && wanted:
		l.reset()
	}
	return err == nil && wanted
}

// awaitServer sets l.up.dst, dialling if nobody has, and reports whether the
// link goes on. Only the goroutine of l.up calls it.
func (l *link) awaitServer() bool {
	if !l.down.started {
		l.down.started = true
		if !l.connect(true) {
			return false
		}
		l.workers.Go(l.runDown)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.Server == nil && !l.closed {
		l.changed.Wait()
	}
	l.up.dst = l.Server
	return !l.closed
}

// dial connects to the destination. The client's connect has already succeeded,
// so it won't try the name's other addresses itself. If the destination fails or
// is silent, dial tries them as the client would have, and keeps the first that answers.
func (l *link) dial(ready bool) (Conn, netip.AddrPort, error) {
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	var mu sync.Mutex
	var winner Conn
	var peer netip.AddrPort
	try := func(to netip.AddrPort) error {
		conn, err := l.relay.config.Dial(ctx, to, ready)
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
		l.tryFallbacks(ctx, firstFailed, try)
	}
	timer := time.AfterFunc(fallbackDelay, fallBack)
	err := try(l.Dest)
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
func (l *link) tryFallbacks(ctx context.Context, firstFailed <-chan struct{}, try func(netip.AddrPort) error) {
	var tries sync.WaitGroup
	defer tries.Wait()
	r, previous := l.relay, firstFailed
	for _, to := range l.fallbacks(ctx) {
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
func (l *link) fallbacks(ctx context.Context) []netip.AddrPort {
	ledger := l.relay.config.Ledger
	if ledger == nil {
		return nil
	}
	dest, port := l.Dest.Addr(), l.Dest.Port()
	names := slices.DeleteFunc(ledger.Names(dest), func(name policy.Name) bool {
		return !l.relay.decide(l.Dest, inspect.Use{Name: name, Port: port}).Allowed
	})
	if len(names) == 0 {
		return nil
	}
	if len(names) > 1 {
		select {
		case name := <-l.named:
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
		case addr == dest || !l.mayFallBackTo(to):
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

// mayFallBackTo reports whether the policy lets the link use another address.
// An unchecked link may use only one that needs no check either.
func (l *link) mayFallBackTo(to netip.AddrPort) bool {
	if to == l.Dest {
		return true
	}
	d := l.relay.decide(to, inspect.Use{})
	return d.Allowed && (l.checked || !d.Inspect)
}
