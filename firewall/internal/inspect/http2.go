package inspect

import (
	"bytes"
	"net/http"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/limabean/limabean/policy"
)

const (
	frameHeaderLen = 9
	// A client's header table starts at initialTableSize (RFC 9113, 6.5.2). The
	// check keeps a copy of it, so it may not grow past maxTableSize.
	initialTableSize = 4 << 10
	maxTableSize     = 16 << 10
	// maxSettingsLen bounds the frame that passes before the server has spoken.
	maxSettingsLen = 16 * 6
)

// http2Phase checks every request of a cleartext HTTP/2 connection.
//
// The client's preface and SETTINGS pass before any name, since gRPC clients
// send no request until the server has answered them. All else waits for the
// server's own SETTINGS, so that no HTTP/1 server is sent frames that it might
// read as a request.
type http2Phase struct {
	headers       *hpack.Decoder
	prefacePassed bool
	lastStream    uint32 // the latest that a request has opened

	serverSpoke   bool // it has begun with SETTINGS
	serverFailed  bool // it has begun with something else
	serverInBlock bool // it owes a CONTINUATION, before which no other frame may come
}

func newHTTP2Phase() *http2Phase {
	h := &http2Phase{headers: hpack.NewDecoder(initialTableSize, nil)}
	h.headers.SetAllowedMaxDynamicTableSize(maxTableSize)
	return h
}

// nextFrame returns the header of the frame that b begins and the frame's whole
// length, which is 0 if the header isn't all there.
func nextFrame(b []byte) (http2.FrameHeader, int) {
	f, err := http2.ReadFrameHeader(bytes.NewReader(b))
	if err != nil {
		return f, 0
	}
	return f, frameHeaderLen + int(f.Length)
}

func (h *http2Phase) fromServer(_ *Stream, b []byte, eof bool) (int64, error) {
	f, n := nextFrame(b)
	switch {
	case n == 0 && !eof:
		return 0, nil
	case n == 0, !h.serverSpoke && (f.Type != http2.FrameSettings || f.StreamID != 0):
		h.serverFailed = true
		return All, nil
	case f.Type == http2.FrameHeaders, f.Type == http2.FramePushPromise, f.Type == http2.FrameContinuation:
		h.serverInBlock = !f.Flags.Has(http2.FlagHeadersEndHeaders)
	}
	h.serverSpoke = true
	return int64(n), nil
}

// badFrame refuses with a reset, since there may be no request to answer.
func badFrame(detail string) *Refusal { return &Refusal{Reason: policy.MalformedHTTP, Detail: detail} }

func (h *http2Phase) fromClient(s *Stream, b []byte, _ bool) (int64, error) {
	switch {
	case !h.prefacePassed:
		return h.preface(b)
	case h.serverFailed:
		return 0, badFrame("the server doesn't speak HTTP/2")
	case !h.serverSpoke:
		return 0, ErrWait
	}
	f, n := nextFrame(b)
	switch {
	case n == 0:
		return 0, nil
	case f.Type == http2.FrameHeaders:
		return h.headerBlock(s, b)
	case f.Type == http2.FrameContinuation, f.Type == http2.FramePushPromise:
		return 0, badFrame("headers outside a request")
	case h.lastStream == 0 && (f.Type == http2.FrameData || f.Length > maxSettingsLen):
		return 0, badFrame("data before any request")
	}
	return int64(n), nil
}

// preface clears the client's fixed first bytes, with the SETTINGS frame that
// must follow them.
func (h *http2Phase) preface(b []byte) (int64, error) {
	if len(b) < len(http2.ClientPreface)+frameHeaderLen {
		return 0, nil
	}
	rest, ok := bytes.CutPrefix(b, []byte(http2.ClientPreface))
	f, n := nextFrame(rest)
	if !ok || f.Type != http2.FrameSettings || f.StreamID != 0 || f.Length > maxSettingsLen {
		return 0, badFrame("an invalid HTTP/2 preface")
	}
	if len(rest) < n {
		return 0, nil
	}
	if text := strings.ToLower(string(rest[:n])); strings.Contains(text, "http") || strings.Contains(text, "host") {
		return 0, badFrame("a request inside the settings")
	}
	h.prefacePassed = true
	return int64(len(http2.ClientPreface) + n), nil
}

// headerBlock judges the HEADERS frame that b begins, once its CONTINUATION
// frames have come too. A block changes the header table, so it is decoded only once.
func (h *http2Phase) headerBlock(s *Stream, b []byte) (int64, error) {
	end := s.up.at
	for last := false; !last; {
		f, n := nextFrame(b[end:])
		switch {
		case n > 0 && end > 0 && f.Type != http2.FrameContinuation:
			return 0, badFrame("another frame inside a header block")
		case n == 0 || end+n > len(b):
			s.up.at = end
			return 0, nil
		}
		end, last = end+n, f.Flags.Has(http2.FlagHeadersEndHeaders)
	}
	framer := http2.NewFramer(nil, bytes.NewReader(b[:end]))
	framer.ReadMetaHeaders, framer.MaxHeaderListSize = h.headers, MaxPending
	frame, err := framer.ReadFrame()
	block, ok := frame.(*http2.MetaHeadersFrame)
	switch {
	case err != nil || !ok:
		return 0, badFrame("an invalid header block")
	case block.Truncated:
		return 0, &Refusal{Reason: policy.OpeningTooLarge}
	}
	if refusal := h.checkBlock(s, block); refusal != nil {
		refusal.Reply, refusal.StreamID = Forbidden2, block.StreamID
		return 0, refusal
	}
	h.lastStream = max(h.lastStream, block.StreamID)
	return int64(end), nil
}

// checkBlock judges :authority and every Host field, since servers differ on
// which one counts. Only trailers may have neither.
func (h *http2Phase) checkBlock(s *Stream, block *http2.MetaHeadersFrame) *Refusal {
	named := false
	for _, field := range block.Fields {
		if field.Name == ":authority" || field.Name == "host" {
			host, _ := splitAuthority(field.Value)
			if refusal := s.check(host, s.port); refusal != nil {
				return refusal
			}
			named = true
		}
	}
	method, path := block.PseudoValue("method"), block.PseudoValue("path")
	switch {
	case len(block.PseudoFields()) == 0 && block.StreamID <= h.lastStream:
		return nil
	case !named:
		return s.check("", s.port)
	case method == http.MethodConnect && block.PseudoValue("protocol") == "":
		return badHTTP("a tunnel inside HTTP/2 can't be checked")
	case !strings.HasPrefix(path, "/") && path != "*", strings.ContainsAny(method+path, " \t"),
		defaultPorts[strings.ToLower(block.PseudoValue("scheme"))] == 0:
		// A server that rewrites the request as HTTP/1 could find another host in these.
		return badHTTP("the method, scheme or path is invalid")
	}
	return nil
}
