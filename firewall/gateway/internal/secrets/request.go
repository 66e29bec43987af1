package secrets

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/limabean/limabean/firewall/gateway/internal/secrets/echo"
	"github.com/limabean/limabean/policy"
)

// maxLogged bounds the method and the path in a [Use].
const maxLogged = 1024

// A handler serves the requests of one connection.
type handler struct {
	proxy     *Proxy
	site      *site
	secure    bool
	transport http.RoundTripper
}

// An exchange is one request that has passed the checks, and its response.
type exchange struct {
	*handler
	values    map[*secret]string // those that the request carries
	filter    *echo.Filter
	byteRange *byteRange
	upload    *upload
}

// A refusal is an answer of the proxy's own. Its text holds nothing that the
// server sent, and no path or command of the host's.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !h.proxy.requests.tryAcquire() {
		h.fail(w, r, refuse(http.StatusServiceUnavailable, "%d requests to secrets' hosts are in progress, which is the limit.", maxRequests))
		return
	}
	defer h.proxy.requests.release()
	r = r.Clone(r.Context())
	x, err := h.admit(r)
	if err != nil {
		h.fail(w, r, err)
		return
	}
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		// Otherwise an early response makes net/http discard part of the upload.
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 always supports it.
		x.upload = &upload{ReadCloser: r.Body}
		r.Body = x.upload
	}
	proxy := httputil.ReverseProxy{
		Rewrite:        x.rewrite,
		Transport:      h.transport,
		ModifyResponse: x.modifyResponse,
		ErrorHandler:   h.fail,
		ErrorLog:       discard,
		FlushInterval:  -1,
		BufferPool:     &buffers,
	}
	proxy.ServeHTTP(&responseWriter{w, x}, r)
}

// admit checks the request, and swaps its placeholders.
func (h *handler) admit(r *http.Request) (*exchange, error) {
	if host, _ := policy.ParseName((&url.URL{Host: r.Host}).Hostname()); host != h.site.name {
		return nil, refuse(http.StatusMisdirectedRequest, "this connection is to %s, which is a secret's host, so a request's Host must be the same.", h.site.name)
	}
	if r.Method == http.MethodConnect || r.URL.Opaque != "" {
		return nil, refuse(http.StatusForbidden, "%s is a secret's host, so it can't be used as a proxy.", h.site.name)
	}
	credentials, other := h.findCredentials(r)
	if other != "" && !h.proxy.config.OtherCredentials {
		return nil, refuse(http.StatusForbidden, "%s is a secret's host, so it takes no other credential, and this request has one in %s.\n"+
			"Use the secret's variable as it is. On the host, --other-credentials lifts this.", h.site.name, other)
	}
	if !h.secure {
		credentials = nil
	}
	// Even an anonymous request can fetch the echo of a value that an earlier gateway sent.
	for _, s := range h.site.secrets {
		s.source.Prime(r.Context())
	}
	x := &exchange{handler: h, values: map[*secret]string{}}
	for _, c := range credentials {
		if x.values[c.secret] == "" {
			value, err := c.secret.source.Value(r.Context())
			if err != nil {
				return nil, refuse(http.StatusBadGateway, "the source of the secret %s has failed, so the request was not sent.\n"+
					"On the host, limabean doctor says why.", c.secret.Name)
			}
			x.values[c.secret] = value
		}
		h.swap(c, x.values[c.secret])
	}
	x.filter = h.site.echoes.Filter()
	for s := range x.values {
		logged := func(text string) string { text = x.filter.String(text); return text[:min(len(text), maxLogged)] }
		h.proxy.config.Used(Use{Secret: s.Name, Method: logged(r.Method), Host: h.site.name, Path: logged(r.URL.EscapedPath())})
	}
	return x, nil
}

// rewrite changes only what could take the value elsewhere, or hide its echo.
func (x *exchange) rewrite(pr *httputil.ProxyRequest) {
	out, header := pr.Out, pr.Out.Header
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", string(x.site.name), pr.In.URL.RawQuery
	if x.secure {
		out.URL.Scheme = "https"
	}
	// ReverseProxy has removed these, and Forwarded and X-Forwarded-Host, by
	// which a server may route a request to another site.
	for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Proto"} {
		if values, ok := pr.In.Header[name]; ok {
			header[name] = values
		}
	}
	if !x.proxy.config.OtherCredentials {
		header.Del("Cookie")
	}
	if !strings.EqualFold(header.Get("Upgrade"), "websocket") {
		header.Del("Upgrade")
		header.Del("Connection")
	}
	header.Del("Sec-WebSocket-Extensions")
	header.Del("Grpc-Accept-Encoding")
	if accepted, ok := header["Accept-Encoding"]; ok {
		header.Set("Accept-Encoding", readableEncodings(accepted))
	}
	x.byteRange = widenRange(out, x.site.echoes.Forms().Longest())
}

// fail never passes on the transport's error, which may quote part of an echo.
func (h *handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	answer, ok := errors.AsType[*refusal](err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		answer = refuse(http.StatusBadGateway, "the host computer doesn't trust the certificate of %s, so the request was not sent.", h.site.name)
	} else if !ok {
		answer = refuse(http.StatusBadGateway, "%s could not be reached, or gave no valid response.", h.site.name)
	}
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		w.Header().Set("Connection", "close")
	}
	http.Error(w, "limabean: "+answer.text, answer.status)
}

// An upload is the body of an HTTP/1 request.
type upload struct {
	io.ReadCloser
	done atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if err != nil {
		u.done.Store(true)
	}
	return n, err
}

const bufferSize = 64 << 10

var buffers bufferPool

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*[bufferSize]byte); ok {
		return b[:]
	}
	return make([]byte, bufferSize)
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*[bufferSize]byte)(b)) }
