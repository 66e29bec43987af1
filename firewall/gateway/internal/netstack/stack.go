// Package netstack ends a guest's TCP connections and UDP datagrams in gVisor's
// IP stack, whatever their destination, and bounds the memory that this takes.
// It decides nothing and opens no socket.
package netstack

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/limabean/limabean/firewall/gateway/internal/link"
	"github.com/limabean/limabean/firewall/internal/fair"
)

const (
	nic = 1
	// handshakeTimeout is how long the guest has to complete a handshake.
	handshakeTimeout = 10 * time.Second
)

// Config is what a Stack needs. All functions but Connect and Slowed are called by
// the link's reader, so they delay every frame while they run.
type Config struct {
	// Guest is the guest's address, with the length of its subnet.
	Guest  netip.Prefix
	Router netip.Addr
	// Journal is a file that outlasts the process. The connections that an earlier
	// Stack left in it are reset as soon as the guest is heard from.
	Journal *os.File
	// MaxPending bounds the requests that are waiting for a verdict, a server or
	// the guest's last ACK. Past it a SYN is dropped, and the guest sends it again.
	MaxPending int
	// Screen sees each SYN first. If it reports false, the guest gets a reset.
	Screen func(dest netip.AddrPort) bool
	// Connect is called on its own goroutine, before the SYN is answered.
	Connect func(*Request)
	// Datagram is given each UDP datagram, with the guest's port. It may keep payload.
	Datagram func(dest netip.AddrPort, port uint16, payload []byte)
	// Ping is given each echo request that is not for the router, and reports
	// whether it passed. Unsupported is told of each packet of another protocol.
	Ping        func(dest netip.Addr, id uint16, message []byte) bool
	Unsupported func(dest netip.Addr)
	// Slowed is told once of a connection that has carried much through the smallest
	// buffer, for lack of memory. It is called by that connection's reader or writer.
	Slowed func(dest netip.AddrPort)
}

// A Stack is safe for concurrent use.
type Stack struct {
	*link.Link
	cfg                       Config
	stack                     *stack.Stack
	forwarder                 *tcp.Forwarder
	sending, receiving, usual budget
	started                   time.Time
	journal                   journal
	endpoints                 sync.Map // of *endpoint, by its ID
	// sequences has the sequence number of the last SYN from each of the guest's
	// ports, which the stack's requests don't tell. An error must quote it.
	sequences [1 << 16]atomic.Uint32

	holdersMu sync.Mutex                      // taken after an endpoint's mu
	holders   fair.Table[struct{}, *endpoint] // those whose receive buffer has the usual size
}

// New returns a Stack whose link has no device yet.
func New(cfg Config) (*Stack, error) {
	s := &Stack{cfg: cfg, started: time.Now(), journal: journal{file: cfg.Journal}}
	s.sending.left, s.receiving.left, s.usual.left = bufferBudget, bufferBudget, usualBudget
	s.Link = link.New(link.Config{
		Guest: cfg.Guest, Router: cfg.Router, Window: s.window, Filled: s.offerWindow, Ping: cfg.Ping, Unsupported: cfg.Unsupported,
		// The guest answers each challenge with an ACK, and the stack resets what it doesn't know.
		Heard: sync.OnceFunc(func() { s.journal.replay(s.Challenge) }),
	})
	s.stack = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	var failed error
	check := func(err tcpip.Error) { failed = errors.Join(failed, goError(err)) }
	for _, option := range []tcpip.SettableTransportProtocolOption{
		&tcpip.TCPReceiveBufferSizeRangeOption{Min: minBuffer, Default: minBuffer, Max: maxBuffer},
		&tcpip.TCPSendBufferSizeRangeOption{Min: minBuffer, Default: minBuffer, Max: maxBuffer},
		// The link neither reorders nor delays packets, so RACK's timers are only
		// a cost, and TIME-WAIT would only keep the guest from reusing a port.
		new(tcpip.TCPRecovery(0)),
		new(tcpip.TCPTimeWaitTimeoutOption(0)),
		// A closed connection is forgotten once the guest has all of it, even if the guest never closes.
		new(tcpip.TCPLingerTimeoutOption(0)),
	} {
		check(s.stack.SetTransportProtocolOption(tcp.ProtocolNumber, option))
	}
	s.forwarder = tcp.NewForwarder(s.stack, minBuffer, cfg.MaxPending, func(r *tcp.ForwarderRequest) { cfg.Connect(&Request{s, r}) })
	s.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, s.handleSegment)
	s.stack.SetTransportProtocolHandler(udp.ProtocolNumber, s.handleDatagram)

	check(s.stack.CreateNIC(nic, s.Link))
	check(s.stack.AddProtocolAddress(nic, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: link.Address(cfg.Router).WithPrefix()}, stack.AddressProperties{}))
	// The stack stands in for every address.
	check(s.stack.SetPromiscuousMode(nic, true))
	check(s.stack.SetSpoofing(nic, true))
	s.stack.AddRoute(tcpip.Route{Destination: link.Address(cfg.Guest.Addr()).WithPrefix().Subnet(), NIC: nic})
	return s, failed
}

// Close resets every connection and stops the stack. The link must have no device.
func (s *Stack) Close() { s.stack.Destroy() }

// handleSegment gets the segments of unknown connections. If it reports false,
// the stack sends a reset.
func (s *Stack) handleSegment(id stack.TransportEndpointID, p *stack.PacketBuffer) bool {
	segment := header.TCP(p.TransportHeader().Slice())
	opening := segment.Flags()&(header.TCPFlagSyn|header.TCPFlagAck|header.TCPFlagRst|header.TCPFlagFin) == header.TCPFlagSyn
	if opening {
		s.sequences[id.RemotePort].Store(segment.SequenceNumber())
	}
	return opening && id.LocalPort != 0 && id.RemotePort != 0 && s.cfg.Screen(destination(id)) && s.forwarder.HandlePacket(id, p)
}

func (s *Stack) handleDatagram(id stack.TransportEndpointID, p *stack.PacketBuffer) bool {
	size := int(header.UDP(p.TransportHeader().Slice()).Length()) - header.UDPMinimumSize
	if size >= 0 && size <= p.Data().Size() && id.LocalPort != 0 {
		s.cfg.Datagram(destination(id), id.RemotePort, p.Data().AsRange().Capped(size).ToSlice())
	}
	return true
}

func destination(id stack.TransportEndpointID) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4(id.LocalAddress.As4()), id.LocalPort)
}

func (s *Stack) find(id stack.TransportEndpointID) (*tcp.Endpoint, bool) {
	ep, ok := s.stack.FindTransportEndpoint(ipv4.ProtocolNumber, tcp.ProtocolNumber, id, nic).(*tcp.Endpoint)
	return ep, ok
}

// window counts a segment, and returns its connection's largest window. The stack
// offers half of the receive buffer, and keeps the rest for its overhead.
func (s *Stack) window(id stack.TransportEndpointID, sequence uint32, payload int) (size int, established bool) {
	if found, ok := s.endpoints.Load(id); ok {
		e := found.(*endpoint)
		e.expect(sequence, payload)
		return int(e.receiveSize.Load() / 2), e.established.Load()
	}
	return link.MinWindow, true // The stack answers with a reset.
}

// offerWindow sends a window update if the connection has room. The stack frees a
// segment only when its delivery has returned. If it was read before that, the stack
// saw no room and sent none, and the guest would wait 200 ms before it asked.
func (s *Stack) offerWindow(id stack.TransportEndpointID) {
	// Before the endpoint is established, nothing reads from it.
	if found, ok := s.endpoints.Load(id); ok && found.(*endpoint).established.Load() {
		e := found.(*endpoint)
		_, update := e.OnSetReceiveBufferSize(e.receiveSize.Load(), 0) // This changes no size.
		update()
	}
}

// A Request is a SYN that has yet to be answered. Exactly one of Accept, Refuse,
// Unreachable and Drop must be called.
type Request struct {
	stack   *Stack
	request *tcp.ForwarderRequest
}

// Dest returns the address that the guest is connecting to.
func (r *Request) Dest() netip.AddrPort { return destination(r.request.ID()) }

// Refuse sends a reset.
func (r *Request) Refuse() { r.request.Complete(true) }

// Unreachable answers as a router does that can't reach the host, or else its whole network.
func (r *Request) Unreachable(network bool) {
	id, code := r.request.ID(), header.ICMPv4HostUnreachable
	if network {
		code = header.ICMPv4NetUnreachable
	}
	r.Drop()
	r.stack.RefuseSYN(code, destination(id), id.RemotePort, r.stack.sequences[id.RemotePort].Load())
}

// Drop forgets the SYN, so the guest sends it again.
func (r *Request) Drop() { r.request.Complete(false) }

// Accept completes the handshake.
func (r *Request) Accept(ctx context.Context) (*Conn, error) {
	id := r.request.ID()
	defer r.request.Complete(false)
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	defer context.AfterFunc(ctx, func() {
		if ep, ok := r.stack.find(id); ok {
			ep.Abort()
		}
	})()
	c := &Conn{ep: r.stack.newEndpoint(id, destination(id))}
	ep, err := r.request.CreateEndpoint(&c.events)
	if err != nil {
		c.ep.release()
		return nil, goError(err)
	}
	c.init(ep)
	return c, nil
}

// Dial connects from the router to a port of the guest.
func (s *Stack) Dial(ctx context.Context, port uint16) (*Conn, error) {
	c := new(Conn)
	ep, err := s.stack.NewEndpoint(tcp.ProtocolNumber, ipv4.ProtocolNumber, &c.events)
	if err != nil {
		return nil, goError(err)
	}
	defer context.AfterFunc(ctx, ep.Abort)()
	router, guest := link.Address(s.cfg.Router), link.Address(s.cfg.Guest.Addr())
	if err := ep.Bind(tcpip.FullAddress{NIC: nic, Addr: router}); err != nil {
		ep.Close()
		return nil, goError(err)
	}
	local, _ := ep.GetLocalAddress() // TCP's never fails.
	c.ep = s.newEndpoint(stack.TransportEndpointID{LocalAddress: router, LocalPort: local.Port, RemoteAddress: guest, RemotePort: port},
		netip.AddrPortFrom(s.cfg.Guest.Addr(), port))
	err = ep.Connect(tcpip.FullAddress{NIC: nic, Addr: guest, Port: port})
	if _, started := err.(*tcpip.ErrConnectStarted); started {
		err = c.awaitConnected(ep)
	}
	if err != nil {
		ep.Close()
		c.ep.release()
		return nil, errors.Join(ctx.Err(), goError(err))
	}
	c.init(ep)
	return c, nil
}

func goError(err tcpip.Error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.String())
}
