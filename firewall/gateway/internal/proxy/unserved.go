package proxy

import (
	"bytes"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/limabean/limabean/policy"
)

// handlerDelay is the most that an HTTP/2 handler should take to start. A client
// can cancel its request before then, and that is no refusal.
const handlerDelay = 500 * time.Millisecond

// logUnserved has the server log the requests that net/http refuses by itself,
// because their head is too large, too slow or malformed.
func (h *handler) logUnserved(server *http.Server, http2 bool) {
	refused := func() { h.config.Refused(h.refusal(nil, policy.MalformedHTTP)) }
	// The connection is active while it has a request. HTTP/2's preface counts as one.
	active, preface, before := false, http2, int64(0)
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch {
		case state == http.StateActive:
			active, before = true, h.served.Load()
			return
		case !active:
		case preface:
			preface = false
		case h.served.Load() != before:
		case http2:
			served := before
			time.AfterFunc(handlerDelay, func() {
				if h.served.Load() == served {
					refused()
				}
			})
		default:
			refused()
		}
		active = false
	}
	if http2 {
		server.ErrorLog = log.New(connectionErrors(refused), "", 0)
	}
}

// connectionErrors is called when net/http logs that it ends an HTTP/2 connection
// for a client's fault, such as a head far past the limit. It has no other hook for that.
type connectionErrors func()

func (report connectionErrors) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("http2: server connection error")) {
		report()
	}
	return len(line), nil
}
