package service

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall"
)

// An endpoint is one socket that the service should have.
type endpoint struct {
	network string // "udp" or "tcp"
	addr    netip.AddrPort
}

// listeners are the open endpoints, each with the function that closes it.
type listeners struct {
	serving sync.WaitGroup
	mu      sync.Mutex
	open    map[endpoint]context.CancelFunc
}

func (l *listeners) names() (names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for e := range l.open {
		if e.addr.Port() == firewall.DNSPort && e.network == "udp" {
			names = append(names, e.addr.String())
		}
	}
	slices.Sort(names)
	return names
}

// listen opens the endpoints that are missing, and closes those whose address
// is gone. The caller holds s.mu.
func (s *service) listen(ctx context.Context) {
	s.listeners.mu.Lock()
	defer s.listeners.mu.Unlock()
	unwanted := maps.Clone(s.listeners.open)
	var errs []error
	for _, addr := range networkOf(s.links).Listeners {
		dns, check := netip.AddrPortFrom(addr, firewall.DNSPort), netip.AddrPortFrom(addr, firewall.CheckPort)
		for _, e := range []endpoint{{"udp", dns}, {"tcp", dns}, {"tcp", check}} {
			if delete(unwanted, e); s.listeners.open[e] == nil {
				errs = append(errs, s.open(ctx, e))
			}
		}
	}
	for _, closeIt := range unwanted {
		closeIt()
	}
	s.faults.set(faultListen, errors.Join(errs...))
}

// open serves an endpoint until it is closed or fails. The caller holds s.listeners.mu.
func (s *service) open(ctx context.Context, e endpoint) error {
	serve, err := s.bind(ctx, e)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	s.listeners.open[e] = cancel
	s.listeners.serving.Go(func() {
		defer cancel()
		if err := serve(ctx); err != nil {
			s.faults.set(faultListen, err) // until it is opened again
		}
		s.listeners.mu.Lock()
		defer s.listeners.mu.Unlock()
		delete(s.listeners.open, e)
	})
	return nil
}

func (s *service) bind(ctx context.Context, e endpoint) (serve func(context.Context) error, err error) {
	config := net.ListenConfig{Control: freeBind}
	config.SetMultipathTCP(false) // its sockets don't give the original destination
	if e.network == "udp" {
		conn, err := config.ListenPacket(ctx, e.network, e.addr.String())
		return func(ctx context.Context) error { return s.resolver.ServeUDP(ctx, conn.(*net.UDPConn)) }, err
	}
	l, err := config.Listen(ctx, e.network, e.addr.String())
	if e.addr.Port() == firewall.CheckPort {
		return func(ctx context.Context) error { return s.checker.Serve(ctx, l.(*net.TCPListener)) }, err
	}
	return func(ctx context.Context) error { return s.resolver.ServeTCP(ctx, l) }, err
}

// freeBind allows an IPv6 address that is still tentative, as a new bridge's are.
func freeBind(_, _ string, c syscall.RawConn) error {
	var err error
	controlErr := c.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	return errors.Join(controlErr, err)
}

// listenStatus makes the status socket, which appears already open to every user.
func listenStatus(path string) (net.Listener, error) {
	temporary := filepath.Join(filepath.Dir(path), ".sock")
	if err := os.Remove(temporary); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	l, err := net.Listen("unix", temporary)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(temporary, 0o666), os.Rename(temporary, path)); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}
