//go:build linux

package e2e

import (
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

// sendWith sends a query for blocked.test to each place, over UDP and TCP, from
// sockets with an option set. Whether that fails doesn't matter.
func sendWith(t *testing.T, option func(fd int) error, places ...netip.AddrPort) {
	query, err := lab.Question("blocked.test", dns.TypeA).Pack()
	must(t, err)
	dialer := net.Dialer{Timeout: 200 * time.Millisecond, Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			if err := option(int(fd)); err != nil {
				t.Errorf("setting the option: %v", err)
			}
		})
	}}
	for _, to := range places {
		for _, network := range transports {
			if conn, err := dialer.Dial(network, to.String()); err == nil {
				_, _ = conn.Write(query)
				conn.Close()
			}
		}
	}
}

// Any user may bind a socket to the uplink, which sends even local addresses there.
func TestSocketBoundToTheUplinkLeaksNothing(t *testing.T) {
	w := start(t, allowOne)
	var places []netip.AddrPort
	for _, a := range append(blockedAddrs, w.bridge.Addr4, w.bridge.Addr6, w.hosts[1].Addr4, w.Upstream.Addr.Addr(), lab.Resolver.Addr()) {
		places = append(places, at(a, 53), at(a, echoPort))
	}
	// The far end answers for any neighbour, as a careless router would.
	w.Internet.MustRun("ip", "route", "add", "local", "172.17.0.0/16", "dev", "lo")
	must(t, w.Guest.Do(func() error {
		sendWith(t, func(fd int) error { return unix.BindToDevice(fd, "eth0") }, places...)
		return nil
	}))
	if seen := w.wire.Seen(); len(seen) > 0 {
		t.Errorf("packets left the guest: %v", seen)
	}
}

// `ping -m` lets any user mark packets as the service marks its own.
func TestAnotherUsersMarkGetsNoExemption(t *testing.T) {
	const nobody = 65534
	w := start(t, allowOne)
	var switched bool
	must(t, w.Guest.Do(func() error {
		// A socket belongs to its thread's file system user.
		previous, err := unix.SetfsuidRetUid(nobody)
		defer func() { _ = unix.Setfsuid(previous) }()
		now, _ := unix.SetfsuidRetUid(nobody)
		if switched = now == nobody; !switched {
			return err
		}
		for _, mark := range []int{0x4c420001, 0x4c420002} {
			sendWith(t, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, mark) },
				at(blockedAddrs[0], echoPort), at(blockedAddrs[1], echoPort), w.Upstream.Addr)
		}
		return nil
	}))
	if !switched {
		t.Skip("an ordinary user's lab has no second user; run it as root")
	}
	if seen := w.wire.Seen(); len(seen) > 0 {
		t.Errorf("packets left the guest: %v", seen)
	}
}

// With few ports to choose from, the service and a program that asks the
// upstream itself soon use the same one. Neither may inherit the other's flow.
func TestProgramsAndTheServiceMayShareAPortToTheUpstream(t *testing.T) {
	w := start(t, allowOne)
	w.Guest.Sysctl("net/ipv4/ip_local_port_range", "40000 40007")
	for n := range 40 {
		reply, err := w.Guest.Exchange("udp", w.Upstream.Addr, lab.Question(poolName(n), dns.TypeA))
		if err != nil || len(lab.Addresses(reply)) == 0 {
			t.Fatalf("lookup %d: %v, %v", n, reply, err)
		}
	}
	if got := w.service.Status().Counters.Lookups; got != 40 {
		t.Errorf("the service counted %d lookups, want 40", got)
	}
}
