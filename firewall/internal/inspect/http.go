package inspect

import (
	"net/http"
	"strings"

	"github.com/limabean/limabean/policy"
)

// maxPipeline is how many requests may await a response before the next waits.
const maxPipeline = 64

// An exchange is what must be remembered of a request to read its response.
type exchange struct {
	head       bool
	tunnel     Use  // what a CONNECT asks for
	upgrade    bool // asks for another protocol
	hidesNames bool // one in which more hosts could be named
}

// httpPhase checks every request of an HTTP/1 connection. It follows the
// responses too: only their framing tells a real 101 from the same text in a
// body, and shows where a refusal belongs among pipelined answers.
type httpPhase struct {
	webOnly  bool // as in opening
	request  body
	response body
	pending  []exchange // passed, and not fully answered
	begun    bool       // a request has passed
	desynced bool       // the server's bytes made no sense, so nothing is upgraded

	// unexpected watches a body that the server may not be expecting, and might
	// read as the next request.
	unexpected *sniffer
	expects    bool // a 100 would show that it is expected
}

func badHTTP(detail string) *Refusal {
	return &Refusal{Reason: policy.MalformedHTTP, Detail: detail, Reply: Forbidden}
}

func (h *httpPhase) fromClient(s *Stream, b []byte, _ bool) (int64, error) {
	if h.request.open() {
		return h.requestBody(&s.up, b)
	}
	if n := len(h.pending); n == maxPipeline || n > 0 && (h.pending[n-1].upgrade || h.pending[n-1].tunnel.Port != 0) {
		return 0, ErrWait
	}
	s.up.skipBlankLines(b) // RFC 9112, 2.2
	blank := s.up.blank
	if blank > 0 && h.begun {
		return int64(blank), nil
	}

	req, refusal := checkRequest(s, b)
	if refusal != nil {
		refusal.Reply = Forbidden
		return 0, refusal
	}
	if req.size == 0 {
		return 0, nil
	}
	h.begun, h.request, h.expects, h.unexpected = true, req.body, req.expects, nil
	if !req.body.chunked && req.body.open() && (req.expects || req.bodyless) {
		h.unexpected = &sniffer{}
	}
	if !h.desynced {
		h.pending = append(h.pending, req.exchange)
	}
	return int64(blank + req.size), nil
}

// requestBody refuses silently, since the server is in the middle of a request.
func (h *httpPhase) requestBody(sc *scan, b []byte) (int64, error) {
	if h.unexpected != nil {
		b = b[:min(int64(len(b)), h.request.left)]
		switch h.unexpected.read(b) {
		case yes:
			return 0, &Refusal{Reason: policy.MalformedHTTP, Detail: "a request inside a body"}
		case maybe:
			h.request.left -= int64(len(b))
			return int64(len(b)), nil
		}
	}
	n, ok := h.request.next(sc, b)
	if !ok {
		return 0, &Refusal{Reason: policy.MalformedHTTP, Detail: "invalid chunked encoding"}
	}
	return n, nil
}

func (h *httpPhase) fromServer(s *Stream, b []byte, eof bool) (n int64, err error) {
	ok := true
	switch {
	case len(h.pending) == 0 && !h.begun:
		return int64(len(b)), nil
	case len(h.pending) == 0:
		ok = false
	case h.response.open():
		if n, ok = h.response.next(&s.down, b); ok && !h.response.open() {
			h.pending = h.pending[1:]
		}
	default:
		if n = int64(s.down.headEnd(b)); n > 0 {
			ok, err = h.responseHead(s, b[:n])
		}
	}
	switch {
	case err != nil:
		return 0, err
	case !ok, n == 0 && (eof || !h.response.open() && !couldBeResponse(b)):
		h.desynced, h.pending = true, nil
		return All, nil
	}
	return n, nil
}

func couldBeResponse(b []byte) bool {
	const version = "HTTP/1."
	n := min(len(b), len(version))
	return string(b[:n]) == version[:n]
}

// responseHead reads the head of a response to the oldest pending request, and
// reports whether it made sense.
func (h *httpPhase) responseHead(s *Stream, head []byte) (bool, error) {
	asked := h.pending[0]
	resp, err := parseResponse(head) //nolint:bodyclose // only the head is parsed
	if err != nil {
		return false, nil
	}
	switch code := resp.StatusCode; {
	case code == http.StatusSwitchingProtocols:
		if !asked.upgrade {
			return false, nil
		}
		if to := resp.Header["Upgrade"]; len(to) == 1 && strings.EqualFold(to[0], "h2c") && asked.hidesNames && !h.request.open() {
			next := newHTTP2Phase()
			next.lastStream = 1 // This is the request that asked (RFC 7540, 3.2).
			s.phase = next
			return true, nil
		}
		if asked.hidesNames || carriesHosts(resp.Header) {
			h.pending = nil
			return true, &Refusal{Reason: policy.OpaqueUpgrade, Detail: "use HTTPS", Reply: Forbidden}
		}
		s.phase = opaque{}
		return true, nil
	case code < http.StatusOK:
		if code == http.StatusContinue && h.expects && len(h.pending) == 1 {
			h.unexpected = nil
		}
		return true, nil
	case asked.tunnel.Port != 0 && code < http.StatusMultipleChoices:
		// A body marks a web server that took CONNECT for an ordinary request.
		// Its bytes could be mistaken for the responses inside a tunnel.
		hasBody := resp.ContentLength > 0 || len(resp.TransferEncoding) > 0
		s.port = asked.tunnel.Port
		s.phase = &opening{target: asked.tunnel.Name, onlyTLS: hasBody, webOnly: h.webOnly || WebPort(s.port)}
		return true, nil
	case asked.head, code == http.StatusNoContent, code == http.StatusNotModified:
	case len(resp.TransferEncoding) > 0:
		h.response = body{chunked: true}
	case resp.ContentLength < 0: // ends with the connection
		h.response = body{untilClose: true}
	default:
		h.response = body{left: resp.ContentLength}
	}
	if !h.response.open() {
		h.pending = h.pending[1:]
	}
	return true, nil
}
