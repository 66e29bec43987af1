package inspect

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"golang.org/x/crypto/cryptobyte"

	"github.com/limabean/limabean/policy"
)

// Numbers from RFC 8446, and RFC 6520 for the heartbeat.
const (
	recordChangeCipherSpec = 20
	recordAlert            = 21
	recordHandshake        = 22
	recordHeartbeat        = 24

	recordHeaderLen  = 5
	maxRecordLen     = 1 << 14
	messageHeaderLen = 4
	randomLen        = 32

	typeClientHello = 1
	typeServerHello = 2

	extensionServerName = 0
	maxExtensions       = 256
)

// retryRandom makes a ServerHello a HelloRetryRequest (RFC 8446, 4.1.3).
var retryRandom = sha256.Sum256([]byte("HelloRetryRequest"))

func isRecordType(c byte) bool { return recordChangeCipherSpec <= c && c <= recordHeartbeat }

// recordLen is the length, with its header, of the record that b begins.
func recordLen(b []byte) int { return recordHeaderLen + int(binary.BigEndian.Uint16(b[3:])) }

// tlsPhase follows a handshake for as long as a ClientHello can be sent in the
// clear. A server that asks for a retry reads a second hello, which may carry
// another name, so the client's handshake records wait for the server's answer.
type tlsPhase struct {
	helloPassed bool // the first hello has passed
	retry       bool // the server asked for a second
}

func (t *tlsPhase) fromClient(s *Stream, b []byte, _ bool) (int64, error) {
	switch {
	case !t.helloPassed:
	case b[0] != recordHandshake && isRecordType(b[0]): // early data, say
		if len(b) < recordHeaderLen {
			return 0, nil
		}
		return int64(recordLen(b)), nil
	case !t.retry:
		return 0, ErrWait
	}

	n, refusal := checkHello(s, b)
	if refusal != nil {
		refusal.Reply = Alert
		return 0, refusal
	}
	if n > 0 {
		t.helloPassed = true
		if t.retry { // there is no third
			s.phase = opaque{}
		}
	}
	return int64(n), nil
}

func (t *tlsPhase) fromServer(s *Stream, b []byte, eof bool) (int64, error) {
	const randomAt = recordHeaderLen + messageHeaderLen + 2
	short := func() (int64, error) {
		if eof {
			return int64(len(b)), nil
		}
		return 0, nil
	}
	switch {
	case !t.helloPassed, t.retry:
		return int64(len(b)), nil
	case !isRecordType(b[0]):
	case len(b) <= recordHeaderLen:
		return short()
	case b[0] != recordHandshake, recordLen(b) == recordHeaderLen:
		return int64(recordLen(b)), nil
	case b[recordHeaderLen] != typeServerHello:
	case recordLen(b) < randomAt+randomLen: // split too finely to tell
		t.retry = true
	case len(b) < randomAt+randomLen:
		return short()
	default:
		t.retry = bytes.HasPrefix(b[randomAt:], retryRandom[:])
	}
	if !t.retry {
		s.phase = opaque{}
	}
	return All, nil
}

// checkHello judges the ClientHello that b begins, and returns the length of
// its records, or 0 if it isn't all there.
func checkHello(s *Stream, b []byte) (int, *Refusal) {
	hello, n, refusal := joinRecords(&s.up, b)
	if n == 0 {
		return 0, refusal
	}
	host, ok := serverName(hello[messageHeaderLen:])
	if !ok {
		return 0, &Refusal{Reason: policy.MalformedTLS, Detail: "the hello is invalid or ambiguous"}
	}
	return n, s.check(string(host), s.port)
}

// joinRecords returns the ClientHello that b begins and the length of its
// records, which may hold nothing else. The length is 0 if there are too few.
func joinRecords(sc *scan, b []byte) (hello []byte, n int, refusal *Refusal) {
	for sc.at < len(b) {
		rest := b[sc.at:]
		if rest[0] != recordHandshake {
			return nil, 0, &Refusal{Reason: policy.MalformedTLS, Detail: "another record before the hello's end"}
		}
		if len(rest) < recordHeaderLen {
			break
		}
		end := recordLen(rest)
		if rest[1] != 3 || end == recordHeaderLen || end > recordHeaderLen+maxRecordLen {
			return nil, 0, &Refusal{Reason: policy.MalformedTLS, Detail: "a record of impossible version or size"}
		}
		if len(rest) < end {
			break
		}
		copy(sc.helloHeader[min(sc.helloLen, messageHeaderLen):], rest[recordHeaderLen:end])
		sc.at, sc.helloLen = sc.at+end, sc.helloLen+end-recordHeaderLen
		if sc.helloLen < messageHeaderLen {
			continue
		}
		switch size := messageHeaderLen + int(binary.BigEndian.Uint32(sc.helloHeader[:])&0xffffff); {
		case sc.helloHeader[0] != typeClientHello || sc.helloLen > size:
			return nil, 0, &Refusal{Reason: policy.MalformedTLS, Detail: "a message other than the hello"}
		case size > MaxPending:
			return nil, 0, &Refusal{Reason: policy.OpeningTooLarge}
		case sc.helloLen == size:
			return payloads(b[:sc.at]), sc.at, nil
		}
	}
	return nil, 0, nil
}

// payloads joins the contents of whole records. It copies only if there are several.
func payloads(records []byte) []byte {
	end := recordLen(records)
	joined := records[recordHeaderLen:end:end]
	for rest := records[end:]; len(rest) > 0; rest = rest[recordLen(rest):] {
		joined = append(joined, rest[recordHeaderLen:recordLen(rest)]...)
	}
	return joined
}

// serverName returns the name in the body of a ClientHello, or nil if it has
// none. It is not ok if there could be more than one (RFC 6066, 3).
func serverName(hello cryptobyte.String) (name cryptobyte.String, ok bool) {
	var skipped, extensions cryptobyte.String
	if !hello.Skip(2+randomLen) ||
		!hello.ReadUint8LengthPrefixed(&skipped) || // session ID
		!hello.ReadUint16LengthPrefixed(&skipped) || // cipher suites
		!hello.ReadUint8LengthPrefixed(&skipped) { // compression methods
		return nil, false
	}
	if hello.Empty() {
		return nil, true
	}
	if !hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty() {
		return nil, false
	}
	seen := make([]uint16, 0, maxExtensions)
	for !extensions.Empty() {
		var kind uint16
		var data, list cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&data) ||
			slices.Contains(seen, kind) || len(seen) == maxExtensions {
			return nil, false
		}
		seen = append(seen, kind)
		if kind != extensionServerName {
			continue
		}
		var nameType uint8
		if !data.ReadUint16LengthPrefixed(&list) || !data.Empty() ||
			!list.ReadUint8(&nameType) || nameType != 0 ||
			!list.ReadUint16LengthPrefixed(&name) || !list.Empty() {
			return nil, false
		}
	}
	return name, true
}

// IsHandshake reports whether b begins with a TLS handshake record.
func IsHandshake(b []byte) bool { return len(b) > 1 && b[0] == recordHandshake && b[1] == 3 }

// peekPhase reads the name in an opening ClientHello, and refuses nothing.
type peekPhase struct{ opaque }

func (peekPhase) fromClient(s *Stream, b []byte, eof bool) (int64, error) {
	if IsHandshake(b) {
		if n, refusal := checkHello(s, b); n == 0 && refusal == nil && !eof && len(b) < MaxPending {
			return 0, nil
		}
	}
	s.phase = opaque{}
	return All, nil
}
