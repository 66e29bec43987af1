//go:build linux

package e2e

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

// A scene is a lab with one container, for tests that hold for every client and
// address family. The names good.test and evil.test share the addresses cdn.
type scene struct {
	*lab.Lab
	t       *testing.T
	clients []*lab.Host // the guest, then the container
	cdn     []netip.Addr
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	s := &scene{Lab: newLab(t, lab.Recursive), t: t}
	s.clients = []*lab.Host{s.Guest, s.Docker().Container()}
	s.cdn = s.name("good.test", "198.51.100.10", "2001:db8::10")
	s.Zone.Set("evil.test", s.cdn...)
	return s
}

// eachLock runs a test unlocked and locked. It is given its policy's first line.
func eachLock(t *testing.T, test func(s *scene, lock string)) {
	t.Parallel()
	t.Run("unlocked", func(t *testing.T) { test(newScene(t), "") })
	if behindGateway(t) {
		return // It checks names either way.
	}
	t.Run("locked", func(t *testing.T) { test(newScene(t), "locked\n") })
}

// name gives a name these addresses, and returns them.
func (s *scene) name(name string, addrs ...string) (parsed []netip.Addr) {
	for _, a := range addrs {
		parsed = append(parsed, netip.MustParseAddr(a))
	}
	s.Zone.Set(name, parsed...)
	return usable(s.Lab, parsed)
}

// paths calls f for every client and address.
func (s *scene) paths(addrs []netip.Addr, f func(*lab.Host, netip.Addr)) {
	for _, client := range s.clients {
		for _, a := range addrs {
			f(client, a)
		}
	}
}

// echo starts TCP and UDP echo servers on each address and port.
func (s *scene) echo(addrs []netip.Addr, ports ...uint16) {
	for _, a := range addrs {
		for _, port := range ports {
			s.Internet.TCP(netip.AddrPortFrom(a, port), lab.Echo)
			s.Internet.UDP(netip.AddrPortFrom(a, port))
		}
	}
}

// open connects, until the test ends.
func (s *scene) open(from *lab.Host, network string, a netip.Addr, port uint16) net.Conn {
	s.t.Helper()
	c, err := from.Dial(network, netip.AddrPortFrom(a, port))
	s.must(err)
	s.t.Cleanup(func() { c.Close() })
	s.must(c.SetDeadline(time.Now().Add(lab.Patience)))
	return c
}

// openAll connects every client to an echo server on each address.
func (s *scene) openAll(addrs []netip.Addr, port uint16) (conns []net.Conn) {
	s.t.Helper()
	s.paths(addrs, func(from *lab.Host, a netip.Addr) { conns = append(conns, s.open(from, "tcp", a, port)) })
	s.wantAlive(conns...)
	return conns
}

func (s *scene) ping(c net.Conn) error {
	s.must(c.SetDeadline(time.Now().Add(lab.Patience)))
	if _, err := io.WriteString(c, "ping\n"); err != nil {
		return err
	}
	got := make([]byte, len("ping\n"))
	if _, err := io.ReadFull(c, got); err != nil {
		return err
	}
	if string(got) != "ping\n" {
		return errors.New("the echo was " + string(got))
	}
	return nil
}

func (s *scene) wantAlive(conns ...net.Conn) {
	s.t.Helper()
	for _, c := range conns {
		if err := s.ping(c); err != nil {
			s.t.Errorf("%s to %s should work: %v", c.LocalAddr(), c.RemoteAddr(), err)
		}
	}
}

// wantCut checks that using each connection fails, and not by timing out.
func (s *scene) wantCut(conns ...net.Conn) {
	s.t.Helper()
	for _, c := range conns {
		if err := s.ping(c); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			s.t.Errorf("%s to %s should be cut: %v", c.LocalAddr(), c.RemoteAddr(), err)
		}
	}
}

// wantOpen checks that every client reaches the echo server on each address.
func (s *scene) wantOpen(network string, addrs []netip.Addr, port uint16) {
	s.t.Helper()
	s.paths(addrs, func(from *lab.Host, a netip.Addr) {
		s.t.Helper()
		c := s.open(from, network, a, port)
		defer c.Close()
		s.wantAlive(c)
	})
}

// wantClosed checks that every client is refused, and that no packet got out.
func (s *scene) wantClosed(wire *lab.Wire, network string, addrs []netip.Addr, port uint16) {
	s.t.Helper()
	before := wire.Seen()
	s.paths(addrs, func(from *lab.Host, a netip.Addr) {
		s.t.Helper()
		c, err := from.Dial(network, netip.AddrPortFrom(a, port))
		if err == nil {
			defer c.Close()
			err = s.ping(c)
		}
		if !lab.Refused(err) && !errors.Is(err, syscall.EHOSTUNREACH) {
			s.t.Errorf("%s from %s to port %d of %s should be refused: %v", network, from.Addr4, port, a, err)
		}
	})
	after := wire.Seen()
	for _, a := range addrs {
		if to := netip.AddrPortFrom(a, port); after[to] != before[to] {
			s.t.Errorf("%d %s packets reached %s", after[to]-before[to], network, to)
		}
	}
}

// wantLogged waits for a connection's row in the log, and checks its reason.
func (s *scene) wantLogged(service *lab.Service, name string, port uint16, reason policy.Reason) (row api.Entry) {
	s.t.Helper()
	lab.Eventually(s.t, "a row for "+name, func() bool {
		rows := service.Log()
		i := slices.IndexFunc(rows, func(e api.Entry) bool { return e.Kind == api.Connection && e.Name == name && e.Port == port })
		if i >= 0 {
			row = rows[i]
		}
		return i >= 0
	})
	if !strings.Contains(string(row.Reason), string(reason)) {
		s.t.Errorf("%s is logged as %q, want %q", name, row.Reason, reason)
	}
	return row
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
