// Package link is the Ethernet between a guest and the gateway's IP stack.
//
// There is one guest with one address, so the link itself answers ARP and DHCP,
// and lets only that address's unicast TCP and UDP into the stack. It also does
// what a card's offloads would: it merges the segments that arrive together,
// and splits and checksums those that leave.
package link

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// A mac is an Ethernet address.
type mac = [6]byte

var (
	routerMAC    = mac{0x02, 0x4c, 0x42, 0x00, 0x00, 0x02}
	broadcastMAC = mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
)

// Config is what a Link needs. Its functions must not block.
type Config struct {
	// Guest is the guest's address, with the length of its subnet.
	Guest  netip.Prefix
	Router netip.Addr
	// Window is told of a TCP segment before it is delivered. It returns
	// the most that one may bring to the connection, and whether the handshake is over.
	Window func(id stack.TransportEndpointID, sequence uint32, payload int) (size int, established bool)
	// Filled is called after a segment that took half of that or more was delivered.
	Filled func(stack.TransportEndpointID)
	// Heard is called when the guest's Ethernet address becomes known or changes.
	Heard func()
	// Ping is given each echo request that is not for the router, and reports
	// whether it passed. Unsupported is told of each packet of another protocol.
	Ping        func(dest netip.Addr, id uint16, message []byte) bool
	Unsupported func(dest netip.Addr)
}

// MinWindow is the payload that any TCP segment may have.
const MinWindow = 4 << 10

// A Link is a stack's link endpoint. Its devices come and go, one at a time.
type Link struct {
	cfg        Config
	guest      netip.Addr
	dispatcher stack.NetworkDispatcher

	device    atomic.Pointer[Device]
	guestMAC  atomic.Pointer[mac]
	receiving atomic.Bool // a batch is on its way into the stack
	watched   atomic.Bool // Stuck has been called during that batch
	merged    merger
	queue     queue
	nextID    atomic.Uint32 // of the IP packets that the link builds
}

// New returns a Link with no device.
func New(cfg Config) *Link {
	l := &Link{cfg: cfg, guest: cfg.Guest.Addr()}
	l.queue.wake = make(chan struct{}, 1)
	return l
}

// Serve carries frames until ctx ends or d fails, and closes d.
func (l *Link) Serve(ctx context.Context, d *Device) error {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { d.file.Close() })
	var writer sync.WaitGroup
	defer writer.Wait()
	defer cancel()

	l.guestMAC.Store(nil)
	l.device.Store(d)
	defer l.device.Store(nil)
	writer.Go(func() { l.transmit(ctx, d) })
	l.askForGuest() // A guest that outlived the last worker may have nothing to say.
	for {
		batch, err := d.read()
		if err != nil {
			return err
		}
		l.receive(batch)
	}
}

// GuestMAC returns the Ethernet address that last used the guest's IP address, or nil.
func (l *Link) GuestMAC() net.HardwareAddr {
	if known := l.guestMAC.Load(); known != nil {
		return net.HardwareAddr(known[:])
	}
	return nil
}

// Busy reports whether frames from the guest have yet to reach the stack.
func (l *Link) Busy() bool {
	d := l.device.Load()
	return d != nil && (d.readable() || l.receiving.Load())
}

// Stuck reports whether the batch that is being received already was at the last call.
func (l *Link) Stuck() bool { return l.watched.Swap(true) && l.receiving.Load() }

// The methods below make a Link a stack.LinkEndpoint and a stack.GSOEndpoint.
// The stack sees bare IP packets.

func (l *Link) MTU() uint32 {
	if d := l.device.Load(); d != nil {
		return uint32(d.mtu)
	}
	return 1500
}

// Capabilities has the stack trust checksums, since no wire can have damaged a frame.
func (l *Link) Capabilities() stack.LinkEndpointCapabilities {
	return stack.CapabilityRXChecksumOffload
}

// GSOMaxSize leaves room for the headers in an IP packet's 16-bit length.
func (l *Link) GSOMaxSize() uint32                      { return 1<<16 - 1 - header.IPv4MinimumSize }
func (l *Link) SupportedGSO() stack.SupportedGSO        { return stack.HostGSOSupported }
func (l *Link) Attach(d stack.NetworkDispatcher)        { l.dispatcher = d }
func (l *Link) IsAttached() bool                        { return l.dispatcher != nil }
func (l *Link) ARPHardwareType() header.ARPHardwareType { return header.ARPHardwareNone }
func (l *Link) LinkAddress() tcpip.LinkAddress          { return "" }
func (l *Link) MaxHeaderLength() uint16                 { return 0 }
func (l *Link) ParseHeader(*stack.PacketBuffer) bool    { return true }
func (l *Link) AddHeader(*stack.PacketBuffer)           {}
func (l *Link) SetMTU(uint32)                           {}
func (l *Link) SetLinkAddress(tcpip.LinkAddress)        {}
func (l *Link) SetOnCloseAction(func())                 {}
func (l *Link) Wait()                                   {}
func (l *Link) Close()                                  {}
