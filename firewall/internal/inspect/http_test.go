package inspect

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy"
)

const (
	goodGet   = "GET / HTTP/1.1\r\nHost: good.test\r\n\r\n"
	evilGet   = "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n"
	post      = "POST / HTTP/1.1\r\nHost: good.test\r\n"
	chunked   = post + "Transfer-Encoding: chunked\r\n\r\n"
	upgrade   = "GET / HTTP/1.1\r\nHost: good.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	okReply   = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	switching = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"
)

func sized(head, body string) string {
	return fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", head, len(body), body)
}

// requests maps what a client sends to what passes of it and why the rest doesn't.
var requests = map[string]struct {
	passes, refused string
	reason          policy.Reason
}{
	"plain":               {passes: goodGet},
	"port, case and dot":  {passes: "GET / HTTP/1.0\r\nhOsT:\tWWW.Good.Test.:8080 \r\n\r\n"},
	"blank lines":         {passes: "\r\n" + goodGet + "\r\n\r\n" + goodGet},
	"URL":                 {passes: "GET http://good.test:80?a=/b HTTP/1.1\r\nHost: good.test\r\n\r\n"},
	"URL alone":           {passes: "GET http://good.test/ HTTP/1.0\r\n\r\n"},
	"URL in a path":       {passes: "GET //evil.test/?http://evil.test HTTP/1.1\r\nHost: good.test\r\n\r\n"},
	"asterisk":            {passes: "OPTIONS * HTTP/1.1\r\nHost: good.test\r\n\r\n"},
	"request as body":     {passes: sized(post, evilGet) + goodGet},
	"request as chunk":    {passes: chunked + fmt.Sprintf("%X;a=\"b\"\r\n%s\r\n0\r\nSum: 1\r\n\r\n", len(evilGet), evilGet) + goodGet},
	"GET with a body":     {passes: sized("GET / HTTP/1.1\r\nHost: good.test\r\n", `{"query": "/a"}`) + goodGet},
	"unlisted":            {"", evilGet, policy.NotListed},
	"unlisted second":     {goodGet, evilGet + goodGet, policy.NotListed},
	"unlisted after body": {sized(post, "abc") + "\r\n", evilGet, policy.NotListed},
	"unlisted after last": {chunked + "1\r\na\r\n0\r\n\r\n", evilGet, policy.NotListed},
	"unlisted, bare LF":   {"", "GET / HTTP/1.1\nHost: evil.test\n\n", policy.NotListed},
	"unlisted URL":        {"", "GET http://evil.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n", policy.NotListed},
	"unlisted beside URL": {"", "GET http://good.test/ HTTP/1.1\r\nHost: evil.test\r\n\r\n", policy.NotListed},
	"unlisted CONNECT":    {"", "CONNECT evil.test:443 HTTP/1.1\r\nHost: good.test\r\n\r\n", policy.NotListed},
	"CONNECT to a port":   {"", "CONNECT good.test:25 HTTP/1.1\r\n\r\n", policy.PortNotAllowed},
	"CONNECT to a path":   {"", "CONNECT /x HTTP/1.1\r\nHost: good.test\r\n\r\n", policy.MalformedHTTP},
	"user in URL":         {"", "GET http://evil.test:1@good.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n", policy.NoServerName},
	"user in Host":        {"", "GET / HTTP/1.1\r\nHost: good.test:1@evil.test\r\n\r\n", policy.NoServerName},
	"list in Host":        {"", "GET / HTTP/1.1\r\nHost: evil.test,a.good.test\r\n\r\n", policy.NoServerName},
	"address in Host":     {"", "GET / HTTP/1.1\r\nHost: [2001:db8::1]:80\r\n\r\n", policy.NoServerName},
	"no Host":             {"", "GET / HTTP/1.0\r\n\r\n", policy.NoServerName},
	"opaque target":       {"", "GET http:evil.test HTTP/1.1\r\nHost: good.test\r\n\r\n", policy.MalformedHTTP},
	"two Hosts":           {"", post + "Host: evil.test\r\n\r\n", policy.MalformedHTTP},
	"space before colon":  {"", post + "Host : evil.test\r\n\r\n", policy.MalformedHTTP},
	"folded":              {"", post + "A: b\r\n Host: evil.test\r\n\r\n", policy.MalformedHTTP},
	"bare CR":             {"", post + "A: b\rHost: evil.test\r\n\r\n", policy.MalformedHTTP},
	"bare LF":             {"", post + "A: b\n\n", policy.MalformedHTTP},
	"bare LF, first line": {"", "GET / HTTP/1.1\nHost: good.test\r\n\r\n", policy.MalformedHTTP},
	"HTTP/0.9":            {"", "GET /\r\n", policy.MalformedHTTP},
	"URL to a port":       {"", "GET http://good.test:25/ HTTP/1.1\r\nHost: good.test\r\n\r\n", policy.PortNotAllowed},
	"Host beside CONNECT": {"", "CONNECT good.test:443 HTTP/1.1\r\nHost: evil.test\r\n\r\n", policy.NotListed},
	"HTTP/2 later":        {goodGet, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", policy.MalformedHTTP},
	"another protocol":    {goodGet, "SSH-2.0-x\r\n", policy.MalformedHTTP},
	"length and coding":   {"", post + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n", policy.MalformedHTTP},
	"two lengths":         {"", post + "Content-Length: 5\r\nContent-Length: 5\r\n\r\n", policy.MalformedHTTP},
	"signed length":       {"", post + "Content-Length: +5\r\n\r\n", policy.MalformedHTTP},
	"octal length":        {"", post + "Content-Length: 010\r\n\r\n", policy.MalformedHTTP},
	"underscore":          {"", post + "Content-Length: 5\r\nTransfer_Encoding: chunked\r\n\r\n", policy.MalformedHTTP},
	"odd coding":          {"", post + "Transfer-Encoding: identity, chunked\r\n\r\n", policy.MalformedHTTP},
	"coding in 1.0":       {"", "POST / HTTP/1.0\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n", policy.MalformedHTTP},
	"chunk size 0x":       {chunked, "0x1\r\n", policy.MalformedHTTP},
	"chunk size overflow": {chunked, "10000000000000001\r\n", policy.MalformedHTTP},
	"chunk with bare LF":  {chunked, "1;a\n", policy.MalformedHTTP},
	"chunk with a quote":  {chunked, "1;a=\"\r\n", policy.MalformedHTTP},
	"chunk as a request":  {chunked, "a; / HTTP/1.1\r\n", policy.MalformedHTTP},
	"chunk too long":      {chunked + "1\r\na", "bc\r\n", policy.MalformedHTTP},
	"Host as trailer":     {chunked + "0\r\n", "Host: evil.test\r\n\r\n", policy.MalformedHTTP},
	"request as trailer":  {chunked + "0\r\n", evilGet, policy.MalformedHTTP},
}

func TestEveryRequestIsChecked(t *testing.T) {
	for name, c := range requests {
		everyWay(t, name, func(r *relay) { r.client(c.passes+c.refused).want(c.passes, c.reason) })
	}
}

func TestRequestLimits(t *testing.T) {
	big := post + "Cookie: " + strings.Repeat("a", MaxPending-100) + "\r\n\r\n"
	newRelay(t, 80, 0).client(big).want(big, "")
	newRelay(t, 80, 0).client(post+"Cookie: "+strings.Repeat("a", MaxPending)).want("", policy.OpeningTooLarge)
	newRelay(t, 80, 0).client(post).clientCloses().want("", policy.NoServerName)

	r := newRelay(t, 80, 0).client(strings.Repeat(goodGet, maxPipeline+1))
	r.want(strings.Repeat(goodGet, maxPipeline), "")
	r.server(okReply).want(strings.Repeat(goodGet, maxPipeline+1), "")

	r = newRelay(t, 80, 0)
	for i := 0; i < maxNameBytes && r.refusal == nil; i++ {
		r.client(fmt.Sprintf("GET / HTTP/1.1\r\nHost: n%d.good.test\r\n\r\n", i)).server(okReply)
	}
	if r.reason() != policy.OpeningTooLarge {
		t.Errorf("%d names on one connection, refused as %q", len(r.stream.Uses()), r.reason())
	}
}

func TestBodyThatTheServerMayIgnore(t *testing.T) {
	expect := strings.TrimSuffix(sized(post+"Expect: 100-continue\r\n", evilGet), evilGet)
	get := strings.TrimSuffix(sized("GET / HTTP/1.1\r\nHost: good.test\r\n", evilGet), evilGet)
	newRelay(t, 80, 0).client(get+evilGet).want(get, policy.MalformedHTTP)
	newRelay(t, 80, 0).client(expect+evilGet).want(expect, policy.MalformedHTTP)
	newRelay(t, 80, 0).client(expect).server(okReply).client(evilGet).want(expect, policy.MalformedHTTP)
	everyWay(t, "asked for", func(r *relay) {
		r.client(expect).server("HTTP/1.1 100 Continue\r\n\r\n").client(evilGet).server(okReply).client(evilGet).
			want(expect+evilGet, policy.NotListed)
	})
}

func TestUpgrade(t *testing.T) {
	everyWay(t, "granted", func(r *relay) {
		r.client(upgrade+"frames").want(upgrade, "")
		r.server(switching).want(upgrade+"frames", "")
	})
	everyWay(t, "granted behind other responses", func(r *relay) {
		before := "HEAD" + goodGet[3:] + goodGet + goodGet
		r.client(before+upgrade+"frames").
			server("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n").
			server("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n").
			server("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n").
			server(switching).want(before+upgrade+"frames", "")
	})
	everyWay(t, "declined", func(r *relay) {
		r.client(upgrade+evilGet).server(okReply).want(upgrade, policy.NotListed)
	})
	everyWay(t, "a 101 inside an earlier body", func(r *relay) {
		r.client(goodGet+upgrade+evilGet).server(sized("HTTP/1.1 200 OK\r\n", switching)+okReply).
			want(goodGet+upgrade, policy.NotListed)
	})
	everyWay(t, "a 101 inside an endless body", func(r *relay) {
		r.client(goodGet+upgrade+evilGet).server("HTTP/1.1 200 OK\r\n\r\n"+switching).want(goodGet+upgrade, "")
	})
	t.Run("a 101 inside the body that a miscased HEAD might have", func(t *testing.T) {
		newRelay(t, 80, 0).client("head"+goodGet[3:]+upgrade).want("", policy.MalformedHTTP)
	})
	everyWay(t, "a 101 unasked", func(r *relay) {
		r.client(goodGet).server(switching).client(evilGet).want(goodGet, policy.NotListed)
	})
	everyWay(t, "a 101 after nonsense", func(r *relay) {
		r.client(goodGet).server("?").client(upgrade).server(switching).client(evilGet).
			want(goodGet+upgrade, policy.NotListed)
	})
	// Java offers h2c on every plain request, so the offer alone is no fault.
	h2c := strings.Replace(upgrade, "websocket", "websocket, H2C", 1)
	everyWay(t, "h2c declined", func(r *relay) { r.client(h2c).server(okReply).client(goodGet).want(h2c+goodGet, "") })
	everyWay(t, "h2c granted under another name", func(r *relay) {
		r.client(h2c+"PRI * HTTP/2.0\r\n").server(switching).want(h2c, policy.OpaqueUpgrade)
		if len(r.down.passed) > 0 {
			r.t.Errorf("the client got %q", r.down.passed)
		}
	})
}

func TestTunnelIsCheckedAgain(t *testing.T) {
	const connect, made = "CONNECT good.test:443 HTTP/1.1\r\nHost: good.test:443\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\n"
	everyWay(t, "allowed", func(r *relay) { r.client(connect+goodHello).server(made).want(connect+goodHello, "") })
	everyWay(t, "unlisted", func(r *relay) { r.client(connect+evilHello).server(made).want(connect, policy.NotListed) })
	everyWay(t, "not a proxy", func(r *relay) { r.client(connect+evilGet).server(okReply).want(connect, policy.NoServerName) })
}

func TestTunnelCarriesWhatADirectConnectionWould(t *testing.T) {
	const made, ssh = "HTTP/1.1 200 OK\r\n\r\n", "SSH-2.0-x\r\n"
	for _, c := range []struct {
		port         uint16
		target, sent string
		reason       policy.Reason
	}{
		{3128, "good.test:22", ssh, ""},
		{3128, "good.test:80", goodGet, ""},
		{3128, "good.test:80", evilGet, policy.NotListed},
		{3128, "ssh.good.test:443", ssh, ""},
		{3128, "good.test:443", ssh, policy.NotWeb},
		{3128, "good.test:5432", otherProtocols["postgres"], ""},
		{80, "good.test:5672", otherProtocols["amqp"], policy.NotWeb},
		{25, "good.test:443", goodHello, ""}, // The target is not allowed on the proxy's port.
	} {
		passed := "CONNECT " + c.target + " HTTP/1.1\r\nHost: " + c.target + "\r\n\r\n"
		r := newRelay(t, c.port, 0).client(passed + c.sent).server(made)
		if c.reason == "" {
			passed += c.sent
		}
		r.want(passed, c.reason)
	}
}

func TestAnsweredFollowsResponses(t *testing.T) {
	r := newRelay(t, 80, 1).client(goodGet + goodGet + evilGet)
	for i := range 2 {
		if r.stream.Answered() {
			t.Fatalf("answered after %d responses of 2", i)
		}
		r.server(okReply)
	}
	if !r.stream.Answered() || string(r.down.passed) != okReply+okReply {
		t.Errorf("answered is %v after %q", r.stream.Answered(), r.down.passed)
	}
}

// FuzzRequests shows whatever passes to net/http, which must find no request
// for another host in it, however the bytes were split.
func FuzzRequests(f *testing.F) {
	for _, c := range requests {
		f.Add(c.passes+c.refused, okReply, uint8(0))
	}
	for _, group := range []map[string]string{disguises, otherProtocols} {
		for _, sent := range group {
			if len(sent) < 1000 {
				f.Add(sent, "", uint8(1))
			}
		}
	}
	f.Add(upgrade+evilGet, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", uint8(3))
	f.Fuzz(func(t *testing.T, sent, answer string, piece uint8) {
		r := newRelay(t, 8080, int(piece)).client(sent).server(answer).clientCloses()
		if !strings.HasPrefix(answer, string(r.down.passed)) || !strings.HasPrefix(sent, string(r.up.passed)) {
			t.Fatal("bytes were changed")
		}
		if strings.HasPrefix(sent, "PRI ") || strings.Contains(answer, " 101") || strings.Contains(sent, "CONNECT") && answer != "" {
			return // the server may have left HTTP
		}
		for in := bufio.NewReader(bytes.NewReader(r.up.passed)); ; {
			for b, _ := in.Peek(1); len(b) == 1 && (b[0] == '\r' || b[0] == '\n'); b, _ = in.Peek(1) {
				_, _ = in.Discard(1)
			}
			req, err := http.ReadRequest(in)
			if err != nil {
				return
			}
			host, _, err := net.SplitHostPort(req.Host)
			if err != nil {
				host = req.Host
			}
			if !allowed(host) {
				t.Fatalf("the server was asked for %q", req.Host)
			}
			if _, err := io.Copy(io.Discard, req.Body); err != nil {
				return
			}
		}
	})
}
