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

func (s *session) describe(r *inspect.Refusal) policy.Refusal {
	if r.Reason == policy.NotWeb && !inspect.WebPort(s.Dest.Port()) && len(s.stream.Uses()) == 0 {
		r = &inspect.Refusal{Reason: policy.OnlyHTTP, Port: s.Dest.Port()} // Nothing else keeps such a port for the web.
	}
	name := r.Name
	if ledger := s.relay.config.Ledger; ledger != nil && name == "" && r.Port != 0 {
		// ssh gave no name, but a rule for the one that it looked up would let it pass.
		if names := ledger.Names(s.Dest.Addr()); len(names) > 0 {
			name = names[0]
		}
	}
	return policy.Refusal{Name: name, Port: r.Port, Dest: s.Dest, Client: s.From, Reason: r.Reason, Rule: r.Rule}
}

func (s *session) report(r *inspect.Refusal) {
	if refused := s.relay.config.Refused; refused != nil {
		refused(s.describe(r))
	}
}

// refuse records r. The caller holds s.mu.
func (s *session) refuse(r *inspect.Refusal) {
	if s.refusal == nil {
		s.report(r)
	}
	s.refusal, s.intercepted = r, ""
	s.advance(refusing)
}

// explain drops the server and sends the client its refusal, if it has one and
// its earlier requests have been answered.
func (s *session) explain() {
	s.mu.Lock()
	refusal, server, serverEnded := s.refusal, s.Server, s.down.state == halfClosed
	delivered := s.down.state != flowing || s.stream.Answered() && (s.down.cleared == 0 || s.down.unlimited())
	ready := s.state == refusing && delivered
	if ready {
		s.advance(explained)
	}
	s.changed.Broadcast()
	s.mu.Unlock()
	if !ready {
		return
	}
	s.cancel() // A dial may be under way.
	if server != nil {
		server.Reset()
	}
	if !serverEnded {
		_, _ = s.Client.Write(s.reply(refusal)) // The client's flow meets any error again.
		_ = s.Client.CloseWrite()
	}
}

// reply returns what a refused client is sent. Nothing of the client's goes
// into it but a validated name.
func (s *session) reply(r *inspect.Refusal) []byte {
	if r.Reply == inspect.Alert {
		return accessDenied
	}
	what := string(r.Name)
	if what == "" {
		what = "a request to " + s.Dest.String()
	}
	text := fmt.Sprintf("limabean blocked %s (%s).\n", what, r)
	if advice := s.relay.config.Advice; advice != nil {
		text += advice(s.describe(r))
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
