package secrets

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/limabean/limabean/policy"
)

const (
	headTimeout = 30 * time.Second // for a handshake, or a request's head
	idleTimeout = 5 * time.Minute
	maxHead     = 64 << 10
	// window is what HTTP/2 may buffer for one stream.
	window = 1 << 20
)

// discard takes net/http's messages, which quote what the server sent.
var discard = log.New(io.Discard, "", 0)

// A Conn is a guest's connection to a secret's host, which the policy has allowed.
type Conn struct {
	Host policy.Name
	TLS  bool
	// Client is still to be read from its first byte, and Server has been sent nothing.
	Client, Server net.Conn
	// Dial makes another connection to the same address and port.
	Dial func(context.Context) (net.Conn, error)
}

// Serve answers the connection's requests until it or ctx ends, and closes both sides.
func (p *Proxy) Serve(ctx context.Context, c Conn) {
	defer c.Client.Close()
	defer c.Server.Close()
	site := p.sites[c.Host]
	if site == nil || !p.conns.tryAcquire() {
		return
	}
	defer p.conns.release()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { c.Client.Close() })

	up := newUpstream(ctx, c, p.config.Roots)
	defer up.transport.CloseIdleConnections()
	batched := newBatchConn(c.Client)
	var writer sync.WaitGroup
	defer writer.Wait()
	defer batched.Close()
	writer.Go(func() {
		batched.run()
		cancel()
	})
	client := net.Conn(batched)
	if c.TLS {
		var err error
		if client, err = handshake(ctx, client, site, up); err != nil {
			return
		}
	}

	server := &http.Server{
		Handler:                      &handler{proxy: p, site: site, secure: c.TLS, transport: up.transport},
		BaseContext:                  func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout:            headTimeout,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               maxHead,
		DisableGeneralOptionsHandler: true,
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: 100, MaxReadFrameSize: 64 << 10},
		Protocols:                    new(http.Protocols),
		ErrorLog:                     discard,
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(c.TLS)
	_ = server.Serve(&oneConnListener{conn: client, done: ctx.Done()}) // It ends only when the listener does.
}

// handshake shakes hands with the server first, so that the client gets the HTTP
// version that it would have got there. If the server's handshake fails, the
// client's goes on, and its request is answered with the reason.
func handshake(ctx context.Context, client net.Conn, site *site, up *upstream) (net.Conn, error) {
	conn := tls.Server(client, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		protocol := up.connect(slices.Contains(hello.SupportedProtos, "h2"))
		cert, err := site.leaf.certificate(time.Now())
		if err != nil {
			return nil, err
		}
		return &tls.Config{Certificates: []tls.Certificate{*cert}, NextProtos: []string{protocol}, SessionTicketsDisabled: true}, nil
	}})
	ctx, cancel := context.WithTimeout(ctx, 2*headTimeout)
	defer cancel()
	return conn, conn.HandshakeContext(ctx)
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
