package inspect

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/net/http2"
)

// unfinished are long messages that have yet to end, each with what comes before it.
var unfinished = map[string]struct{ client, server, message string }{
	"fields":       {message: "GET / HTTP/1.1\r\n" + strings.Repeat("a:\r\n", 14_000)},
	"one field":    {message: "GET / HTTP/1.1\r\nA: " + strings.Repeat("a", 56_000)},
	"request line": {message: "GET " + strings.Repeat("a", 56_000)},
	"blank lines":  {message: strings.Repeat("\r\n", 28_000) + "GET / HTTP/1.1\r\nA: b"},
	"chunk size":   {client: "POST / HTTP/1.1\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n", message: "1;" + strings.Repeat("a", 56_000)},
	"TLS records":  {message: "\x16\x03\x01\x00\x04\x01\x00\xff\x00" + strings.Repeat("\x16\x03\x01\x00\x01a", 9_000)},
	"HTTP/2 frames": {
		client: http2.ClientPreface + "\x00\x00\x00\x04\x00\x00\x00\x00\x00", server: "\x00\x00\x00\x04\x00\x00\x00\x00\x00",
		message: "\x00\x00\x00\x01\x00\x00\x00\x00\x01" + strings.Repeat("\x00\x00\x00\x09\x00\x00\x00\x00\x01", 6_000),
	},
}

// Spoiling the bytes that were read would end the message, if they were read again.
func TestUnfinishedMessageIsReadOnce(t *testing.T) {
	for name, c := range unfinished {
		s, b := newRelay(t, 443, 0).client(c.client).server(c.server).stream, []byte(c.message)
		for _, shown := range []int{len(b) - 1, len(b)} {
			if n, err := s.FromClient(b[:shown], false); n != 0 || err != nil {
				t.Errorf("%s, with %d bytes: %d, %v", name, shown, n, err)
			}
			copy(b[100:len(b)-100], bytes.Repeat([]byte("x\n\n"), len(b)))
		}
	}
}

func BenchmarkDrippedMessage(b *testing.B) {
	for name, c := range unfinished {
		for _, piece := range []int{1, len(c.message)} {
			b.Run(fmt.Sprint(name, " in pieces of ", piece), func(b *testing.B) {
				message := []byte(c.message)
				for b.Loop() {
					s := newRelay(b, 443, 0).client(c.client).server(c.server).stream
					for shown := piece; shown <= len(message); shown += piece {
						_, _ = s.FromClient(message[:shown], false)
					}
				}
			})
		}
	}
}
