package inspect

import (
	"strings"
	"testing"

	"github.com/limabean/limabean/policy"
)

// otherProtocols are what clients send before they wait for an answer.
var otherProtocols = map[string]string{
	"ssh":          "SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n",
	"smtp":         "EHLO mail.example\r\nMAIL FROM:<a@example.com>\r\nDATA\r\nHost: in a message\r\n",
	"imap":         "a1 LOGIN user /secret\r\n",
	"ftp":          "USER anonymous\r\nCWD /pub\r\n",
	"git":          "0032git-upload-pack /project.git\x00host=example\x00",
	"redis":        "*2\r\n$3\r\nGET\r\n$1\r\n/\r\n",
	"redis inline": "GET key\r\n",
	"memcached":    "get key\r\n",
	"nats":         `CONNECT {"name":"http://x"}` + "\r\n",
	"stomp":        "CONNECT\nhost:broker\n\n\x00",
	"postgres":     "\x00\x00\x00\x08\x04\xd2\x16\x2f",
	"mysql":        "\x20\x00\x00\x01\x85\xae\xff\x19\x00\x00\x00\x01",
	"mongodb":      "\x16\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\xd4\x07",
	"amqp":         "AMQP\x00\x00\x09\x01",
	"mqtt":         "\x10\x10\x00\x04MQTT\x04\x02",
	"socks":        "\x05\x01\x00",
	"telnet":       "\xff\xfd\x03",
	"no line end":  "ping",
	"blank line":   "\r\n",
	"long line":    strings.Repeat("x", 2*MaxPending),
}

func TestOtherProtocolsPassAtOnce(t *testing.T) {
	for name, sent := range otherProtocols {
		t.Run(name, func(t *testing.T) {
			for _, piece := range []int{0, 1} {
				newRelay(t, 5000, piece).client(sent).want(sent, "")
				newRelay(t, 5000, piece).server("220 ready\r\n").client(sent).want(sent, "")
			}
		})
	}
	newRelay(t, 5000, 0).client("GE").clientCloses().want("GE", "")
	newRelay(t, 5000, 0).client("\x16").clientCloses().want("\x16", "")
}

func TestOtherProtocolsStayOffWebPorts(t *testing.T) {
	for name, sent := range otherProtocols {
		for _, port := range []uint16{80, 443} {
			if r := newRelay(t, port, 0).client(sent).clientCloses(); len(r.up.passed) > 0 || r.refusal == nil {
				t.Errorf("%s on port %d: passed %q, refused as %v", name, port, r.up.passed, r.refusal)
			}
		}
	}
	newRelay(t, 443, 0).client(otherProtocols["ssh"]).want("", policy.NotWeb)
	newRelay(t, 443, 0).client("\x00\x00\x00\x08\x04\xd2\x16\x2f").want("", policy.NotWeb) // PostgreSQL, which then waits
}

// disguises are requests for evil.test that some web server would take.
var disguises = map[string]string{
	"blank lines":       "\r\n\n\r\n" + evilGet,
	"many blank lines":  strings.Repeat("\r\n", 2000) + evilGet,
	"leading spaces":    " \t" + evilGet,
	"leading controls":  "\x00\x01" + evilGet,
	"byte order mark":   "\xef\xbb\xbf" + evilGet,
	"lower case":        "get / http/1.1\r\nhost: evil.test\r\n\r\n",
	"unknown method":    "BREW2 / HTTP/1.1\r\nHost: evil.test\r\n\r\n",
	"ssh as method":     "SSH-2.0-x / HTTP/1.1\r\nHost: evil.test\r\n\r\n",
	"long method":       strings.Repeat("A", 4000) + evilGet,
	"tabs":              "GET\t/\tHTTP/1.1\r\nHost: evil.test\r\n\r\n",
	"CR as space":       "GET\r/\rHTTP/1.1\r\nHost: evil.test\r\n\r\n",
	"NBSP as space":     "GET\xa0/\xa0HTTP/1.1\r\nHost: evil.test\r\n\r\n",
	"spaces in target":  "X1 a b c HTTP/1.1\r\nHost: evil.test\r\n\r\n",
	"NUL in target":     "X1 a\x00 HTTP/1.1\r\nHost: evil.test\r\n\r\n",
	"0.9 with a URL":    "GET http://evil.test/\r\n",
	"0.9 with fields":   "GET /\r\nHost: evil.test\r\n\r\n",
	"0.9 with no slash": "GET index\r\nA: b\r\n c\r\nHOST : evil.test\r\n\r\n",
	"RTSP":              "GET / RTSP/1.0\r\nHost: evil.test\r\n\r\n",
	"PROXY 1":           "PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n" + evilGet,
	"PROXY 2":           "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00" + evilHello,
}

func TestDisguisedRequestsAreRefused(t *testing.T) {
	for name, sent := range disguises {
		everyWay(t, name, func(r *relay) {
			r.client(sent)
			if r.refusal == nil || strings.Contains(string(r.up.passed), "evil") {
				r.t.Errorf("in pieces of %d: passed %.100q, refused as %v", r.piece, r.up.passed, r.refusal)
			}
		})
	}
}

func TestServerSpeakingFirstExemptsNothing(t *testing.T) {
	newRelay(t, 5000, 0).server("220 ready\r\n").client(evilGet).want("", "not listed")
	newRelay(t, 5000, 1).server("220 ready\r\n").client(evilHello).want("", "not listed")
}
