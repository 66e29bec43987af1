package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limabean/limabean/policy"
)

const (
	headTimeout = 30 * time.Second // for a handshake, or a request's head
	idleTimeout = 5 * time.Minute
	maxHead     = 64 << 10

	// A client that hangs up this soon after the handshake, with no more than an alert, has rejected the certificate.
	verifyTime = 2 * time.Second
	maxAlert   = 40

	maxStreams = 100
	// streamWindow is what an HTTP/2 upload may have in the proxy. The connection's
	// window holds every stream's, so that one which waits can't stall the others.
	streamWindow = 64 << 10
)

// discard takes net/http's messages, which quote what the server sent.
var discard = log.New(io.Discard, "", 0)

// A Conn is a guest's connection, which the policy has allowed for Host.
type Conn struct {
	Host policy.Name
	TLS  bool
	From netip.Addr
	Dest netip.AddrPort
	// LookedUp says that an allowed lookup of Host gave Dest's address. Only then is a company's
	// proxy given the name, since it would resolve any other to an address that nobody has judged.
	LookedUp bool
	// Client is still to be read from its first byte, and Server, which may be nil, has been sent nothing.
	Client, Server net.Conn
	// Dial makes another connection to the same address and port.
	Dial func(context.Context) (net.Conn, error)
}

// A handler serves the requests of one connection.
type handler struct {
	*Proxy
	conn     Conn
	site     *site // nil unless the host is a secret's
	upstream *upstream
	leaf     *leaf // nil for plain HTTP

	served atomic.Int64 // the requests that have reached ServeHTTP
}

// Serve answers the connection's requests until it or outer ends, and closes both sides.
func (p *Proxy) Serve(outer context.Context, c Conn) {
	defer c.Client.Close()
	p.clients.Add(1)
	defer p.clients.Add(-1)
	if c.Server != nil {
		defer c.Server.Close()
	}
	ctx, cancel := context.WithCancel(outer)
	defer cancel()
	context.AfterFunc(ctx, func() { c.Client.Close() })

	h := &handler{Proxy: p, conn: c, site: p.config.Secrets.site(c.Host), upstream: newUpstream(ctx, p, c)}
	defer h.upstream.closeIdle()
	counted := &countedConn{Conn: c.Client}
	batched := newBatchConn(counted)
	var writer sync.WaitGroup
	defer writer.Wait()
	defer batched.Close()
	writer.Go(func() {
		batched.run()
		cancel()
	})
	if !c.TLS {
		h.serve(ctx, batched, false)
		return
	}

	began := time.Now()
	client, err := h.handshake(ctx, batched)
	if h.leaf == nil {
		if ctx.Err() == nil {
			h.config.Refused(h.refusal(nil, policy.MalformedTLS))
		}
		return
	}
	quiet := !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled)
	if err == nil {
		shaken, before := time.Now(), counted.read.Load()
		h.serve(ctx, client, client.ConnectionState().NegotiatedProtocol == "h2")
		quiet = outer.Err() == nil && counted.read.Load()-before <= maxAlert && time.Since(shaken) < verifyTime
	}
	// Most clients that reject the certificate send an alert. Node and git verify
	// it after the handshake, and then just hang up. So does a client that opened
	// more connections than it needed, but that one has used another meanwhile.
	alerted := err != nil && !counted.ended.Load()
	if quiet && h.served.Load() == 0 && (alerted || h.leaf.trusted.Load() < began.UnixNano()) {
		h.config.Refused(h.refusal(nil, policy.CertificateRejected))
	}
}

// handshake sets h.leaf once it has been shown to the client.
func (h *handler) handshake(ctx context.Context, client net.Conn) (*tls.Conn, error) {
	conn := tls.Server(client, &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (_ *tls.Certificate, err error) {
			if h.leaf, err = h.authority.certificate(h.conn.Host, time.Now()); err != nil {
				return nil, err
			}
			return &h.leaf.Certificate, nil
		},
		NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	})
	ctx, cancel := context.WithTimeout(ctx, headTimeout)
	defer cancel()
	return conn, conn.HandshakeContext(ctx)
}

// serve runs an HTTP server for the one connection.
func (h *handler) serve(ctx context.Context, client net.Conn, http2 bool) {
	server := &http.Server{
		Handler:                      h,
		BaseContext:                  func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout:            headTimeout,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               maxHead,
		DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10,
			MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: maxStreams * streamWindow,
		},
		Protocols: new(http.Protocols),
		ErrorLog:  discard,
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(http2)
	h.logUnserved(server, http2)
	_ = server.Serve(&oneConnListener{conn: client, done: ctx.Done()}) // It ends only when the listener does.
}

// A countedConn notes how much the client has sent, and whether it has hung up.
type countedConn struct {
	net.Conn
	read  atomic.Int64
	ended atomic.Bool
}

func (c *countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.read.Add(int64(n)); err != nil {
		c.ended.Store(true)
	}
	return n, err
}

// A oneConnListener gives an http.Server one connection, and fails once that is done.
type oneConnListener struct {
	conn net.Conn
	done <-chan struct{}
	once sync.Once
}

func (l *oneConnListener) Accept() (conn net.Conn, err error) {
	if l.once.Do(func() { conn = l.conn }); conn != nil {
		return conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *oneConnListener) Close() error   { return nil }
func (l *oneConnListener) Addr() net.Addr { return l.conn.LocalAddr() }
