package inspect

import (
	"bytes"
	"strconv"
)

// A body finds the end of an HTTP message's body (RFC 9112, 6.3 and 7.1).
// net/http's chunk reader can't serve: it has to consume the data, and this
// lets the kernel move it unseen.
type body struct {
	left       int64 // of a body with a length
	untilClose bool  // it ends with the connection
	chunked    bool
	step       chunkStep
}

type chunkStep uint8

const (
	chunkSize chunkStep = iota
	chunkEnd
	chunkTrailer
)

func (m *body) open() bool { return m.left > 0 || m.chunked || m.untilClose }

// next returns how many bytes from the start of b belong to the open body, or
// 0 if it needs to see more. It is not ok if the framing is invalid.
func (m *body) next(sc *scan, b []byte) (n int64, ok bool) {
	switch {
	case m.untilClose:
		return All, true
	case !m.chunked:
		n, m.left = m.left, 0
		return n, true
	}
	end := len(sc.nextLine(b))
	if end == 0 {
		return 0, m.step != chunkEnd || string(b) == "\r"
	}
	line, ok := bytes.CutSuffix(b[:end], crlf)
	switch {
	case !ok:
	case m.step == chunkSize:
		n, ok = parseChunkSize(line)
		m.step = chunkEnd
		if n == 0 {
			m.step = chunkTrailer
		}
	case m.step == chunkEnd:
		ok = len(line) == 0
		m.step = chunkSize
	case len(line) == 0:
		*m = body{}
	default:
		f := scanFields(b[:end])
		ok = f.fault == "" && !f.hasHost && f.framings == 0
	}
	return int64(end) + n, ok
}

// parseChunkSize takes extensions only without spaces or control characters,
// so that the line can't be a request line, nor end early for any parser.
func parseChunkSize(line []byte) (int64, bool) {
	digits, extensions, _ := bytes.Cut(line, []byte(";"))
	size, err := strconv.ParseUint(string(digits), 16, 60)
	plain := !bytes.ContainsFunc(extensions, func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' })
	paired := bytes.Count(extensions, []byte(`"`))%2 == 0
	return int64(size), err == nil && len(digits) <= 16 && plain && paired
}
