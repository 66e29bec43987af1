//go:build linux

// Package uplink joins a tap device to the computer's network with
// gvisor-tap-vsock's user-mode stack. It carries TCP and UDP over IPv4, and
// answers DNS at the gateway from the computer's own resolver settings.
//
// It leaves the policy to the firewall, but for one thing: it is what turns the
// gateway's address into the computer's loopback, and does so only on given ports.
package uplink

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/containers/gvisor-tap-vsock/pkg/services/dns"
	"github.com/containers/gvisor-tap-vsock/pkg/services/forwarder"
	"github.com/containers/gvisor-tap-vsock/pkg/tap"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/limabean/limabean/policy"
)

// The two ends of the link, as in a Lima VM.
var (
	Gateway = netip.MustParseAddr("192.168.5.2")
	Client  = netip.MustParseAddr("192.168.5.15")
)

// MTU is the link's. Connections end in the stack, so the outside never sees it.
const MTU = 65520

const (
	nic        = 1
	gatewayMAC = "02:4c:42:00:00:02"
	// A forwarder drops SYNs while 10 of its dials are pending, and package
	// managers open far more connections than that at once.
	tcpForwarders = 127
)

// An Uplink lasts as long as its process: the library's parts can't be stopped.
type Uplink struct {
	stack     *stack.Stack
	link      *tap.LinkEndpoint
	device    device
	hostPorts policy.Ports
}

// New returns the uplink for a tap device, given as a blocking descriptor. The
// gateway leads to the computer's loopback on hostPorts.
func New(tapFD int, hostPorts policy.Ports) (*Uplink, error) {
	link, err := tap.NewLinkEndpoint(false, MTU, gatewayMAC, Gateway.String(), nil)
	if err != nil {
		return nil, err
	}
	u := &Uplink{link: link, device: device(tapFD), hostPorts: hostPorts}
	link.Connect(u.device)
	u.stack = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	u.forward()
	for _, err := range []tcpip.Error{
		u.stack.CreateNIC(nic, link),
		u.stack.AddProtocolAddress(nic, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: address(Gateway).WithPrefix()}, stack.AddressProperties{}),
		// The stack stands in for every address outside.
		u.stack.SetPromiscuousMode(nic, true),
		u.stack.SetSpoofing(nic, true),
	} {
		if err != nil {
			return nil, errors.New(err.String())
		}
	}
	u.stack.AddRoute(tcpip.Route{Destination: address(Client).WithPrefix().Subnet(), NIC: nic})
	return u, nil
}

func address(a netip.Addr) tcpip.Address { return tcpip.AddrFrom4(a.As4()) }

// forward turns new flows into sockets of this process. The stack refuses those
// that a handler turns down.
func (u *Uplink) forward() {
	nat, natLock := map[tcpip.Address]tcpip.Address{address(Gateway): tcpip.AddrFrom4([4]byte{127, 0, 0, 1})}, new(sync.Mutex)
	streams := make([]*tcp.Forwarder, tcpForwarders)
	for i := range streams {
		streams[i] = forwarder.TCP(u.stack, nat, natLock, false)
	}
	u.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, func(id stack.TransportEndpointID, p *stack.PacketBuffer) bool {
		return u.carries(destination(id)) && streams[id.RemotePort%tcpForwarders].HandlePacket(id, p)
	})
	datagrams := forwarder.UDP(u.stack, nat, natLock, false)
	u.stack.SetTransportProtocolHandler(udp.ProtocolNumber, func(id stack.TransportEndpointID, p *stack.PacketBuffer) bool {
		return u.carries(destination(id)) && datagrams.HandlePacket(id, p)
	})
}

func destination(id stack.TransportEndpointID) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4(id.LocalAddress.As4()), id.LocalPort)
}

// carries reports whether to may be dialled. Loopback, unspecified, multicast
// and link-local addresses would each mean the computer or its own link.
func (u *Uplink) carries(to netip.AddrPort) bool {
	if to.Addr() != Gateway {
		return to.Addr().IsGlobalUnicast()
	}
	ports := u.hostPorts
	return slices.Contains(ports.Named, to.Port()) || ports.All && !slices.Contains(ports.Except, to.Port())
}

// Serve carries traffic, and returns only when a part has failed.
func (u *Uplink) Serve() error {
	at := tcpip.FullAddress{NIC: nic, Addr: address(Gateway), Port: 53}
	packets, udpErr := gonet.DialUDP(u.stack, &at, nil, ipv4.ProtocolNumber)
	listener, tcpErr := gonet.ListenTCP(u.stack, at, ipv4.ProtocolNumber)
	if err := errors.Join(udpErr, tcpErr); err != nil {
		return err
	}
	names, err := dns.New(packets, listener, nil)
	if err != nil {
		return err
	}
	parts := []func() error{names.Serve, names.ServeTCP, u.receive}
	failed := make(chan error, len(parts))
	for _, part := range parts {
		go func() { failed <- part() }()
	}
	return <-failed
}

// receive hands the device's frames to the stack.
func (u *Uplink) receive() error {
	frame := make([]byte, header.EthernetMinimumSize+MTU)
	for {
		n, err := unix.Read(int(u.device), frame)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("reading the tap device: %w", err)
		}
		if n > header.EthernetMinimumSize {
			p := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame[header.EthernetMinimumSize:n])})
			u.link.DeliverNetworkPacket(header.Ethernet(frame).Type(), p)
			p.DecRef()
		}
	}
}

// A device is the tap. With one peer, it takes the place of the library's
// switch, which copies each frame.
type device int

// DeliverNetworkPacket sends a frame to the client. Like any link, it may lose it.
func (d device) DeliverNetworkPacket(_ tcpip.NetworkProtocolNumber, p *stack.PacketBuffer) {
	_, _ = unix.Writev(int(d), p.AsSlices())
}

// Flush waits until what the client has sent is passed on, or ctx ends.
func (u *Uplink) Flush(ctx context.Context) {
	for ctx.Err() == nil {
		open, queued := u.backlog()
		if open == 0 {
			return
		}
		// An empty queue's last bytes may still be on their way to the socket.
		time.Sleep(5 * time.Millisecond)
		if queued == 0 {
			return
		}
	}
}

// backlog counts the flows that may yet pass something on, and the bytes that wait.
func (u *Uplink) backlog() (open, queued int) {
	for _, registered := range u.stack.RegisteredEndpoints() {
		e, ok := registered.(tcpip.Endpoint)
		if !ok {
			continue
		}
		if _, err := e.GetRemoteAddress(); err == nil {
			n, _ := e.GetSockOptInt(tcpip.ReceiveQueueSizeOption)
			open, queued = open+1, queued+n
		}
	}
	return open, queued
}
