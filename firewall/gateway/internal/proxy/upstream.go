package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/limabean/limabean/policy"
)

const (
	// staleAfter is how long the first connection waits for a request. A server may
	// have closed an older one, and net/http doesn't retry on a connection that it
	// takes to be new.
	staleAfter = 5 * time.Second
	// keepIdle is how long a connection to a server is kept for another request.
	keepIdle = 90 * time.Second

	// Past manyServers connections to servers, idle ones are closed. Past maxServers, none is opened.
	manyServers = 512
	maxServers  = 1024

	// duplexWindow is what HTTP/2 may buffer of one reply.
	duplexWindow = 1 << 20
)

// An upstream is the server's side of one client connection. No two clients
// share one, so a request goes only to the address that the policy allowed for it.
//
// Requests go by HTTP/1.1, with a connection for each that is in progress. TCP's
// own window then fits the path, and what the guest is slow to take waits at the
// server. HTTP/2's window is fixed and held in memory, so it would be either slow
// over a long path or costly for many downloads. It serves only what needs it.
type upstream struct {
	ctx   context.Context
	proxy *Proxy
	conn  Conn
	url   url.URL  // the scheme, the name and the port
	via   *url.URL // the company's proxy, or nil

	plain, duplex *http.Transport

	mu      sync.Mutex
	first   net.Conn // until a transport takes it
	began   time.Time
	lastUse time.Time // by the wall clock, which runs while a laptop sleeps
}

func newUpstream(ctx context.Context, p *Proxy, c Conn) *upstream {
	u := &upstream{ctx: ctx, proxy: p, conn: c, first: c.Server, began: time.Now(), lastUse: time.Now().Round(0)}
	u.url = url.URL{Scheme: "http", Host: net.JoinHostPort(string(c.Host), strconv.Itoa(int(c.Dest.Port())))}
	if c.TLS {
		u.url.Scheme = "https"
	}
	if p.config.Via != nil && c.LookedUp {
		u.via = p.config.Via(&u.url)
	}
	if u.via != nil && u.first != nil {
		u.first.Close()
		u.first = nil
	}
	u.plain, u.duplex = u.newTransport(false), u.newTransport(true)
	return u
}

func (u *upstream) newTransport(http2 bool) *http.Transport {
	t := &http.Transport{
		Proxy:                  http.ProxyURL(u.via),
		OnProxyConnectResponse: checkTunnel,
		DialContext:            u.dial,
		TLSClientConfig:        &tls.Config{ClientSessionCache: u.proxy.sessions},
		TLSHandshakeTimeout:    headTimeout,
		DisableCompression:     true,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: 4 * maxHead,
		MaxConnsPerHost:        maxStreams,
		MaxIdleConnsPerHost:    maxStreams,
		IdleConnTimeout:        keepIdle,
		Protocols:              new(http.Protocols),
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: duplexWindow},
	}
	if roots := u.proxy.config.Roots; roots != nil && u.conn.TLS {
		t.TLSClientConfig.RootCAs = roots()
	}
	t.Protocols.SetHTTP1(true)
	t.Protocols.SetHTTP2(http2)
	return t
}

func checkTunnel(_ context.Context, _ *url.URL, _ *http.Request, reply *http.Response) error {
	if reply.StatusCode == http.StatusOK {
		return nil
	}
	return block(policy.ProxyFailure(reply.StatusCode), http.StatusBadGateway, "the host computer's proxy refused the connection, with the status %d", reply.StatusCode)
}

func (u *upstream) roundTrip(r *http.Request, duplex bool) (*http.Response, error) {
	if u.slept() {
		u.closeIdle()
	}
	transport, began := u.plain, time.Now()
	if duplex {
		transport = u.duplex
	}
	res, err := transport.RoundTrip(r)
	if err != nil && time.Since(began) > time.Second {
		u.closeIdle() // If the network has changed, they are as dead as this one.
	}
	return res, err
}

// trim closes the idle connections, if there are many in all.
func (u *upstream) trim() {
	if u.proxy.servers.Load() > manyServers {
		u.closeIdle()
	}
}

func (u *upstream) closeIdle() {
	u.plain.CloseIdleConnections()
	u.duplex.CloseIdleConnections()
}

// slept reports whether the last request was so long ago that the idle
// connections would have been closed, had the computer been awake.
func (u *upstream) slept() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	last := u.lastUse
	u.lastUse = time.Now().Round(0)
	return u.lastUse.Sub(last) > keepIdle
}

var errNoRoom = block(policy.TooManyConnections, http.StatusServiceUnavailable, "the gateway has no room for another connection to a server")

// dial connects to the judged address, unless it is asked for the company's proxy.
func (u *upstream) dial(_ context.Context, _, address string) (conn net.Conn, err error) {
	u.mu.Lock()
	conn, u.first = u.first, nil
	u.mu.Unlock()
	if conn != nil && time.Since(u.began) > staleAfter {
		conn.Close()
		conn = nil
	}
	switch n := u.proxy.servers.Add(1); {
	case conn != nil:
	case n > maxServers:
		err = errNoRoom
	case u.via != nil:
		ctx, cancel := context.WithTimeout(u.ctx, headTimeout)
		defer cancel()
		conn, err = u.proxy.config.DialVia(ctx, address)
	default:
		conn, err = u.conn.Dial(u.ctx)
	}
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		err = errNoRoom
	} else if _, failed := errors.AsType[*net.OpError](err); failed && u.via != nil {
		err = block(policy.ProxyDown, http.StatusBadGateway, "the host computer's proxy did not answer")
	}
	if err != nil {
		u.proxy.servers.Add(-1)
		return nil, err
	}
	c := &serverConn{bufferedConn: bufferedConn{Conn: conn}}
	uncount := sync.OnceFunc(func() { u.proxy.servers.Add(-1) })
	stop := context.AfterFunc(u.ctx, func() {
		uncount()
		c.bufferedConn.Close()
	})
	c.closed = func() {
		uncount()
		stop()
	}
	return c, nil
}

// A serverConn is counted until it is closed, and ends with its client's connection.
type serverConn struct {
	bufferedConn
	closed func()
}

func (c *serverConn) Close() error {
	defer c.closed()
	return c.bufferedConn.Close()
}
