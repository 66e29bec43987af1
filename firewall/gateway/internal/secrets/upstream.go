package secrets

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"sync"
	"time"
)

// staleAfter is how long the first connection waits for a request. A server may
// have closed an older one, and net/http doesn't retry on a connection that it
// takes to be new.
const staleAfter = 5 * time.Second

// An upstream is the server's side of one client connection. No two clients
// share one, so a request goes only to the address that the policy allowed for it.
type upstream struct {
	ctx       context.Context
	conn      Conn
	tls       *tls.Config
	transport *http.Transport

	mu      sync.Mutex
	first   net.Conn // until the transport takes it
	firstAt time.Time
}

func newUpstream(ctx context.Context, c Conn, roots *x509.CertPool) *upstream {
	u := &upstream{ctx: ctx, conn: c, first: c.Server, firstAt: time.Now()}
	u.tls = &tls.Config{ServerName: string(c.Host), RootCAs: roots, NextProtos: []string{"http/1.1"}}
	u.transport = &http.Transport{
		DisableCompression:     true,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: 4 * maxHead,
		Protocols:              new(http.Protocols),
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: window, MaxReadFrameSize: 64 << 10},
		DialContext:            u.dial,
		DialTLSContext:         u.dial,
	}
	u.transport.Protocols.SetHTTP1(true)
	return u
}

// connect starts TLS on the first connection, and returns the protocol to speak with the client.
func (u *upstream) connect(offerHTTP2 bool) (protocol string) {
	config := u.tls.Clone()
	if offerHTTP2 {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	conn, err := u.startTLS(u.first, config)
	if err != nil {
		u.first = nil // The first request dials again, and reports the error.
		return "http/1.1"
	}
	u.first, u.firstAt = conn, time.Now()
	if conn.ConnectionState().NegotiatedProtocol != "h2" {
		return "http/1.1"
	}
	// A burst of requests waits for the one connection, and doesn't dial one each.
	u.tls, u.transport.MaxConnsPerHost = config, 1
	u.transport.Protocols.SetHTTP2(true)
	return "h2"
}

func (u *upstream) startTLS(conn net.Conn, config *tls.Config) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(u.ctx, headTimeout)
	defer cancel()
	secure := tls.Client(bufferedConn{conn, bufio.NewReaderSize(conn, bufferSize)}, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secure, nil
}

func (u *upstream) dial(context.Context, string, string) (net.Conn, error) {
	u.mu.Lock()
	first := u.first
	u.first = nil
	u.mu.Unlock()
	if first != nil {
		if time.Since(u.firstAt) < staleAfter {
			return first, nil
		}
		first.Close()
	}
	raw, err := u.conn.Dial(u.ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(u.ctx, func() { raw.Close() })
	conn := &watchedConn{raw, func() { stop() }}
	if !u.conn.TLS {
		return conn, nil
	}
	return u.startTLS(conn, u.tls)
}

// A watchedConn reports that it has been closed.
type watchedConn struct {
	net.Conn
	closed func()
}

func (c *watchedConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}
