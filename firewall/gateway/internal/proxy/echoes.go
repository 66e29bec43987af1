package proxy

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/limabean/limabean/firewall/gateway/internal/proxy/echo"
	"github.com/limabean/limabean/policy"
)

// decoders are the content codings in which an echo can be seen. Servers are offered no others.
var decoders = map[string]echo.Decoder{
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

// watchForEchoes changes what in a request could hide an echo in its response.
func (x *exchange) watchForEchoes() {
	header := x.r.Header
	if !x.config.Secrets.config.OtherCredentials {
		header.Del("Cookie")
	}
	header.Del("Grpc-Accept-Encoding")
	if accepted, ok := header["Accept-Encoding"]; ok {
		header.Set("Accept-Encoding", readableEncodings(accepted))
	}
	x.filter, x.byteRange = x.site.echoes.Filter(), widenRange(x.r, x.site.echoes.Forms().Longest())
}

func (x *exchange) unreadable(what string) error {
	return block(policy.UnreadableReply, http.StatusBadGateway, "the server answered with %s, which the gateway can't check", what)
}

// noteRejection makes the next request read a source again, if the server refused its value.
func (x *exchange) noteRejection(res *http.Response) {
	if res.StatusCode == http.StatusUnauthorized {
		for s, value := range x.values {
			s.source.Rejected(value)
		}
	}
}

// hideInFields does nothing unless the host is a secret's.
func (x *exchange) hideInFields(h http.Header) {
	if x.filter == nil || len(h) == 0 {
		return
	}
	x.filter.Header(h)
	// HTTP/3, or another host, would go round the proxy.
	h.Del("Alt-Svc")
	if !x.config.Secrets.config.OtherCredentials {
		// A session's cookie is as good as the token that it was given for.
		h.Del("Set-Cookie")
	}
}

// hideEchoes returns the body for the client, and makes res describe it.
func (x *exchange) hideEchoes(res *http.Response) (io.Reader, error) {
	x.hideInFields(res.Header)
	x.hideInFields(res.Trailer) // Their names are passed on with the head.
	if x.filter == nil || x.r.Method == http.MethodHead || res.Body == http.NoBody {
		return res.Body, nil
	}
	body, err := x.filterBody(res)
	if res.ContentLength < 0 {
		res.Header.Del("Content-Length")
	} else {
		res.Header.Set("Content-Length", strconv.FormatInt(res.ContentLength, 10))
	}
	return body, err
}

func (x *exchange) filterBody(res *http.Response) (io.Reader, error) {
	coding := strings.ToLower(strings.Join(res.Header["Content-Encoding"], ","))
	encoded := coding != "" && coding != "identity"
	switch grpc := res.Header.Get("Grpc-Encoding"); {
	case encoded && (decoders[coding] == nil || x.isByteRange(res)), grpc != "" && grpc != "identity":
		return nil, x.unreadable("a kind of compression")
	case encoded:
		return x.filterCompressed(res, decoders[coding])
	case x.isByteRange(res):
		return x.narrowRange(res)
	case strings.HasPrefix(res.Header.Get("Content-Type"), "application/grpc"):
		x.filter.KeepLength = true // A gRPC message states its own length.
	case res.ContentLength > smallBody || res.ContentLength >= 0 && x.filter.SameLength():
		x.filter.KeepLength = true
	case res.ContentLength >= 0:
		// A small body is read first, so that its placeholders can have their own length.
		whole, err := io.ReadAll(res.Body)
		whole = x.filter.Next(whole, true)
		res.ContentLength = int64(len(whole))
		return bytes.NewReader(whole), err
	}
	return x.filter.Reader(res.Body), nil
}

// filterCompressed passes on the server's own bytes, since a client may check
// their hash, unless they hold an echo. Then it passes on the decoded text.
func (x *exchange) filterCompressed(res *http.Response, open echo.Decoder) (io.Reader, error) {
	compressed := io.Reader(res.Body)
	// Events may be far apart, and nobody checks their bytes.
	if !strings.HasPrefix(res.Header.Get("Content-Type"), "text/event-stream") {
		checked := x.filter.Compressed(res.Body, open)
		switch err := checked.Start(); {
		case err == nil:
			return lateEchoes{checked}, nil
		case !errors.Is(err, echo.ErrFound):
			return nil, x.unreadable("compressed data that is damaged or cut short")
		}
		compressed = checked.Rewind()
	}
	res.Header.Del("Content-Encoding")
	res.ContentLength = -1
	return x.filter.Reader(&lazyReader{open: open, src: compressed}), nil
}

// lateEchoes makes a block of an echo that comes when the body is already under way.
type lateEchoes struct{ io.Reader }

func (l lateEchoes) Read(p []byte) (int, error) {
	n, err := l.Reader.Read(p)
	if errors.Is(err, echo.ErrFound) {
		err = block(policy.EchoedSecret, http.StatusBadGateway, "its compressed reply held the secret's value")
	}
	return n, err
}

// A lazyReader puts off a decoder's first read, so that the head isn't held back for it.
type lazyReader struct {
	open         echo.Decoder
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
