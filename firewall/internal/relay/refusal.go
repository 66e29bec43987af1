package relay

import (
	"bytes"
	"fmt"
	"net/http"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/limabean/limabean/firewall/internal/inspect"
	"github.com/limabean/limabean/policy"
)

// accessDenied is a fatal TLS alert (RFC 8446, 6).
var accessDenied = []byte{21, 3, 3, 0, 2, 2, 49}

func (l *link) describe(r *inspect.Refusal) policy.Refusal {
	if r.Reason == policy.NotWeb && !inspect.WebPort(l.Dest.Port()) && len(l.stream.Uses()) == 0 {
		r = &inspect.Refusal{Reason: policy.OnlyHTTP, Port: l.Dest.Port()} // Nothing else keeps such a port for the web.
	}
	name := r.Name
	if ledger := l.relay.config.Ledger; ledger != nil && name == "" && r.Port != 0 {
		// ssh gave no name, but a rule for the one that it looked up would let it pass.
		if names := ledger.Names(l.Dest.Addr()); len(names) > 0 {
			name = names[0]
		}
	}
	return policy.Refusal{Name: name, Port: r.Port, Dest: l.Dest, Client: l.From, Reason: r.Reason, Rule: r.Rule}
}

func (l *link) report(r *inspect.Refusal) {
	if refused := l.relay.config.Refused; refused != nil {
		refused(l.describe(r))
	}
}

// refuse records r. The caller holds l.mu.
func (l *link) refuse(r *inspect.Refusal) {
	if l.refusal == nil {
		l.report(r)
	}
	l.refusal, l.intercepted = r, ""
	l.updateTimeout()
}

// explain drops the server and sends the client its refusal, if it has one and
// its earlier requests have been answered.
func (l *link) explain() {
	l.mu.Lock()
	refusal, server, halfClosed := l.refusal, l.Server, l.down.halfClosed
	delivered := l.down.done || l.stream.Answered() && (l.down.cleared == 0 || l.down.unlimited())
	ready := refusal != nil && delivered && !l.explained && !l.closed
	l.explained = l.explained || ready
	l.changed.Broadcast()
	l.mu.Unlock()
	if !ready {
		return
	}
	l.cancel() // A dial may be under way.
	if server != nil {
		server.Reset()
	}
	if !halfClosed {
		_, _ = l.Client.Write(l.reply(refusal)) // The client's flow meets any error again.
		_ = l.Client.CloseWrite()
	}
}

// reply returns what a refused client is sent. Nothing of the client's goes
// into it but a validated name.
func (l *link) reply(r *inspect.Refusal) []byte {
	if r.Reply == inspect.Alert {
		return accessDenied
	}
	what := string(r.Name)
	if what == "" {
		what = "a request to " + l.Dest.String()
	}
	text := fmt.Sprintf("limabean blocked %s (%s).\n", what, r)
	if advice := l.relay.config.Advice; advice != nil {
		text += advice(l.describe(r))
	}
	if r.Reply == inspect.Forbidden2 {
		return forbidden2(r.StreamID, text)
	}
	return fmt.Appendf(nil, "HTTP/1.1 %d %s\r\n"+
		"Content-Type: text/plain; charset=utf-8\r\n"+
		"Content-Length: %d\r\n"+
		"Cache-Control: no-store\r\n"+
		"Connection: close\r\n\r\n%s",
		http.StatusForbidden, http.StatusText(http.StatusForbidden), len(text), text)
}

// forbidden2 answers one HTTP/2 request with a 403, and ends the connection.
// Its fields are never indexed, which leaves the server's header table as it is.
func forbidden2(stream uint32, text string) []byte {
	var fields, frames bytes.Buffer // Writes to these can't fail.
	encoder, framer := hpack.NewEncoder(&fields), http2.NewFramer(&frames, nil)
	_ = encoder.WriteField(hpack.HeaderField{Name: ":status", Value: "403", Sensitive: true})
	_ = encoder.WriteField(hpack.HeaderField{Name: "content-type", Value: "text/plain; charset=utf-8", Sensitive: true})
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: fields.Bytes(), EndHeaders: true})
	_ = framer.WriteData(stream, true, []byte(text))
	_ = framer.WriteGoAway(stream, http2.ErrCodeNo, nil)
	return frames.Bytes()
}
