package inspect

import "bytes"

// A scan is how far an unfinished message has been read. The caller shows a
// Stream the whole message again with each new piece, and a scan lets the
// Stream go on where it stopped. A message therefore costs no more than its
// length, however slowly it is sent.
type scan struct {
	phase protocol // that the rest is about

	at    int // the first byte that has yet to be read
	line  int // the start of the line that at is in
	blank int // the length of the empty lines before a request

	text sniffer // of an opening, after the bytes before at

	helloHeader [messageHeaderLen]byte
	helloLen    int // the bytes of a ClientHello in the records before at
}

// resume prepares for a look at b, and starts afresh if the phase has changed.
func (sc *scan) resume(phase protocol, b []byte) {
	if sc.phase != phase || sc.at > len(b) {
		*sc = scan{phase: phase}
	}
}

// nextLine returns the next whole line with its end, or nil.
func (sc *scan) nextLine(b []byte) []byte {
	end := bytes.IndexByte(b[sc.at:], '\n')
	if end < 0 {
		sc.at = len(b)
		return nil
	}
	start := sc.line
	sc.at += end + 1
	sc.line = sc.at
	return b[start:sc.at]
}

// skipBlankLines passes over the CRLFs that b begins with.
func (sc *scan) skipBlankLines(b []byte) {
	for bytes.HasPrefix(b[sc.blank:], crlf) {
		sc.blank += len(crlf)
	}
	sc.at, sc.line = max(sc.at, sc.blank), max(sc.line, sc.blank)
}

// headEnd returns the end of a head's empty line, or 0 if that hasn't come.
func (sc *scan) headEnd(b []byte) int {
	for line := sc.nextLine(b); line != nil; line = sc.nextLine(b) {
		if string(line) == "\r\n" || string(line) == "\n" {
			return sc.at
		}
	}
	return 0
}
