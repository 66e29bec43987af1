package serve

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall"
)

// An endpoint is one socket that the service should have.
type endpoint struct {
	network string // "udp" or "tcp"
	addr    netip.AddrPort
}

// listen opens the endpoints that are missing, and closes those whose address
// is gone.
func (e *enforcer) listen(ctx context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	unwanted := maps.Clone(e.listeners)
	var errs []error
	for _, addr := range e.listenAt {
		dns, check := netip.AddrPortFrom(addr, firewall.DNSPort), netip.AddrPortFrom(addr, firewall.CheckPort)
		for _, at := range []endpoint{{"udp", dns}, {"tcp", dns}, {"tcp", check}} {
			if delete(unwanted, at); e.listeners[at] == nil {
				errs = append(errs, e.open(ctx, at))
			}
		}
	}
	for _, closeIt := range unwanted {
		closeIt()
	}
	e.service.SetFault("listen", errors.Join(errs...))
}

// open serves an endpoint until it is closed or fails. The caller holds e.mu.
func (e *enforcer) open(ctx context.Context, at endpoint) error {
	serve, err := e.bind(ctx, at)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	e.listeners[at] = cancel
	e.serving.Go(func() {
		defer cancel()
		if err := serve(ctx); err != nil {
			e.service.SetFault("listen", err) // The next poll opens it again.
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.listeners, at)
	})
	return nil
}

func (e *enforcer) bind(ctx context.Context, at endpoint) (serve func(context.Context) error, err error) {
	config := net.ListenConfig{Control: freeBind}
	if at.addr.Port() == firewall.CheckPort {
		config.KeepAlive = -1 // The name check sets its own.
	}
	config.SetMultipathTCP(false) // Its sockets don't give the original destination.
	if at.network == "udp" {
		conn, err := config.ListenPacket(ctx, at.network, at.addr.String())
		return func(ctx context.Context) error { return e.dns.ServePacket(ctx, conn) }, err
	}
	l, err := config.Listen(ctx, at.network, at.addr.String())
	if at.addr.Port() == firewall.CheckPort {
		return func(ctx context.Context) error { return e.checker.Serve(ctx, l.(*net.TCPListener)) }, err
	}
	return func(ctx context.Context) error { return e.dns.ServeTCP(ctx, l) }, err
}

// freeBind allows an IPv6 address that is still tentative, as a new bridge's are.
func freeBind(_, _ string, c syscall.RawConn) error {
	var err error
	controlErr := c.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	return errors.Join(controlErr, err)
}
