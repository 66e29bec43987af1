//go:build linux

package lab

import (
	"context"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/policy/setup"
)

// ComputerAddr is the address of the computer that a gateway runs on.
var ComputerAddr = netip.MustParseAddr("192.0.2.15")

var gatewayFor = map[Program]Program{Network: GatewayProgram, PlainNetwork: PlainGateway, Labserve: Labgateway}

// NewBehindGateway makes a lab whose guest has no network but a gateway's. The
// guest is set up as DHCP would leave it.
//
//	guest                        computer                        internet
//	eth0 (tap) ---- Card ---- limabean-gateway    eth0 -------- wire
//	192.168.5.15                                  192.0.2.15    192.0.2.2
func NewBehindGateway(t T, link Link) *Lab {
	t.Helper()
	l := &Lab{Guest: NewHost(t), Computer: NewHost(t), Internet: NewInternet(t), Resolver: netip.AddrPortFrom(Gateway, 53), t: t}
	l.Zone, l.Upstream = l.Internet.Zone, l.startUpstream(Recursive)

	l.Computer.Addr4 = ComputerAddr
	l.Internet.join("wire", l.Computer)
	l.Internet.addAddresses("wire", "192.0.2.2/24")
	l.Computer.addAddresses("eth0", "192.0.2.15/24")
	l.Computer.routeVia(netip.MustParseAddr("192.0.2.2"))
	l.Computer.Sysctl("net/ipv4/ping_group_range", "0 0") // Most systems let users ping.
	l.Computer.SetNameservers(l.Upstream.Addr.Addr())

	l.Guest.Addr4, l.Card = setup.GuestAddr, newCard(l.Guest, link)
	l.Guest.addAddresses("eth0", "192.168.5.15/24")
	l.Guest.routeVia(Gateway)
	l.Guest.SetFile("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n192.168.5.2 host.lima.internal\n")
	l.Guest.SetNameservers(Gateway)
	return l
}

// Keeper returns the state of a running gateway's keeper.
func (s *Service) Keeper() control.Keeper {
	s.t.Helper()
	k, err := control.AskKeeper(context.Background(), s.RunDir)
	check(s.t, err)
	return k
}

// KillWorker ends a gateway's worker with SIGKILL, and waits until the next is ready.
func (s *Service) KillWorker() {
	s.t.Helper()
	last := s.Keeper().Worker
	s.killProcess(last)
	Eventually(s.t, "another worker", func() bool { next := s.Keeper().Worker; return next != 0 && next != last })
}

func (s *Service) killProcess(pid int) {
	s.t.Helper()
	if pid <= 0 {
		s.t.Fatalf("the gateway has no worker")
	}
	_ = unix.Kill(pid, unix.SIGKILL) // It may have ended with its keeper.
	Eventually(s.t, "the worker to end", func() bool { return unix.Kill(pid, 0) != nil })
}
