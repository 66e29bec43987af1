package secrets

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// maxSmallBody is the longest body that may be read before its head is passed on.
const maxSmallBody = 16 << 10

// decoders are the content codings in which an echo can be seen. Servers are offered no others.
var decoders = map[string]func(io.Reader) (io.Reader, error){
	"gzip":    func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	"x-gzip":  func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	"deflate": func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
}

func readableEncodings(accepted []string) string {
	var kept []string
	for item := range strings.SplitSeq(strings.Join(accepted, ","), ",") {
		if coding, _, _ := strings.Cut(item, ";"); decoders[strings.ToLower(strings.TrimSpace(coding))] != nil {
			kept = append(kept, strings.TrimSpace(item))
		}
	}
	if kept == nil {
		return "identity"
	}
	return strings.Join(kept, ", ")
}

func (x *exchange) unreadable(what string) error {
	return refuse(http.StatusBadGateway, "%s answered with %s, in which the secret's value could come back unseen.", x.site.name, what)
}

func (x *exchange) modifyResponse(res *http.Response) error {
	if res.StatusCode == http.StatusUnauthorized {
		for s, value := range x.values {
			s.source.Rejected(value)
		}
	}
	x.filterHeader(res.Header)
	switch {
	case res.StatusCode == http.StatusSwitchingProtocols:
		return x.filterWebSocket(res)
	case res.Request.Method == http.MethodHead, res.Body == http.NoBody:
		return nil
	}
	// The announcement of trailers is passed on with the head.
	x.filterHeader(res.Trailer)
	body, err := x.filterBody(res)
	if err != nil {
		return err
	}
	if res.ContentLength < 0 {
		res.Header.Del("Content-Length")
	} else {
		res.Header.Set("Content-Length", strconv.FormatInt(res.ContentLength, 10))
	}
	original := res.Body
	res.Body = readCloser{body, func() error {
		// ReverseProxy reads the trailers just after it closes the body.
		defer func() { x.filterHeader(res.Trailer) }()
		return original.Close()
	}}
	return nil
}

func (x *exchange) filterHeader(h http.Header) {
	x.filter.Header(h)
	// HTTP/3, or another host, would go round the proxy.
	h.Del("Alt-Svc")
	if !x.proxy.config.OtherCredentials {
		// A session's cookie is as good as the token that it was given for.
		h.Del("Set-Cookie")
	}
}

// filterBody returns the body for the client, and sets its length in res.
func (x *exchange) filterBody(res *http.Response) (io.Reader, error) {
	coding := strings.ToLower(strings.Join(res.Header["Content-Encoding"], ","))
	encoded := coding != "" && coding != "identity"
	switch grpc := res.Header.Get("Grpc-Encoding"); {
	case encoded && (decoders[coding] == nil || x.isByteRange(res)), grpc != "" && grpc != "identity":
		return nil, x.unreadable("a kind of compression")
	case encoded:
		res.Header.Del("Content-Encoding")
		res.ContentLength = -1
		return x.filter.Reader(&lazyReader{open: decoders[coding], src: res.Body}), nil
	case x.isByteRange(res):
		return x.narrowRange(res)
	case strings.HasPrefix(res.Header.Get("Content-Type"), "application/grpc"), res.ContentLength >= 0 && x.filter.SameLength():
		// A gRPC message states its own length.
		x.filter.KeepLength = true
		return x.filter.Reader(res.Body), nil
	}
	// The new length is known only if the whole body has come already.
	var start []byte
	if 0 <= res.ContentLength && res.ContentLength <= maxSmallBody {
		start = make([]byte, res.ContentLength)
		n, _ := res.Body.Read(start) // The next Read repeats an error.
		if n == len(start) {
			whole := x.filter.Next(start, true)
			res.ContentLength = int64(len(whole))
			return io.MultiReader(bytes.NewReader(whole), x.filter.Reader(res.Body)), nil
		}
		start = start[:n]
	}
	res.ContentLength = -1
	return x.filter.Reader(io.MultiReader(bytes.NewReader(start), res.Body)), nil
}

func (x *exchange) filterWebSocket(res *http.Response) error {
	conn, ok := res.Body.(io.ReadWriteCloser)
	if !ok || !strings.EqualFold(res.Header.Get("Upgrade"), "websocket") || len(res.Header["Sec-Websocket-Extensions"]) > 0 {
		return x.unreadable("a protocol other than plain WebSocket")
	}
	res.Status = "" // Only in a 101 would the server's reason phrase be passed on.
	res.Body = struct {
		io.Reader
		io.WriteCloser
	}{x.filter.WebSocket(conn), conn}
	return nil
}

// A responseWriter sees what ReverseProxy doesn't show to ModifyResponse.
type responseWriter struct {
	http.ResponseWriter
	x *exchange
}

func (w *responseWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *responseWriter) WriteHeader(status int) {
	h := w.Header()
	if status < http.StatusOK {
		w.x.filterHeader(h)
	} else if w.x.upload != nil && !w.x.upload.done.Load() {
		// The rest of the upload may never be read, and no request can follow it.
		h.Set("Connection", "close")
	}
	if _, ok := h["Content-Type"]; !ok {
		h["Content-Type"] = nil // This stops net/http from guessing one.
	}
	w.ResponseWriter.WriteHeader(status)
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }

// A lazyReader puts off a decoder's first read, so that the head isn't held back for it.
type lazyReader struct {
	open         func(io.Reader) (io.Reader, error)
	src, decoder io.Reader
}

func (l *lazyReader) Read(p []byte) (int, error) {
	if l.decoder == nil {
		decoder, err := l.open(l.src)
		if err != nil {
			return 0, err
		}
		l.decoder = decoder
	}
	return l.decoder.Read(p)
}
