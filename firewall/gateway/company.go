package gateway

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"github.com/limabean/limabean/policy"
)

// maxProxyReply bounds the head of a proxy's reply to CONNECT.
const maxProxyReply = 16 << 10

// A proxyError is a failure of the company's proxy, with its reason for the log.
type proxyError struct {
	reason policy.Reason
	err    error
}

func (e *proxyError) Error() string { return fmt.Sprintf("%s: %v", e.reason, e.err) }
func (e *proxyError) Unwrap() error { return e.err }

// companyProxy returns the proxy that leads to dest, or nil. The computer itself is
// reached directly, and so is an address that NO_PROXY has, or has a name of.
func (g *Gateway) companyProxy(dest netip.AddrPort) *url.URL {
	target := &url.URL{Scheme: "https", Host: dest.String()}
	if dest.Port() == 80 {
		target.Scheme = "http"
	}
	proxy := g.cfg.Proxies.For(target)
	if proxy == nil || dest.Addr() == g.cfg.Router || g.knownOwn(dest.Addr()) {
		return nil
	}
	if slices.ContainsFunc(g.ledger.Names(dest.Addr()), func(name policy.Name) bool {
		target.Host = net.JoinHostPort(string(name), strconv.Itoa(int(dest.Port())))
		return g.cfg.Proxies.For(target) == nil
	}) {
		return nil
	}
	return proxy
}

// dialThrough asks a proxy for a tunnel to the address that the policy has judged.
// With a name, the proxy might find another.
func (g *Gateway) dialThrough(ctx context.Context, proxy *url.URL, dest netip.AddrPort) (*net.TCPConn, error) {
	conn, err := g.dialSocket(ctx, proxy.Host)
	if err != nil {
		return nil, &proxyError{policy.ProxyDown, err}
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	status, err := requestTunnel(conn, proxy.User, dest)
	switch {
	case !stop():
		err = &proxyError{policy.ProxyRefused, ctx.Err()}
	case err != nil:
		err = &proxyError{policy.ProxyRefused, err}
	case status/100 != 2:
		err = &proxyError{policy.ProxyFailure(status), errors.New(http.StatusText(status))}
	default:
		return conn, nil
	}
	conn.Close()
	return nil, err
}

// requestTunnel reads no further than the reply's head, since the server's first bytes may follow it.
func requestTunnel(conn net.Conn, user *url.Userinfo, dest netip.AddrPort) (status int, err error) {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", dest)
	if user != nil {
		password, _ := user.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return 0, err
	}
	var head []byte
	for next := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); head = append(head, next[0]) {
		if len(head) == maxProxyReply {
			return 0, errors.New("its reply is too long")
		}
		if _, err := io.ReadFull(conn, next); err != nil {
			return 0, err
		}
	}
	reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), nil)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	return reply.StatusCode, nil
}
