package inspect

import (
	"bytes"
	"strings"

	"golang.org/x/net/http2"

	"github.com/limabean/limabean/policy"
)

// opening is the first phase: it finds out what the client speaks.
//
// No time-out ever settles that, or a client could wait it out. Bytes that
// look like the start of TLS or of a common HTTP request are held until they
// are known to be something else. Any others pass at once, and are watched
// until no web server could make a request of them.
type opening struct {
	target  policy.Name // of the CONNECT that this follows, if any
	onlyTLS bool        // inside a CONNECT whose answer was not a proxy's
	webOnly bool        // the connection, or the tunnel that this opens, is to a web port
	begun   bool        // some bytes have passed
	text    sniffer
}

func (o *opening) fromServer(_ *Stream, b []byte, _ bool) (int64, error) {
	return int64(len(b)), nil
}

func (o *opening) fromClient(s *Stream, b []byte, eof bool) (int64, error) {
	if !o.begun {
		switch tls, v2 := looksLikeTLS(b), looksLikeSSLv2(b); {
		case tls == yes:
			return s.enter(&tlsPhase{}, b, eof)
		case v2 == yes:
			return 0, &Refusal{Reason: policy.NoServerName, Detail: "an SSLv2-style hello", Reply: Alert}
		case (tls == maybe || v2 == maybe) && !eof:
			return 0, nil
		}
	}

	if o.webOnly && !o.onlyTLS && bytes.HasPrefix(b, []byte("SSH-")) {
		if refusal := s.use(Use{Name: o.target, Port: s.port, SSH: true}); refusal != nil {
			return 0, refusal
		}
		o.webOnly = false
	}

	if s.up.at == 0 {
		s.up.text = o.text // o.text is only for the bytes that have passed.
	}
	text := &s.up.text
	web, binary := text.read(b[s.up.at:]), bytes.IndexByte(b[s.up.at:], 0) >= 0
	s.up.at = len(b)
	s.up.blank = len(b) - len(bytes.TrimLeft(b[s.up.blank:], "\r\n"))
	switch {
	case o.onlyTLS:
		return 0, &Refusal{Reason: policy.NoServerName, Detail: "only TLS may follow this answer to CONNECT"}
	case web == yes && o.text.words > 0:
		return 0, badHTTP("the request began as another protocol")
	case !o.begun && bytes.HasPrefix(b, []byte(http2.ClientPreface)):
		return s.enter(newHTTP2Phase(), b, eof)
	case !o.begun && !eof && strings.HasPrefix(http2.ClientPreface, string(b[:min(len(b), len(http2.ClientPreface))])):
		return 0, nil
	case web == yes:
		return s.enter(&httpPhase{webOnly: o.webOnly}, b, eof)
	case o.webOnly && (web == no || binary || text.lines > 0):
		return 0, &Refusal{Reason: policy.NotWeb}
	case web == no:
		s.phase = opaque{}
		return All, nil
	case o.webOnly, o.text.words == 0 && !eof && text.lines == 0 && startsWithMethod(b[s.up.blank:]):
		return 0, nil
	}
	o.begun, o.text = true, *text
	return int64(len(b)), nil
}

// An answer says whether the bytes so far belong to a protocol.
type answer uint8

const (
	maybe answer = iota
	yes
	no
)

func answerOf(b bool) answer {
	if b {
		return yes
	}
	return no
}

// looksLikeTLS goes further than a handshake record of version 3.x: servers
// may ignore a record's version (RFC 8446, 5.1), and some skip empty records,
// warnings and ChangeCipherSpec before the hello.
func looksLikeTLS(b []byte) answer {
	switch {
	case !isRecordType(b[0]):
		return no
	case len(b) > 1 && b[1] == 3:
		return yes
	case len(b) <= recordHeaderLen:
		return maybe
	case b[3] == 0 && b[4] == 0:
		return answerOf(isRecordType(b[recordHeaderLen]))
	}
	// A ClientHello, a warning and a ChangeCipherSpec all begin with 1.
	return answerOf(b[recordHeaderLen] == 1)
}

// looksLikeSSLv2 finds the hello of RFC 5246, E.2, which has no room for a name.
func looksLikeSSLv2(b []byte) answer {
	switch {
	case b[0] < 0x80, len(b) > 2 && b[2] != typeClientHello:
		return no
	case len(b) < 4:
		return maybe
	}
	return answerOf(b[3] == 0 || b[3] == 3)
}

// commonMethods decide only what is held back: every method is checked.
var commonMethods = [][]byte{
	[]byte("GET "), []byte("HEAD "), []byte("POST "), []byte("PUT "), []byte("DELETE "),
	[]byte("CONNECT "), []byte("OPTIONS "), []byte("TRACE "), []byte("PATCH "), []byte("PRI "),
}

func startsWithMethod(b []byte) bool {
	for _, m := range commonMethods {
		if len(b) > 0 && bytes.HasPrefix(m, b) || bytes.HasPrefix(b, m) {
			return true
		}
	}
	return false
}
