package proxy

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/limabean/limabean/firewall/gateway/internal/proxy/echo"
	"github.com/limabean/limabean/policy"
)

// An exchange is one request and its response.
type exchange struct {
	*handler
	w http.ResponseWriter
	// r is changed in place, until its fields are those that will be sent.
	r      *http.Request
	uri    string // the path and the query, as the client wrote them
	upload *upload
	body   io.Reader // what is to be sent; nil for nothing
	// lastRequest says that the server must read no request after this one.
	lastRequest bool
	sending     bool // The transport has been given the body.

	// These belong to the rules step.
	judged   policy.Request
	ruling   policy.Ruling
	held     *held
	reserved int // of the budget, for a push's commands

	// These belong to the secrets step.
	credentials []credential
	values      map[*secret]string // those that the request carries
	filter      *echo.Filter
	byteRange   *byteRange
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.served.Add(1)
	if h.leaf != nil {
		h.leaf.trusted.Store(time.Now().UnixNano())
	}
	x := &exchange{handler: h, w: w, r: r, uri: r.RequestURI}
	if !strings.HasPrefix(x.uri, "/") {
		x.uri = r.URL.RequestURI()
	}
	if r.ContentLength != 0 {
		// Otherwise an early response makes net/http discard part of the upload.
		_ = http.NewResponseController(w).EnableFullDuplex() // Both versions of HTTP support it.
		x.upload = &upload{body: r.Body}
		x.body = x.upload
		defer x.upload.closed.Store(true)
	}
	if !h.requests.acquire(r.Context(), h.conn.Host, h.logWait) {
		x.fail(block(policy.TooManyRequests, http.StatusServiceUnavailable, "the gateway has no room for this request, with %d in progress", sharedRequests))
		return
	}
	defer h.requests.release(h.conn.Host)
	defer h.upstream.trim()
	defer func() {
		x.held.free()
		h.memory.release(x.reserved)
	}()

	for _, step := range []func() error{x.checkHead, x.findCredentials, x.applyRules, x.checkBody, x.swapCredentials, x.forward} {
		if err := step(); err != nil {
			x.fail(err)
			return
		}
	}
}

// hopFields are for one connection (RFC 9110, section 7.6.1).
var hopFields = []string{"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}

func removeHopFields(h http.Header) {
	for _, list := range h["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			h.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopFields {
		delete(h, name)
	}
}

// checkHead makes sure that the request is for this connection's host. It drops
// the fields that won't be sent, so that the later steps judge what will be.
func (x *exchange) checkHead() error {
	r, header := x.r, x.r.Header
	switch host, _ := policy.ParseName((&url.URL{Host: r.Host}).Hostname()); {
	case host != x.conn.Host:
		return block(policy.WrongHost, http.StatusMisdirectedRequest, "this connection is to %s, so a request's Host must be the same", x.conn.Host)
	case r.Method == http.MethodConnect || r.URL.Opaque != "":
		return block(policy.WrongHost, http.StatusForbidden, "%s can't be used as a proxy", x.conn.Host)
	case strings.Contains(x.uri, " ") || !httpguts.ValidHeaderFieldName(r.Method):
		return block(policy.MalformedHTTP, http.StatusBadRequest, "its method or its address has a space")
	}
	upgrade := httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade") && strings.EqualFold(header.Get("Upgrade"), "websocket")
	trailers := httpguts.HeaderValuesContainsToken(header["Te"], "trailers")
	removeHopFields(header)
	if upgrade {
		header["Connection"], header["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
	}
	if trailers {
		header["Te"] = []string{"trailers"}
	}
	// A server may route a request to another site by these.
	delete(header, "Forwarded")
	delete(header, "X-Forwarded-Host")
	// A WebSocket's extensions would hide its messages from both steps.
	delete(header, "Sec-Websocket-Extensions")

	if r.ContentLength < 0 && !takesBody(r.Method) {
		// HTTP/2 may end a request with an empty frame, and HTTP/1 with an empty chunk.
		if start, err := x.peek(1); err != nil {
			return err
		} else if len(start) == 0 {
			x.body, r.ContentLength = nil, 0
		}
	}
	return nil
}

func takesBody(method string) bool {
	return !slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodDelete, http.MethodTrace}, method)
}

// peek returns up to n bytes of the body, which stay to be read.
func (x *exchange) peek(n int64) ([]byte, error) {
	start, err := io.ReadAll(io.LimitReader(x.body, n))
	x.body = io.MultiReader(bytes.NewReader(start), x.body)
	return start, err
}

var requestLine = regexp.MustCompile(`(?im)^\s*[\w-]+[ \t]+\S+[ \t]+HTTP/\d`)

// checkBody is for a body that the server may not expect, and would then read as another request.
func (x *exchange) checkBody() error {
	if x.body == nil || takesBody(x.r.Method) {
		return nil
	}
	x.lastRequest = true
	start, err := x.peek(smallBody)
	if err == nil && requestLine.Match(start) {
		return block(policy.MalformedHTTP, http.StatusForbidden, "it has a request inside its body")
	}
	return err
}

// An upload is a request's body, as the transport reads it from a goroutine of its own.
type upload struct {
	body         io.Reader
	size         atomic.Int64
	done, closed atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	if u.closed.Load() {
		return 0, net.ErrClosed
	}
	n, err := u.body.Read(p)
	if u.size.Add(int64(n)); errors.Is(err, io.EOF) {
		u.done.Store(true)
	}
	return n, err
}
