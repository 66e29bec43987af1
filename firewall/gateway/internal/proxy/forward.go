package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// headDelay is how long a response's head waits for the body, to go with it in one write.
const headDelay = 2 * time.Millisecond

// forward sends the request, and passes the response on. It returns an error
// only while the client can still be told of it.
func (x *exchange) forward() error {
	var mu sync.Mutex // The transport may report an interim response after it has given up.
	answered := false
	trace := &httptrace.ClientTrace{Got1xxResponse: func(status int, fields textproto.MIMEHeader) error {
		mu.Lock()
		defer mu.Unlock()
		if !answered {
			x.hideInFields(http.Header(fields))
			maps.Copy(x.w.Header(), fields)
			x.w.WriteHeader(status)
			clear(x.w.Header())
		}
		return nil
	}}
	out := x.outgoing().WithContext(httptrace.WithClientTrace(x.r.Context(), trace))
	x.sending = true
	res, err := x.upstream.roundTrip(out, x.needsHTTP2())
	mu.Lock()
	answered = true
	mu.Unlock()
	x.countSent()
	if err != nil {
		return err
	}
	defer res.Body.Close()
	x.noteRejection(res)
	if res.StatusCode == http.StatusSwitchingProtocols {
		return x.relayWebSocket(res)
	}
	removeHopFields(res.Header)
	body, err := x.hideEchoes(res)
	if err != nil {
		return err
	}
	x.respond(res, body)
	return nil
}

// needsHTTP2 finds gRPC, and any other request whose body may wait for its reply.
func (x *exchange) needsHTTP2() bool {
	return x.r.ProtoMajor == 2 && !x.ruling.ReadOnly() &&
		(x.r.ContentLength < 0 || strings.HasPrefix(x.r.Header.Get("Content-Type"), "application/grpc"))
}

func (x *exchange) outgoing() *http.Request {
	in, target := x.r, x.upstream.url
	path, query, hasQuery := strings.Cut(x.uri, "?")
	target.RawQuery, target.ForceQuery = query, hasQuery
	// An opaque URL is sent as it stands, where a path would be escaped afresh.
	switch {
	case x.upstream.via != nil && !x.conn.TLS:
		target.Opaque = "//" + target.Host + path
		// With this field the company's proxy would answer a TRACE itself, and might echo its login.
		delete(in.Header, "Max-Forwards")
	case !strings.HasPrefix(path, "//"):
		target.Opaque = path
	default:
		target.RawPath = path
		target.Path, _ = url.PathUnescape(path) // net/http has parsed it.
	}
	out := &http.Request{Method: in.Method, URL: &target, Host: in.Host, Header: in.Header, Close: x.lastRequest}
	if x.body != nil {
		out.Body, out.ContentLength = io.NopCloser(x.body), in.ContentLength
		if !x.ruling.ReadOnly() {
			out.Trailer = in.Trailer
		}
	}
	if _, ok := out.Header["User-Agent"]; !ok {
		out.Header["User-Agent"] = nil // This stops net/http from adding its own.
	}
	return out
}

func (x *exchange) respond(res *http.Response, body io.Reader) {
	header := x.w.Header()
	maps.Copy(header, res.Header)
	for _, name := range []string{"Content-Type", "Date"} {
		if _, ok := header[name]; !ok {
			header[name] = nil // This stops net/http from adding one.
		}
	}
	announced := slices.Sorted(maps.Keys(res.Trailer))
	if len(announced) > 0 {
		header["Trailer"] = []string{strings.Join(announced, ", ")}
	}
	x.writeHead(res.StatusCode)
	if err := x.copyBody(body, res.ContentLength >= 0); err != nil {
		if r, ok := errors.AsType[*refusal](err); ok {
			x.report(r)
		}
		panic(http.ErrAbortHandler) // This is how a handler makes the client see that the body was cut short.
	}
	x.hideInFields(res.Trailer)
	for name, values := range res.Trailer {
		if !slices.Contains(announced, name) {
			name = http.TrailerPrefix + name
		}
		header[name] = values
	}
}

func (x *exchange) writeHead(status int) {
	// The rest of an upload may never be read, and then no HTTP/1 request can follow it.
	if x.r.ProtoMajor == 1 && x.upload != nil && !x.upload.done.Load() || x.clients.Load() > manyClients {
		x.w.Header().Set("Connection", "close")
	}
	x.w.WriteHeader(status)
}

// copyBody passes on each piece as it comes. The last piece of a body of known
// length needs no flush, and so goes in one write with the end of the response.
func (x *exchange) copyBody(body io.Reader, knownLength bool) error {
	if body == http.NoBody {
		return nil
	}
	pooled := smallBuffers.Get().(*[smallBuffer]byte)
	defer smallBuffers.Put(pooled)
	buf := pooled[:]
	flusher, flushed := x.w.(http.Flusher), make(chan struct{})
	timer := time.AfterFunc(headDelay, func() {
		flusher.Flush()
		close(flushed)
	})
	n, err := body.Read(buf)
	if !timer.Stop() {
		<-flushed
	}
	for ; ; n, err = body.Read(buf) {
		if _, err := x.w.Write(buf[:n]); err != nil && n > 0 {
			return err
		}
		ended := errors.Is(err, io.EOF)
		if !ended || !knownLength {
			flusher.Flush()
		}
		if ended {
			return nil
		} else if err != nil {
			return err
		}
	}
}
